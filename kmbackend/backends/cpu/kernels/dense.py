"""Dense rows: reading, surveying, costing and adding them."""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.vectors import (
    COSINE,
    EUCLIDEAN,
    FACTS,
    MANHATTAN,
    Stack,
    combine,
    combine_two,
    finish,
    move_terms,
    terms,
    zeros,
)
from kmbackend.backends.cpu.runtime.jit import inline, inner
from kmbackend.backends.cpu.runtime.pointers import at, given, nothing, release, view
from kmbackend.backends.cpu.runtime.simd import absolute, bits, full, fused, largest, load, maximum, store, total, where
from kmbackend.backends.cpu.runtime.structs import Bytes, Doubles, Longs, Struct
from kmbackend.backends.cpu.runtime.widening import read_values
from kmbackend.numerics.costs import SUM_COLUMNS

AHEAD_BYTES = 4096  # how far prefetching runs ahead of rows that are read in order


class Dense(Struct):
    data: Bytes
    dtype: int  # an index into `widening.DTYPES`
    row_bytes: int
    n: int
    d: int
    buffer: int  # doubles of working memory for a row: d, rounded up to whole vectors
    block: int  # rows that are best read at once
    pitch: int  # how far apart `read_rows` lays them: d
    scale: Doubles
    weights: Doubles
    metric: int


@inline
def _read(rows: Dense, i: int, count: int, buffer: Doubles, ahead: int) -> None:
    scale = rows.scale[i] if given(rows.scale) else 1.0
    read_values(rows.data, rows.dtype, i * rows.d, count * rows.d, scale, buffer, ahead)


@inline
def read_row(rows: Dense, i: int, buffer: Doubles, coming: int) -> None:
    _read(rows, i, np.int64(1), buffer, (coming - i) * rows.row_bytes)


@inner
def read_rows(rows: Dense, ids: Longs, first: int, stop: int, buffer: Doubles) -> None:
    ahead = max(AHEAD_BYTES, rows.row_bytes)
    if not (given(ids) or given(rows.scale)):
        _read(rows, first, stop - first, buffer, ahead)
        return
    for place in range(first, stop):
        if given(ids):
            ahead = (ids[min(place + 2, stop - 1)] - ids[place]) * rows.row_bytes
        _read(rows, ids[place] if given(ids) else place, np.int64(1), at(buffer, (place - first) * rows.d), ahead)


@inline
def row_cost(rows: Dense, i: int, buffer: Doubles, centers: Stack, j: int) -> Any:
    return finish(rows.metric, combine(rows.metric, buffer, at(centers.values, j * rows.d), rows.d))


@inline
def next_is_nearer(rows: Dense, i: int, buffer: Doubles, centers: Stack, j: int) -> Any:
    """Whether `row_cost` is less at center j + 1 than at j."""
    center = at(centers.values, j * rows.d)
    if rows.metric == EUCLIDEAN:  # a loop that knows its metric is quicker
        here, there = combine_two(np.int64(EUCLIDEAN), buffer, center, at(center, rows.d), rows.d)
    else:
        here, there = combine_two(rows.metric, buffer, center, at(center, rows.d), rows.d)
    return finish(rows.metric, there) < finish(rows.metric, here)


