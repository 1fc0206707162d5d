"""Exact weighted medians over many blocks, by counting.

A *cell* is one column of one cluster. Its median lies between the lowest and the highest of the blocks' own
medians. Each further pass weighs the values of that interval in bins, and the bin that holds the middle becomes the
next interval, until it holds one value. What the blocks return adds up, so its size does not depend on their number.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from kmbackend.backends.protocol import Array, BlockState, Rows
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.medians import EVEN_SPLIT
from kmbackend.numerics.sparsity import is_sparse

LEAST_BINS = 64  # for one cell
MOST_BINS = 1024
ALL_BINS = 1 << 20  # in one pass
BIN_BYTES = 128  # three numbers, in a block's histogram, in the sum, and in working copies


@dataclass(frozen=True)
class Bracket:
    """For some clusters: the range of the blocks' medians in each column, and the weight."""

    low: np.ndarray
    high: np.ndarray
    weight: np.ndarray

    def __add__(self, other: "Bracket") -> "Bracket":
        return Bracket(np.minimum(self.low, other.low), np.maximum(self.high, other.high), self.weight + other.weight)


@dataclass(frozen=True)
class Cells:
    """The cells whose medians are still open, in order of cluster."""

    cluster: np.ndarray
    column: np.ndarray
    half: np.ndarray  # of the cluster's weight
    low: np.ndarray
    high: np.ndarray

    def __len__(self) -> int:
        return len(self.cluster)

    def __getitem__(self, which: Any) -> "Cells":
        return Cells(*(values[which] for values in vars(self).values()))


@dataclass(frozen=True)
class Histogram:
    """For each cell: the weight under its interval, and each bin's weight and least and greatest value."""

    under: np.ndarray
    weight: np.ndarray
    least: np.ndarray
    greatest: np.ndarray

    def __add__(self, other: "Histogram") -> "Histogram":
        least = np.minimum(self.least, other.least)
        greatest = np.maximum(self.greatest, other.greatest)
        return Histogram(self.under + other.under, self.weight + other.weight, least, greatest)


