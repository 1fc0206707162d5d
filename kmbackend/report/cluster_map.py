"""A flat map of a clustering: a linear projection of a sample of rows, chosen to keep the centers apart."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmbackend.engine.randomness import stream
from kmbackend.options import Options
from kmbackend.results import Run
from kmbackend.sources import open_source
from kmbackend.sources.columns import used_columns

MAX_POINTS = 2000
MAX_LANDMARKS = 60  # the largest clusters, which steer the projection


@dataclass(frozen=True, eq=False)
class ClusterMap:
    rows: np.ndarray  # which rows are shown
    points: np.ndarray  # (rows, 2)
    method: str  # "columns", "centers" or "principal"

    @property
    def equal(self) -> bool:
        """Whether both axes must have one scale. The others are stretched to fill the space."""
        return self.method == "principal"


def cluster_map(X: Any, run: Run, labels: np.ndarray, groups: np.ndarray | None = None, **options: Any) -> ClusterMap:
    """Place a seeded sample of the clustered rows, as the metric sees them, on a plane.

    With `groups`, which gives each cluster's group, it is the groups that are kept apart.
    """
    chosen = np.sort(stream(0, "map").choice(len(labels), min(len(labels), MAX_POINTS), replace=False))
    chosen = chosen[labels[chosen] >= 0] if labels[chosen].max() >= 0 else np.array([np.argmax(labels)])
    sizes = np.bincount(labels[chosen])
    largest = np.argsort(-sizes, kind="stable")[: min(MAX_LANDMARKS, np.count_nonzero(sizes))]
    centers = run.stored_centers[largest] if groups is None else _group_centers(run, groups, labels[chosen])
    host = replace(Options(run.metric, run.center, run.normalize, **options), device="cpu")
    with open_source(X, host, keep=used_columns(centers)) as source:
        block = source.gather(chosen)
        centers = source.narrow(centers)
        sample = block.matrix.astype(np.float64)
        scale = np.ones(len(chosen)) if block.scale is None else np.array(block.scale)
    rows = _Centered(sample, scale)
    if centers.shape[1] <= 2:
        return ClusterMap(chosen, (sample @ np.eye(centers.shape[1], 2)) * scale[:, None], "columns")
    if len(centers) < 3:
        return ClusterMap(chosen, rows.times(_principal_axes(rows)), "principal")
    return ClusterMap(chosen, rows.times(_separating_axes(centers)), "centers")


def _group_centers(run: Run, groups: np.ndarray, labels: np.ndarray) -> Any:
    """The mean of these rows' centers, for each group that they are in."""
    from scipy.sparse import csr_array

    _, owners, sizes = np.unique(groups[labels], return_inverse=True, return_counts=True)
    return csr_array((1 / sizes[owners], (owners, labels)), shape=(len(sizes), run.k)) @ run.stored_centers


class _Centered:
    """Scaled rows less their mean, without forming them, so that sparse rows stay sparse."""

    def __init__(self, matrix: Any, scale: np.ndarray) -> None:
        self.matrix = matrix
        self.scale = scale[:, None]

    def times(self, axes: np.ndarray) -> np.ndarray:
        points = (self.matrix @ axes) * self.scale
        return points - points.mean(axis=0)

    def transposed_times(self, points: np.ndarray) -> np.ndarray:
        return self.matrix.T @ ((points - points.mean(axis=0)) * self.scale)


def _principal_axes(rows: _Centered) -> np.ndarray:
    axes = stream(0, "map axes").standard_normal((rows.matrix.shape[1], 2))
    for _ in range(20):
        axes, _ = np.linalg.qr(rows.transposed_times(rows.times(axes)))
    return axes


def _separating_axes(centers: np.ndarray) -> np.ndarray:
    """The linear map that takes the centers nearest to a layout that keeps their distances.

    Principal axes alone would pile up all but three of a set of equally distant topics.
    """
    centered = centers - centers.mean(axis=0)
    centered /= np.abs(centered).max() or 1.0
    gram = centered @ centered.T
    wanted = np.sqrt(np.maximum(np.diag(gram)[:, None] + np.diag(gram) - 2 * gram, 0))
    values, vectors = np.linalg.eigh(gram)
    layout = vectors[:, :-3:-1] * np.sqrt(np.abs(values[:-3:-1]))
    layout += stream(0, "map layout").normal(0, 1e-3 * wanted.mean(), layout.shape)
    for _ in range(200):  # stress majorisation
        offsets = layout[:, None] - layout
        lengths = np.maximum(np.linalg.norm(offsets, axis=2), 1e-12)
        layout = (offsets * (wanted / lengths)[..., None]).mean(axis=1)
    ridge = 0.01 * np.trace(gram) / len(gram) or 1.0
    return centered.T @ np.linalg.solve(gram + ridge * np.eye(len(gram)), layout)
