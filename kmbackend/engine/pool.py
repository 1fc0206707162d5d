"""The weighted sample of a large input that starting centres are drawn from."""

from dataclasses import dataclass

import numpy as np

from kmbackend.backends.protocol import Array, Rows
from kmbackend.backends.reference.arithmetic import unit_rows
from kmbackend.engine.lloyd import joined
from kmbackend.engine.randomness import stream
from kmbackend.sources import Source

LONGEST_STRIP = 256


@dataclass(frozen=True)
class Pool:
    rows: Rows
    weights: Array  # how much of the input each row stands for
    borrowed: Array | None  # the share of that which is other rows' weight


def draw_pool(source: Source, seed: int, size: int) -> Pool:
    """About `size` rows that stand for all.

    Half of the draws go by weight, and half by cost from the mean, so that a small, far cluster is not missed
    (the lightweight coreset of Bachem, Lucic and Krause). One pass totals strips of rows; only the strips that
    draws land in are then looked at row by row, so the host never holds a number for every row.
    """
    if size == source.n:
        rows = source.gather()
        return Pool(rows, rows.weights, None)
    mean = source.summary.mean[None, :]
    mean = unit_rows(np, mean) if source.geometry.metric == "cosine" else mean
    firsts, weights, costs = joined(source.map(_strips, mean, min(1 + source.n // (32 * size), LONGEST_STRIP)))
    rate = costs.sum() / weights.sum() or 1.0
    totals = costs + rate * weights
    ends = np.cumsum(totals)
    step = ends[-1] / size
    marks = np.minimum((np.arange(size) + stream(seed, "pool", size).random(size)) * step, np.nextafter(ends[-1], 0))
    hit = np.searchsorted(ends, marks, side="right")

    strips = np.unique(hit)
    lengths = np.diff(firsts, append=source.n)[strips]
    ids = np.repeat(firsts[strips] - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    weights, costs = joined(source.map(_weighed, mean, ids))
    ids, weights, importance = (values[weights > 0] for values in (ids, weights, costs + rate * weights))
    # The same marks, with the strips that were not hit closed up.
    marks += np.cumsum(totals[strips])[np.searchsorted(strips, hit)] - ends[hit]
    drawn = np.searchsorted(np.cumsum(importance), marks, side="right")
    drawn, times = np.unique(np.minimum(drawn, len(ids) - 1), return_counts=True)
    copies = times * step / importance[drawn]
    asarray = source.backend.asarray
    return Pool(source.gather(ids[drawn]), asarray(weights[drawn] * copies), asarray(np.maximum(1 - 1 / copies, 0)))


def _weighed(rows: Rows, mean: np.ndarray, ids: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the weighted costs of the block's rows, or of those among `ids`."""
    backend, weights = rows.backend, rows.weights
    if ids is not None:
        ids = backend.asarray(ids[slice(*np.searchsorted(ids, [rows.start, rows.start + rows.n]))] - rows.start)
        weights = rows.xp.take(weights, ids)
    if weights.shape[0] == 0:
        return np.zeros(0), np.zeros(0)
    costs = rows.costs(mean, backend.zeros(weights.shape[0], rows.xp.int32), ids)
    costs *= weights
    return backend.to_host(weights), backend.to_host(costs)


def _strips(rows: Rows, mean: np.ndarray, length: int) -> tuple[np.ndarray, ...]:
    firsts = np.arange(0, rows.n, length)
    return rows.start + firsts, *(np.add.reduceat(values, firsts) for values in _weighed(rows, mean))