def find_medians(
    fold: Callable[..., Any], clusters: np.ndarray, out: np.ndarray, peaks: np.ndarray, spare: float
) -> None:
    """Write the medians of these stacked clusters (ascending) to their rows of `out`, unless they have no weight.

    `fold` sums a function over the blocks, `peaks` bounds each column, and `spare` is the memory to work in.
    """
    bracket = fold(_bracket, clusters)
    out[clusters] = np.where(bracket.low == bracket.high, bracket.low, out[clusters])
    open_cells = np.nonzero(bracket.low < bracket.high)
    places, columns = open_cells
    cells = Cells(
        clusters[places], columns, bracket.weight[places] / 2, bracket.low[open_cells], bracket.high[open_cells]
    )
    all_bins = int(min(ALL_BINS, spare / BIN_BYTES))
    for part in spans(len(cells), LEAST_BINS, all_bins):
        left = cells[part]
        while len(left):
            bins = min(max(all_bins // len(left), LEAST_BINS), MOST_BINS)
            left, found = _narrow(left, fold(_histogram, left, bins), peaks[left.column])
            out[left.cluster[found], left.column[found]] = (left.low[found] + left.high[found]) / 2 + 0.0  # never -0
            left = left[~found]


def _narrow(cells: Cells, counts: Histogram, peaks: np.ndarray) -> tuple[Cells, np.ndarray]:
    """The cells with tighter intervals, and those of them whose ends are now the two middle values."""
    each = np.arange(len(cells))
    bins = counts.weight.shape[1]
    through = np.cumsum(np.column_stack([counts.under, counts.weight]), axis=1)
    # The bins of the two middle values. A block that splits evenly can leave one outside: in bin -1, or `bins`.
    first = np.count_nonzero(through < (cells.half * (1 - EVEN_SPLIT))[:, None], axis=1) - 1
    last = np.count_nonzero(through <= (cells.half * (1 + EVEN_SPLIT))[:, None], axis=1) - 1
    inside = (first >= 0) & (last < bins)
    lower = (each, np.clip(first, 0, bins - 1))
    upper = (each, np.clip(last, 0, bins - 1))
    apart = inside & (first < last)
    low = np.select(
        [apart, first < 0, first == bins], [counts.greatest[lower], -peaks, cells.high], counts.least[lower]
    )
    high = np.select([apart, last < 0, last == bins], [counts.least[upper], cells.low, peaks], counts.greatest[upper])
    return Cells(cells.cluster, cells.column, cells.half, low, high), apart | (low == high)


def _members(block: BlockState, clusters: np.ndarray) -> Iterator[tuple[int, Array]]:
    """The place in `clusters` of each one that has weight in this block, and its rows."""
    rows = block.rows
    host = block.backend.to_host
    runs = np.searchsorted(block.offsets, clusters, side="right") - 1
    for run in np.unique(runs).tolist():
        labels = host(rows.xp.where(rows.weights > 0, block.run_labels(run), -1))
        order = np.argsort(labels.astype(np.min_scalar_type(-int(block.offsets[-1]))), kind="stable")
        ends = np.cumsum(np.bincount(labels + 1, minlength=block.offsets[run + 1] - block.offsets[run] + 1))
        for place in np.flatnonzero(runs == run).tolist():
            own = clusters[place] - block.offsets[run]
            if ends[own] < ends[own + 1]:
                yield place, block.backend.asarray(order[ends[own] : ends[own + 1]])


def _bracket(block: BlockState, clusters: np.ndarray) -> Bracket:
    rows = block.rows
    shape = (len(clusters), block.rows.d)
    found = Bracket(np.full(shape, np.inf), np.full(shape, -np.inf), np.zeros(len(clusters)))
    for place, ids in _members(block, clusters):
        found.low[place] = found.high[place] = rows.backend.to_host(rows.medians(ids))
        found.weight[place] = float(rows.xp.sum(rows.xp.take(rows.weights, ids)))
    return found


def _histogram(block: BlockState, cells: Cells, bins: int) -> Histogram:
    shape = (len(cells), bins)
    found = Histogram(np.zeros(len(cells)), np.zeros(shape), np.full(shape, np.inf), np.full(shape, -np.inf))
    clusters, firsts = np.unique(cells.cluster, return_index=True)
    owned = [slice(*ends) for ends in pairwise([*firsts.tolist(), len(cells)])]
    for place, ids in _members(block, clusters):
        own = owned[place]
        _count(block.rows, ids, cells[own], Histogram(*(values[own] for values in vars(found).values())))
    return found


def _count(rows: Rows, ids: Array, cells: Cells, counts: Histogram) -> None:
    """Add one cluster's rows to the histogram of its cells. Only values inside the intervals leave the device."""
    xp = rows.xp
    host = rows.backend.to_host
    bins = counts.weight.shape[1]
    low, high, columns = map(rows.backend.asarray, (cells.low, cells.high, cells.column))
    for part in spans(ids.shape[0], len(cells) if is_sparse(rows.matrix) else rows.d, rows.backend.memory.tile):
        values = _values(rows, ids[part], columns)
        weights = xp.take(rows.weights, ids[part])
        under = values < low
        if rows.sample_weight is None:
            counts.under[:] += host(xp.sum(xp.astype(under, xp.int8), axis=0, dtype=xp.int32))
        else:
            counts.under[:] += host(xp.sum(xp.where(under, weights[:, None], 0.0), axis=0))
        (at,) = xp.nonzero(xp.reshape(under ^ (values <= high), (-1,)))
        inside = host(xp.take(xp.reshape(values, (-1,)), at))
        row, cell = np.divmod(host(at), len(cells))
        share = (inside - cells.low[cell]) / (cells.high[cell] - cells.low[cell])
        slots = cell * bins + np.minimum((share * bins).astype(np.int64), bins - 1)
        np.add.at(counts.weight.reshape(-1), slots, host(weights)[row])
        np.minimum.at(counts.least.reshape(-1), slots, inside)
        np.maximum.at(counts.greatest.reshape(-1), slots, inside)


def _values(rows: Rows, ids: Array, columns: Array) -> Array:
    """Some columns of a few rows, dense, as the metric sees them."""
    xp = rows.xp
    stored = rows.subset(ids)
    if is_sparse(stored):
        stored = stored[:, columns].toarray()
    elif columns.shape[0] < rows.d:
        stored = xp.take(stored, columns, axis=1)
    values = xp.astype(stored, xp.float64)
    return values if rows.scale is None else values * xp.take(rows.scale, ids)[:, None]
