"""CSR rows: costing and adding one, and screening a panel of them against centers stored term by term."""

from typing import Any

import numpy as np

from kmbackend.backends.array_api.sparse import CANCELLED
from kmbackend.backends.cpu.kernels.screen import (
    ALL_PLACES,
    BASE,
    EPSILON,
    MARGIN,
    ROW_ERROR,
    ROW_FACTOR,
    SLAB,
    SLACK,
    Chosen,
    Packed,
    set_terms,
)
from kmbackend.backends.cpu.kernels.vectors import (
    COSINE,
    EUCLIDEAN,
    FACTS,
    MANHATTAN,
    Stack,
    combine,
    finish,
    move_terms,
    zeros,
)
from kmbackend.backends.cpu.runtime.jit import inline, inner, kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, given, release, view
from kmbackend.backends.cpu.runtime.queue import Queue, claimed
from kmbackend.backends.cpu.runtime.simd import absolute, full, fused, load, narrow, prefetch, store, total
from kmbackend.backends.cpu.runtime.structs import Doubles, Floats, Ints, Longs, Struct
from kmbackend.backends.cpu.runtime.tiles import LANES, transpose, transpose_eight

ENCODE_ROWS = 256
PACK_TERMS = 2048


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


class SparseScreen(Struct):
    values: Floats  # times the row's scale and the gain
    measures: Floats  # each row's squared length, or L1 length for Manhattan
    gain: float
    floor: float
    panel: int  # floats of working memory that `score_slab` needs


@inline
def _scale(rows: Sparse, i: int) -> Any:
    return rows.scale[i] if given(rows.scale) else 1.0


@inline
def _value(rows: Sparse, place: int) -> Any:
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
        square += _value(rows, place) * _value(rows, place)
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
        buffer[rows.columns[place]] = _value(rows, place) * factor


@inner
def _column_by_column(rows: Sparse, i: int, buffer: Doubles, center: Doubles, filled: int) -> Any:
    """The cost of a row that is too close to a center for the correction to keep its digits."""
    scale = _scale(rows, i)
    equal = True
    for place in range(rows.starts[i], rows.starts[i + 1]):
        c = center[rows.columns[place]]
        equal = equal and _value(rows, place) * scale == c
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
    scale = _scale(rows, i)
    correction = full(0, np.float64, 1)
    for place in range(rows.starts[i], rows.starts[i + 1]):
        correction += _correction(rows.metric, _value(rows, place) * scale, load(center, rows.columns[place], 1))
    return _corrected(rows, i, buffer, centers, j, total(correction))


@inner
def eight_costs(
    rows: Sparse, i: int, buffer: Doubles, centers: Stack, first: int, table: Doubles, out: Doubles
) -> None:
    """A row's costs at the eight centers from `first` on, which `table` holds column by column."""
    scale = _scale(rows, i)
    corrections = full(0, np.float64, 8)
    for place in range(rows.starts[i], rows.starts[i + 1]):
        corrections += _correction(rows.metric, _value(rows, place) * scale, load(table, 8 * rows.columns[place], 8))
    store(out, 0, corrections)
    for lane in range(min(8, centers.count - first)):
        out[lane] = _corrected(rows, i, buffer, centers, first + lane, out[lane])


@inline
def move_row(
    rows: Sparse, i: int, buffer: Doubles, weight: float, rounders: Doubles, limbs: int, to: Any, out_of: Any
) -> None:
    """Move `weight * row` between two clusters' sums, either of which may be absent."""
    scale = _scale(rows, i)
    for place in range(rows.starts[i], rows.starts[i + 1]):
        value = full(_value(rows, place) * scale * weight, np.float64, 1)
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
        scale = _scale(rows, i)
        peak = 0.0
        for place in range(rows.starts[i], rows.starts[i + 1]):
            x = _value(rows, place) * scale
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
    """Fill in `centers.origin` (for cosine, the squared length) and `centers.filled`."""
    origin = zeros(rows.d)
    for item in claimed(queue.span):
        j = stale.items[item]
        center = at(centers.values, j * rows.d)
        filled = 0
        centers.origin[j] = combine(rows.metric, center, center if rows.metric == COSINE else origin, rows.d)
        if rows.metric != COSINE:
            for column in range(rows.d):
                filled += center[column] != 0
        centers.filled[j] = filled
    release(origin)


@kernel
def encode_rows(queue: Queue, rows: Sparse, screen: SparseScreen) -> None:
    for item in claimed(queue.span):
        for i in range(item * ENCODE_ROWS, min((item + 1) * ENCODE_ROWS, rows.n)):
            factor = _scale(rows, i) * screen.gain
            measure = 0.0
            for place in range(rows.starts[i], rows.starts[i + 1]):
                y = _value(rows, place) * factor
                screen.values[place] = y
                measure += abs(y) if rows.metric == MANHATTAN else y * y
            screen.measures[i] = measure


@inline
def table_width(k: int) -> int:
    """The floats that a term takes in the table of a run of k centers."""
    return (k + 7) // 8 * 8 if k <= 8 else (k + 15) // 16 * 16


class Runs(Struct):
    offsets: Longs
    run_of: Longs  # for each center
    stale: Ints  # centers, ascending


