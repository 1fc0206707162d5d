"""The weighted sample of a large input that starting centers are drawn from."""

from dataclasses import dataclass

import numpy as np

from kmbackend.backends.protocol import Array, Rows
from kmbackend.engine.randomness import stream
from kmbackend.engine.runs import joined
from kmbackend.numerics.costs import unit_rows
from kmbackend.numerics.summary import Summary
from kmbackend.sources import Source


@dataclass(frozen=True)
class SeedSample:
    rows: Rows
    weights: Array  # how much of the input each row stands for
    borrowed: Array | None  # the share of that which is other rows' weight


def draw_pool(source: Source, seed: int, size: int) -> SeedSample:
    """About `size` rows that stand for all.

    Half of the draws go by weight, and half by cost from the mean, so that a small, far cluster is not missed
    (the lightweight coreset of Bachem, Lucic and Krause). One pass totals strips of rows; only the strips that
    draws land in are then looked at row by row, so the host never holds a number for every row.
    """
    if size == source.n:
        rows = source.sample()
        return SeedSample(rows, rows.weights, None)
    mean = _rounded_mean(source.moments)[None, :]
    mean = unit_rows(np, mean) if source.geometry.metric == "cosine" else mean
    length = 2 ** min(max((source.n // size).bit_length() // 2, 3), 7)  # which balances the two looks
    firsts, weights, costs = joined(source.map(_strips, mean, length))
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
    rows = source.sample(ids[drawn])
    asarray = rows.backend.asarray
    return SeedSample(rows, asarray(weights[drawn] * copies), asarray(np.maximum(1 - 1 / copies, 0)))


def _rounded_mean(summary: Summary) -> np.ndarray:
    """The mean without its last digits, which depend on the back end and the blocks."""
    spread = np.sqrt(summary.scatter / summary.count / len(summary.mean))
    step = 2.0 ** np.frexp(min(summary.column_peaks.max() * 2.0**-30, spread / 32))[1] if spread > 0 else 0.0
    return np.rint(summary.mean / step) * step if step else summary.mean


def _weighed(rows: Rows, mean: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the weighted costs of the block's rows among `ids`."""
    backend = rows.backend
    uneven = rows.uneven_weights
    ids = ids[slice(*np.searchsorted(ids, [rows.start, rows.start + rows.n]))] - rows.start
    if len(ids) == 0:
        return np.zeros(0), np.zeros(0)
    chosen = backend.asarray(ids)
    weights = np.ones(len(ids)) if uneven is None else backend.to_host(rows.xp.take(uneven, chosen))
    return weights, weights * backend.to_host(rows.costs(mean, backend.zeros(len(ids), rows.xp.int32), chosen))


def _strips(rows: Rows, mean: np.ndarray, length: int) -> tuple[np.ndarray, ...]:
    """Each strip's first row, weight and weighted cost."""
    host = rows.backend.to_host
    firsts = np.arange(0, rows.n, length)
    uneven = rows.uneven_weights
    weights = np.diff(firsts, append=float(rows.n)) if uneven is None else np.add.reduceat(host(uneven), firsts)
    return rows.start + firsts, weights, host(rows.costs(mean, None, strip=length))[0]
