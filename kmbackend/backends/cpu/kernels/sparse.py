"""CSR rows: surveying, costing and adding them."""

from typing import Any

import numpy as np

from kmbackend.backends.array_api.sparse import CANCELLED
from kmbackend.backends.cpu.kernels.screen import Chosen
from kmbackend.backends.cpu.kernels.vectors import (
    COSINE,
    EUCLIDEAN,
    FACTS,
    MANHATTAN,
    Stack,
    combine,
    finish,
    measure_center,
    move_terms,
    zeros,
)
from kmbackend.backends.cpu.runtime.jit import inline, inner, kernel
from kmbackend.backends.cpu.runtime.pointers import at, given, release, view
from kmbackend.backends.cpu.runtime.queue import Queue, claimed
from kmbackend.backends.cpu.runtime.simd import absolute, full, load, prefetch, store, total
from kmbackend.backends.cpu.runtime.structs import Doubles, Floats, Ints, Longs, Struct


class Sparse(Struct):
    starts: Longs
    columns: Ints
    singles: Floats  # the values are in one of these two
    doubles: Doubles
    n: int
    d: int
    buffer: int  # doubles of working memory: room to make one row dense
    block: int
    pitch: int  # 0, as all rows share that room
    scale: Doubles
    weights: Doubles
    metric: int


@inline
def row_scale(rows: Sparse, i: int) -> Any:
    return rows.scale[i] if given(rows.scale) else 1.0


@inline
def stored_value(rows: Sparse, place: int) -> Any:
    return rows.doubles[place] if given(rows.doubles) else np.float64(rows.singles[place])


@inline
def read_row(rows: Sparse, i: int, buffer: Doubles, coming: int) -> None:
    """Sparse rows are used where they lie."""
    for place in range(rows.starts[coming], min(rows.starts[coming + 1], rows.starts[coming] + 128), 16):
        prefetch(rows.columns, place)
        prefetch(view(rows.doubles, np.float32) if given(rows.doubles) else rows.singles, place << given(rows.doubles))


@inline
def read_rows(rows: Sparse, ids: Longs, first: int, stop: int, buffer: Doubles) -> None:
    """There is nothing to do."""


@inline
def row_square(rows: Sparse, i: int, buffer: Doubles) -> float:
    square = 0.0
    for place in range(rows.starts[i], rows.starts[i + 1]):
        square += stored_value(rows, place) * stored_value(rows, place)
    return square


@inline
def _correction(metric: int, x: float, c: Any) -> Any:
    """What a non-zero adds to a center's cost from the origin, or for cosine to the dot product, in each lane."""
    if metric == COSINE:
        return x * c
    return x * (x - 2.0 * c) if metric == EUCLIDEAN else absolute(x - c) - absolute(c)


@inner
def _densify(rows: Sparse, i: int, buffer: Doubles, factor: float) -> None:
    for place in range(rows.starts[i], rows.starts[i + 1]):
        buffer[rows.columns[place]] = stored_value(rows, place) * factor


@inner
def _column_by_column(rows: Sparse, i: int, buffer: Doubles, center: Doubles, filled: int) -> Any:
    """The cost of a row that is too close to a center for the correction to keep its digits."""
    scale = row_scale(rows, i)
    equal = True
    for place in range(rows.starts[i], rows.starts[i + 1]):
        c = center[rows.columns[place]]
        equal = equal and stored_value(rows, place) * scale == c
        filled -= c != 0
    if equal and filled == 0:
        return 0.0
    _densify(rows, i, buffer, scale)
    cost = combine(rows.metric, buffer, center, rows.d)
    _densify(rows, i, buffer, np.float64(0))
    return cost


@inline
def _corrected(rows: Sparse, i: int, buffer: Doubles, centers: Stack, j: int, correction: float) -> Any:
    if rows.metric == COSINE:
        return finish(rows.metric, correction)
    cost = centers.origin[j] + correction
    if cost < CANCELLED * centers.origin[j]:
        return _column_by_column(rows, i, buffer, at(centers.values, j * rows.d), centers.filled[j])
    return cost


@inner
def row_cost(rows: Sparse, i: int, buffer: Doubles, centers: Stack, j: int) -> Any:
    center = at(centers.values, j * rows.d)
    scale = row_scale(rows, i)
    correction = full(0, np.float64, 1)
    for place in range(rows.starts[i], rows.starts[i + 1]):
        correction += _correction(rows.metric, stored_value(rows, place) * scale, load(center, rows.columns[place], 1))
    return _corrected(rows, i, buffer, centers, j, total(correction))


