"""Importance sampling of rows by their weighted costs, with the same draws however the rows are cut into blocks."""

import numpy as np

from kmbackend.backends.protocol import Rows
from kmbackend.engine.runs import joined
from kmbackend.sources import Source


def _marks(total: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """One random number in each of `count` equal steps from 0 to just below `total`."""
    marks = (np.arange(count) + rng.random(count)) * (total / count)
    return np.minimum(marks, np.nextafter(total, 0))


def stratified_sample(
    source: Source, center: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Up to `size` rows: their ids, their own weights, and how many copies of itself each stands for.

    Half of the draws go by weight, and half by cost from the center. One pass totals strips of rows; only the strips
    that draws land in are then looked at row by row, so the host never holds a number for every row.
    """
    length = 2 ** min(max((source.n // size).bit_length() // 2, 3), 7)  # which balances the two looks
    firsts, weights, costs = joined(source.map(_strips, center, length))
    rate = costs.sum() / weights.sum() or 1.0
    totals = costs + rate * weights
    ends = np.cumsum(totals)
    marks = _marks(ends[-1], size, rng)
    hit = np.searchsorted(ends, marks, side="right")

    strips = np.unique(hit)
    lengths = np.diff(firsts, append=source.n)[strips]
    ids = np.repeat(firsts[strips] - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    weights, costs = joined(source.map(_chosen, center, ids))
    ids, weights, importance = (values[weights > 0] for values in (ids, weights, costs + rate * weights))
    # The same marks, with the strips that were not hit closed up.
    marks += np.cumsum(totals[strips])[np.searchsorted(strips, hit)] - ends[hit]
    drawn = np.searchsorted(np.cumsum(importance), marks, side="right")
    drawn, times = np.unique(np.minimum(drawn, len(ids) - 1), return_counts=True)
    return ids[drawn], weights[drawn], times * (ends[-1] / size) / importance[drawn]


def _strips(rows: Rows, center: np.ndarray, length: int) -> tuple[np.ndarray, ...]:
    """Each strip's first row, weight and weighted cost."""
    host = rows.backend.to_host
    firsts = np.arange(0, rows.n, length)
    uneven = rows.uneven_weights
    weights = np.diff(firsts, append=float(rows.n)) if uneven is None else np.add.reduceat(host(uneven), firsts)
    return rows.start + firsts, weights, host(rows.costs(center, None, strip=length))[0]


def _chosen(rows: Rows, center: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the weighted costs of the block's rows among `ids`."""
    ids = ids[slice(*np.searchsorted(ids, [rows.start, rows.start + rows.n]))] - rows.start
    if len(ids) == 0:
        return np.zeros(0), np.zeros(0)
    host = rows.backend.to_host
    uneven = rows.uneven_weights
    chosen = rows.backend.asarray(ids)
    weights = np.ones(len(ids)) if uneven is None else host(rows.xp.take(uneven, chosen))
    return weights, weights * host(rows.costs(center, rows.backend.zeros(len(ids), rows.xp.int32), chosen))
