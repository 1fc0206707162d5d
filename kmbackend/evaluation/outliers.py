"""How far from its center a row may lie and still fit its cluster."""

import math

import numpy as np

from kmbackend.engine.randomness import stream
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.metrics import METRICS

OUTLIER_SHARE = 0.03
"""About this share of new rows is marked, if they are drawn like the training rows."""
MOST_ROWS = 200_000
WIDE = 1.3
"""A cluster whose radius is over this many times the usual one gets a wider limit, in proportion."""


def distance_limits(
    labels: np.ndarray, distance: np.ndarray, margin: np.ndarray, sizes: np.ndarray, means: np.ndarray, metric: str
) -> np.ndarray:
    """Each cluster's limit, from the training rows' `Assignment` and the clusters' sizes and mean distances.

    A training row has pulled its center towards itself, and a new row has not. So the limit is a quantile of the
    distances that the training rows would have if each were left out. Under cosine it is one minus a similarity.
    """
    rows = np.arange(len(labels)) if len(labels) <= MOST_ROWS else _sample(len(labels))
    rows = rows[labels[rows] >= 0] if labels[rows].max() >= 0 else np.flatnonzero(labels >= 0)
    own = labels[rows]
    near = np.maximum(as_distance(distance[rows], metric), 0)
    means = np.where(sizes > 0, np.maximum(as_distance(means, metric), 0), 0)
    left_out = np.fmin(_left_out(near, sizes[own], means[own], metric), near + margin[rows])
    left_out = np.fmax(left_out, near)
    # A cosine distance is half the square of a length.
    wide = WIDE**2 if METRICS[metric].unit else WIDE
    widening = np.maximum(means / (wide * np.median(means[own]) or np.inf), 1)
    rank = min(math.ceil((1 - OUTLIER_SHARE) * (len(rows) + 1)), len(rows)) - 1
    return widening * np.partition(left_out / widening[own], rank)[rank]


def beyond(labels: np.ndarray, distance: np.ndarray, limits: np.ndarray, metric: str) -> np.ndarray:
    """Which rows fit no cluster: those past their cluster's limit, and those that have none."""
    marked = np.empty(len(labels), bool)
    for part in spans(len(labels), 1, MOST_ROWS):  # the per-row arrays may be on disk
        marked[part] = (labels[part] < 0) | (as_distance(distance[part], metric) > limits[labels[part]])
    return marked


def as_distance(values: np.ndarray, metric: str) -> np.ndarray:
    return 1 - values if METRICS[metric].similarity else values


def _sample(n: int) -> np.ndarray:
    return np.sort(stream(0, "limits").integers(n, size=MOST_ROWS))


def _left_out(near: np.ndarray, size: np.ndarray, mean: np.ndarray, metric: str) -> np.ndarray:
    """Each row's distance from the center of its cluster's other rows. NaN where there are none."""
    with np.errstate(all="ignore"):
        if METRICS[metric].unit:
            length = size * (1 - mean)  # of the sum of the cluster's unit rows
            along = length * (1 - near)
            far = 1 - (along - 1) / np.sqrt(length**2 - 2 * along + 1)
        else:  # exact for a mean; a median of normal values has pi / 2 times its variance
            far = near * (1 + (math.pi / 2 if metric == "manhattan" else 1) / (size - 1))
    return np.where((size > 1) & np.isfinite(far), far, np.nan)