@inline
def table_costs(metric: int, x: Doubles, table: Doubles, d: int) -> Any:
    """The costs of `x` at the eight centers of a (d, 8) table, added in the order that `combine` uses."""
    zero = full(0, np.float64, 8)
    result = zero
    j = 0
    while j < d:
        stop = min(j + SUM_COLUMNS, d)
        s0 = zero
        s1 = zero
        s2 = zero
        s3 = zero
        s4 = zero
        s5 = zero
        s6 = zero
        s7 = zero
        while j + 8 <= stop:
            s0 += terms(metric, x[j], load(table, 8 * j, 8))
            s1 += terms(metric, x[j + 1], load(table, 8 * j + 8, 8))
            s2 += terms(metric, x[j + 2], load(table, 8 * j + 16, 8))
            s3 += terms(metric, x[j + 3], load(table, 8 * j + 24, 8))
            s4 += terms(metric, x[j + 4], load(table, 8 * j + 32, 8))
            s5 += terms(metric, x[j + 5], load(table, 8 * j + 40, 8))
            s6 += terms(metric, x[j + 6], load(table, 8 * j + 48, 8))
            s7 += terms(metric, x[j + 7], load(table, 8 * j + 56, 8))
            j += 8
        part = ((s0 + s1) + (s2 + s3)) + ((s4 + s5) + (s6 + s7))
        while j < stop:
            part += terms(metric, x[j], load(table, 8 * j, 8))
            j += 1
        result += part
    return maximum(1.0 - result, 0.0) if metric == COSINE else result


@inner
def eight_costs(rows: Dense, i: int, buffer: Doubles, centers: Stack, first: int, table: Doubles, out: Doubles) -> None:
    """A row's costs at the eight centers from `first` on, which `table` holds column by column."""
    if rows.metric == EUCLIDEAN:
        store(out, 0, table_costs(np.int64(EUCLIDEAN), buffer, table, rows.d))
    elif rows.metric == MANHATTAN:
        store(out, 0, table_costs(np.int64(MANHATTAN), buffer, table, rows.d))
    else:
        store(out, 0, table_costs(np.int64(COSINE), buffer, table, rows.d))


@inline
def move_row(
    rows: Dense, i: int, buffer: Doubles, weight: float, rounders: Doubles, limbs: int, to: Any, out_of: Any
) -> None:
    """Move `weight * row` between two clusters' sums, either of which may be absent."""
    whole = rows.d // 8 * 8
    for j in range(0, whole, 8):
        move_terms(load(buffer, j, 8) * weight, rounders, limbs, rows.d, to, out_of, j)
    for j in range(whole, rows.d):
        move_terms(load(buffer, j, 1) * weight, rounders, limbs, rows.d, to, out_of, j)


@inner
def survey_rows(rows: Dense, first: int, stop: int, shift: Doubles, out: Doubles) -> None:
    """See `exact.survey`."""
    d = rows.d
    sums = at(out, FACTS)
    peaks = at(out, FACTS + rows.buffer)
    buffer = zeros(rows.block * d + 16)
    last = rows.buffer - 8
    for lane in range(8):
        buffer[lane] = lane
    zero = full(0, np.float64, 8)
    squares = full(0, np.float64, 8)
    columns = load(buffer, 0, 8)
    least = np.inf
    empty = 0
    for start in range(first, stop, rows.block):
        count = min(rows.block, stop - start)
        read_rows(rows, nothing(view(out, np.int64)), start, start + count, buffer)
        for j in range(0, d, 8):
            middle = load(shift, j, 8)
            part = zero
            square = zero
            peak = zero
            for i in range(count):
                x = where(columns < d - j, load(buffer, i * d + j, 8), zero)
                part += x - middle
                square = fused(x - middle, x - middle, square)
                peak = maximum(absolute(x), peak)
            store(sums, j, load(sums, j, 8) + part)
            store(peaks, j, maximum(peak, load(peaks, j, 8)))
            squares += square
        for i in range(count):
            sizes = where(columns < d - last, absolute(load(buffer, i * d + last, 8)), zero)
            for j in range(0, last, 8):
                sizes = maximum(absolute(load(buffer, i * d + j, 8)), sizes)
            if not bits(least <= sizes):
                size = largest(sizes)
                least = min(least, size if size > 0 else np.inf)
                empty += size == 0
    out[0] = total(squares)
    out[1] = least
    out[2] = empty
    release(buffer)


@inline
def row_square(rows: Dense, i: int, buffer: Doubles) -> Any:
    return combine(np.int64(COSINE), buffer, buffer, rows.d)