@kernel
def pack_centers(queue: Queue, rows: Sparse, screen: SparseScreen, centers: Stack, packed: Packed, runs: Runs) -> None:
    """An item is a stale center and a range of terms. The first such center of a run rewrites the run's table."""
    d = rows.d
    gain = screen.gain
    parts = (rows.d + PACK_TERMS - 1) // PACK_TERMS
    square = allocate(64, np.float32)
    for item in claimed(queue.span):
        place = item // parts
        start = item % parts * PACK_TERMS
        run = runs.run_of[runs.stale[place]]
        if place and runs.run_of[runs.stale[place - 1]] == run:
            continue
        first = runs.offsets[run]
        k = runs.offsets[run + 1] - runs.offsets[run]
        table = at(packed.words, packed.starts[run])
        width = table_width(k)
        stop = min(start + PACK_TERMS, d)
        for group in range(0, width, 8):
            term = start
            while term + 8 <= stop:
                for lane in range(8):
                    center = at(centers.values, (first + min(group + lane, k - 1)) * d)
                    store(square, 8 * lane, narrow(load(center, term, 8) * gain, np.float32))
                transpose_eight(square, at(table, term * width + group), width)
                term += 8
            while term < stop:
                for lane in range(8):
                    center = at(centers.values, (first + min(group + lane, k - 1)) * d)
                    table[term * width + group + lane] = center[term] * gain
                term += 1
        if start == 0:
            for j in range(first, first + k):
                origin = centers.origin[j] * (gain if rows.metric == MANHATTAN else gain * gain)
                size = (origin if rows.metric == MANHATTAN else np.sqrt(origin)) * (1 + MARGIN) + 2.0**-60
                bias = gain * gain if rows.metric == COSINE else origin
                set_terms(at(packed.terms, 4 * j), rows.metric, np.float64(1), bias, bias, size)
    release(square)


@inner
def open_panel(rows: Sparse, screen: SparseScreen, ids: Ints, buffer: Doubles, panel: Floats, lanes: Floats) -> None:
    """Find the terms of the rows `ids[:LANES]`."""
    for lane in range(LANES):
        i = np.int64(ids[lane])
        measure = np.float64(screen.measures[i])
        rounding = (rows.starts[i + 1] - rows.starts[i] + 16) * EPSILON
        rounding *= 1 + 2 * rounding
        lanes[ROW_FACTOR + lane] = 1
        if rows.metric == MANHATTAN:
            lanes[ROW_ERROR + lane] = MARGIN
            lanes[BASE + lane] = 0
            lanes[SLACK + lane] = measure * rounding + screen.floor
        else:
            lanes[ROW_ERROR + lane] = 2 * rounding * (np.sqrt(measure) + 2.0**-60)
            lanes[BASE + lane] = measure
            lanes[SLACK + lane] = measure * MARGIN + screen.floor


@inline
def _walk(rows: Sparse, screen: SparseScreen, i: int, table: Floats, width: int, zero: Any) -> Any:
    """A row's sums with as many centers as `zero` has lanes. Two chains of additions hide each other's latency."""
    columns = rows.columns
    values = screen.values
    place = rows.starts[i]
    stop = rows.starts[i + 1]
    even = zero
    odd = zero
    if rows.metric == MANHATTAN:
        for entry in range(place, stop):
            c = load(table, columns[entry] * width, zero)
            even += absolute(values[entry] - c) - absolute(c)
        return even
    while place + 2 <= stop:
        even = fused(values[place], load(table, columns[place] * width, zero), even)
        odd = fused(values[place + 1], load(table, columns[place + 1] * width, zero), odd)
        place += 2
    if place < stop:
        even = fused(values[place], load(table, columns[place] * width, zero), even)
    return even + odd


@inner
def score_slab(
    rows: Sparse,
    screen: SparseScreen,
    ids: Ints,
    panel: Floats,
    packed: Packed,
    run: int,
    k: int,
    first: int,
    chosen: Ints,
    count: int,
    lanes: Floats,
    sums: Floats,
) -> int:
    """The panel's sums with a run's centers from its `first` on. It rules none out."""
    table = at(packed.words, packed.starts[run] + first)
    width = table_width(k)
    starts = view(at(panel, SLAB * LANES), np.int64)
    for lane in range(LANES):
        starts[lane] = lane * SLAB
        if lane > 0 and ids[lane] == ids[lane - 1]:  # the padding of a short panel
            starts[lane] = starts[lane - 1]
        elif width == 8:
            store(panel, lane * SLAB, _walk(rows, screen, ids[lane], table, width, full(0, np.float32, 8)))
        elif count > 48:
            store(panel, lane * SLAB, _walk(rows, screen, ids[lane], table, width, full(0, np.float32, SLAB)))
        else:
            done = 0
            if count > 16:
                store(panel, lane * SLAB, _walk(rows, screen, ids[lane], table, width, full(0, np.float32, 32)))
                done = 32
            if done < count:
                last = _walk(rows, screen, ids[lane], at(table, done), width, full(0, np.float32, 16))
                store(panel, lane * SLAB + done, last)
    transpose(panel, starts, count, sums)
    return ALL_PLACES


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
        scale = _scale(rows, i)
        filled = 0
        for other in range(rows.n):
            out[other] = 0
        for place in range(rows.starts[i], rows.starts[i + 1]):
            c = _value(rows, place) * scale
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