@inline
def next_is_nearer(rows: Sparse, i: int, buffer: Doubles, centers: Stack, j: int) -> Any:
    return row_cost(rows, i, buffer, centers, j + 1) < row_cost(rows, i, buffer, centers, j)


@inner
def eight_costs(
    rows: Sparse, i: int, buffer: Doubles, centers: Stack, first: int, table: Doubles, out: Doubles
) -> None:
    """A row's costs at the eight centers from `first` on, which `table` holds column by column."""
    scale = row_scale(rows, i)
    corrections = full(0, np.float64, 8)
    for place in range(rows.starts[i], rows.starts[i + 1]):
        x = stored_value(rows, place) * scale
        corrections += _correction(rows.metric, x, load(table, 8 * rows.columns[place], 8))
    store(out, 0, corrections)
    for lane in range(min(8, centers.count - first)):
        out[lane] = _corrected(rows, i, buffer, centers, first + lane, out[lane])


@inline
def move_row(
    rows: Sparse, i: int, buffer: Doubles, weight: float, rounders: Doubles, limbs: int, to: Any, out_of: Any
) -> None:
    """Move `weight * row` between two clusters' sums, either of which may be absent."""
    scale = row_scale(rows, i)
    for place in range(rows.starts[i], rows.starts[i + 1]):
        value = full(stored_value(rows, place) * scale * weight, np.float64, 1)
        move_terms(value, rounders, limbs, rows.d, to, out_of, np.int64(rows.columns[place]))


@inner
def survey_rows(rows: Sparse, first: int, stop: int, shift: Doubles, out: Doubles) -> None:
    """See `exact.survey`. The shift is zero."""
    sums = at(out, FACTS)
    peaks = at(out, FACTS + rows.buffer)
    squares = 0.0
    least = np.inf
    empty = 0
    for i in range(first, stop):
        scale = row_scale(rows, i)
        peak = 0.0
        for place in range(rows.starts[i], rows.starts[i + 1]):
            x = stored_value(rows, place) * scale
            j = rows.columns[place]
            sums[j] += x
            peaks[j] = max(peaks[j], abs(x))
            peak = max(peak, abs(x))
            squares += x * x
        least = min(least, peak if peak > 0 else np.inf)
        empty += peak == 0
    out[0] = squares
    out[1] = least
    out[2] = empty


@kernel
def measure_centers(queue: Queue, rows: Sparse, centers: Stack, stale: Chosen) -> None:
    origin = zeros(rows.d)
    for item in claimed(queue.span):
        measure_center(rows.metric, centers, np.int64(stale.items[item]), origin, rows.d)
    release(origin)


class Pairs(Struct):
    """For costs between rows: the rows by column, scaled, and each row's cost from the origin."""

    starts: Longs
    rows: Ints
    values: Doubles
    origin: Doubles


class Wanted(Struct):
    ids: Longs
    out: Doubles


@kernel
def between(queue: Queue, rows: Sparse, pairs: Pairs, wanted: Wanted) -> None:
    """Costs from some rows to all, touching only the pairs that share a column."""
    buffer = zeros(rows.d)
    center = zeros(rows.d)
    metric = rows.metric
    for item in claimed(queue.span):
        i = wanted.ids[item]
        out = at(wanted.out, item * rows.n)
        scale = row_scale(rows, i)
        filled = 0
        for other in range(rows.n):
            out[other] = 0
        for place in range(rows.starts[i], rows.starts[i + 1]):
            c = stored_value(rows, place) * scale
            column = rows.columns[place]
            center[column] = c
            filled += c != 0
            for entry in range(pairs.starts[column], pairs.starts[column + 1]):
                x = pairs.values[entry]
                out[pairs.rows[entry]] += abs(x - c) - abs(x) - abs(c) if metric == MANHATTAN else x * c
        for other in range(rows.n):
            if metric == COSINE:
                out[other] = finish(metric, out[other])
            else:
                apart = pairs.origin[i] + pairs.origin[other]
                out[other] = apart + out[other] * (1.0 if metric == MANHATTAN else -2.0)
                if out[other] < CANCELLED * apart:
                    out[other] = _column_by_column(rows, other, buffer, center, filled)
        _densify(rows, i, center, np.float64(0))
    release(buffer)
    release(center)
