"""Comparing rows with centres that are already known."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmbackend.backends.protocol import Array, Rows
from kmbackend.errors import InputError
from kmbackend.fitting import total_weight
from kmbackend.options import Options
from kmbackend.sources import Source, open_source
from kmbackend.sources.arrays import send_back, to_host


@dataclass(frozen=True, eq=False)
class Assignment:
    """Where each row falls, on the host. Under `cosine-similarity`, distances are similarities.

    A zero row under cosine has -1 and NaN throughout, and so has the runner-up when there is one centre.
    """

    labels: np.ndarray
    distance: np.ndarray
    runner_up: np.ndarray
    margin: np.ndarray  # how much farther the runner-up is


def predict(X: Any, centres: Any, options: Options) -> Any:
    """The index of each row's nearest centre. `centres` is dense or CSR, with as many columns as X."""
    with _open(X, centres, options) as (source, narrow):
        return send_back(_join(source.map(_labels, narrow)), source.gpu)


def transform(X: Any, centres: Any, options: Options) -> Any:
    """The distance from each row to each centre: float32 for float32 rows, else float64."""
    with _open(X, centres, options) as (source, narrow):
        single = source.dtype == np.float32
        return send_back(_join(source.map(_distances, narrow, options.metric, single)), source.gpu)


def objective(X: Any, centres: Any, options: Options, sample_weight: Any = None) -> float:
    with _open(X, centres, options, sample_weight) as (source, narrow):
        labels, costs = zip(*source.map(_weighted_cost, narrow), strict=True)
        if options.metric == "cosine-similarity":
            return total_weight(_join(labels), source.sample_weight) - float(sum(costs))
        return float(sum(costs))


def assign(X: Any, centres: Any, options: Options) -> Assignment:
    """Each row's nearest and second-nearest centre, and how far they are."""
    with _open(X, centres, options) as (source, narrow):
        labels, first, runner_up, second = map(_join, zip(*source.map(_two_nearest, narrow), strict=True))
    near, far = (
        np.where(chosen < 0, np.nan, _as_distance(np, costs, options.metric))
        for chosen, costs in ((labels, first), (runner_up, second))
    )
    return Assignment(labels, near, runner_up, np.abs(far - near))


@contextmanager
def _open(X: Any, centres: Any, options: Options, sample_weight: Any = None) -> Iterator[tuple[Source, np.ndarray]]:
    sparse = hasattr(centres, "tocsr")
    centres = centres.tocsr() if sparse else np.asarray(to_host(centres))
    keep = centres.indices if sparse else np.flatnonzero(centres.any(axis=0))
    with open_source(X, options, sample_weight, centres=centres.shape[0], keep=keep) as source:
        if source.n_features != centres.shape[1]:
            raise InputError(f"X has {source.n_features} features, but the model is expecting {centres.shape[1]}")
        source.check()
        yield source, source.narrow(centres)


def _join(parts: Any) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _as_distance(xp: Any, costs: Array, metric: str) -> Array:
    if metric == "euclidean":
        return xp.sqrt(costs)
    return 1.0 - costs if metric == "cosine-similarity" else costs


def _labels(rows: Rows, centres: np.ndarray) -> np.ndarray:
    return rows.backend.to_host(rows.nearest(centres))


def _distances(rows: Rows, centres: np.ndarray, metric: str, single: bool) -> np.ndarray:
    xp = rows.xp
    distances = _as_distance(xp, rows.distances(centres), metric)
    return rows.backend.to_host(xp.astype(distances, xp.float32 if single else xp.float64, copy=False))


def _weighted_cost(rows: Rows, centres: np.ndarray) -> tuple[np.ndarray, float]:
    labels = rows.nearest(centres)
    return rows.backend.to_host(labels), float(rows.xp.sum(rows.costs(centres, labels) * rows.weights))


def _two_nearest(rows: Rows, centres: np.ndarray) -> tuple[np.ndarray, ...]:
    first = rows.nearest(centres)
    second = rows.nearest(centres, barred=first) if len(centres) > 1 else rows.xp.full_like(first, -1)
    return tuple(map(rows.backend.to_host, (first, rows.costs(centres, first), second, rows.costs(centres, second))))
