"""Dense rows: reading, costing and adding one, and screening a panel of them."""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.jit import inline, inner, kernel
from kmbackend.backends.cpu.kernels.queue import Queue, claimed
from kmbackend.backends.cpu.kernels.screen import (
    BASE,
    EPSILON,
    MARGIN,
    ROW_ERROR,
    ROW_FACTOR,
    SLACK,
    WILD,
    Chosen,
    Packed,
    set_terms,
)
from kmbackend.backends.cpu.kernels.simd import (
    absolute,
    bits,
    full,
    fused,
    gather_four,
    largest,
    load,
    lowest_bit,
    maximum,
    narrow,
    prefetch,
    root,
    store,
    total,
    where,
)
from kmbackend.backends.cpu.kernels.structs import (
    Bytes,
    Doubles,
    Floats,
    Ints,
    Longs,
    Struct,
    at,
    distance,
    given,
    nothing,
    release,
    view,
)
from kmbackend.backends.cpu.kernels.tiles import (
    FLOAT_L1,
    GROUP,
    INT16_DOT,
    LANES,
    LONG_GROUP,
    long_tile,
    tile,
    transpose,
    widen,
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
    terms,
    zeros,
)
from kmbackend.backends.reference.arithmetic import SUM_COLUMNS

ROUNDER = 1.5 * 2.0**52
ENCODE_ROWS = 256
AHEAD_BYTES = 4096  # how far prefetching runs ahead of rows that are read in order


class Dense(Struct):
    data: Bytes
    dtype: int  # an index into `tiles.DTYPES`
    row_bytes: int
    n: int
    d: int
    buffer: int  # doubles of working memory for a row: d, rounded up to whole vectors
    block: int  # rows that are best read at once
    pitch: int  # how far apart `read_rows` lays them: d
    scale: Doubles
    weights: Doubles
    metric: int


class DenseScreen(Struct):
    """Rows as 32-bit words: a float32 each, or two int16 on a scale of the row's own."""

    mode: int
    words: Floats  # of the first `stored` rows; the rest are encoded when needed
    stored: int
    row_stride: int
    width: int  # words in a row
    stride: int  # the same, rounded up to whole vectors
    long: int  # rows are scored where they lie, by `long_tile`, and not transposed
    measures: Floats  # for int16: each stored row's step, rounding error and squared length
    raw: int  # the words are the caller's float32 rows, which each panel then moves and scales
    origin: Doubles
    gain: float
    rounding: float  # an encoded centre's error, as a share of its `size`, plus that of the sum
    row_rounding: float  # what moving and scaling raw rows adds to their error
    floor: float


@inner
def _read(rows: Dense, i: int, count: int, buffer: Doubles, ahead: int) -> None:
    widen(rows.data, rows.dtype, i * rows.d, count * rows.d, rows.scale[i] if given(rows.scale) else 1.0, buffer, ahead)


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
def row_cost(rows: Dense, i: int, buffer: Doubles, centres: Stack, j: int) -> Any:
    return finish(rows.metric, combine(rows.metric, buffer, at(centres.values, j * rows.d), rows.d))


@inline
def table_costs(metric: int, x: Doubles, table: Doubles, d: int) -> Any:
    """The costs of `x` at the eight centres of a (d, 8) table, added in the order that `combine` uses."""
    result = zero = full(0, np.float64, 8)
    j = 0
    while j < d:
        stop = min(j + SUM_COLUMNS, d)
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zero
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
def eight_costs(rows: Dense, i: int, buffer: Doubles, centres: Stack, first: int, table: Doubles, out: Doubles) -> None:
    """A row's costs at the eight centres from `first` on, which `table` holds column by column."""
    if rows.metric == EUCLIDEAN:
        store(out, 0, table_costs(np.int64(EUCLIDEAN), buffer, table, rows.d))
    elif rows.metric == MANHATTAN:
        store(out, 0, table_costs(np.int64(MANHATTAN), buffer, table, rows.d))
    else:
        store(out, 0, table_costs(np.int64(COSINE), buffer, table, rows.d))


@inline
def move_row(
    rows: Dense, i: int, buffer: Doubles, weight: float, grid: Doubles, limbs: int, to: Any, out_of: Any
) -> None:
    """Move `weight * row` between two clusters' sums, either of which may be absent."""
    whole = rows.d // 8 * 8
    for j in range(0, whole, 8):
        move_terms(load(buffer, j, 8) * weight, grid, limbs, rows.d, to, out_of, j)
    for j in range(whole, rows.d):
        move_terms(load(buffer, j, 1) * weight, grid, limbs, rows.d, to, out_of, j)


@inner
def survey_rows(rows: Dense, first: int, stop: int, shift: Doubles, out: Doubles) -> None:
    """See `exact.survey`."""
    sums, peaks, step = at(out, FACTS), at(out, FACTS + rows.buffer), max(rows.block, 4)
    buffer, sizes, columns = zeros(step * rows.d + 8), zeros(8 * step), zeros(8)
    for lane in range(8):
        columns[lane] = lane
    zero = squares = full(0, np.float64, 8)
    least, empty = np.inf, 0
    for start in range(first, stop, step):
        count = min(step, stop - start)
        read_rows(rows, nothing(view(out, np.int64)), start, start + count, buffer)
        for j in range(0, rows.d, 8):
            inside, middle = load(columns, 0, 8) < rows.d - j, load(shift, j, 8)
            part = square = peak = zero
            for i in range(count):
                x = where(inside, load(buffer, i * rows.d + j, 8), zero)
                part, square, peak = (
                    part + (x - middle),
                    square + (x - middle) * (x - middle),
                    maximum(absolute(x), peak),
                )
                store(sizes, 8 * i, maximum(absolute(x), load(sizes, 8 * i, 8)))
            store(sums, j, load(sums, j, 8) + part)
            store(peaks, j, maximum(peak, load(peaks, j, 8)))
            squares += square
        for i in range(count):
            size = largest(load(sizes, 8 * i, 8))
            store(sizes, 8 * i, zero)
            empty += size == 0
            if 0 < size < least:
                least = size
    out[0], out[1], out[2] = total(squares), least, empty
    release(buffer)
    release(sizes)
    release(columns)


@inline
def row_square(rows: Dense, i: int, buffer: Doubles) -> Any:
    return combine(np.int64(COSINE), buffer, buffer, rows.d)


@inner
def _encode(screen: DenseScreen, y: Doubles, d: int, words: Floats, measures: Floats) -> None:
    """Move a zero-padded row to the screen's frame, in place, and write its words and measures."""
    squares = sizes = peaks = full(0, np.float64, 8)
    for j in range(0, d, 8):
        part = (load(y, j, 8) - load(screen.origin, j, 8)) * screen.gain
        store(y, j, part)
        squares, sizes, peaks = fused(part, part, squares), sizes + absolute(part), maximum(absolute(part), peaks)
    square = total(squares)
    if screen.mode != INT16_DOT:
        for j in range(0, d, 8):
            store(words, j, narrow(load(y, j, 8), np.float32))
        measures[0], measures[1], measures[2] = 1.0, 0.0, total(sizes) if screen.mode == FLOAT_L1 else square
        return
    # No value may pass 2**15, and no length 2**15.5, so that a dot product fits 32 bits.
    step = max(largest(peaks) / 32767, np.sqrt(square) / (46340 - np.sqrt(d)), 2.0**-120)
    per_step, errors = 1 / step if square < np.inf else 0.0, full(0, np.float64, 8)
    for j in range(0, d, 8):
        part = load(y, j, 8) * per_step
        whole = (part + ROUNDER) - ROUNDER
        store(view(words, np.int16), j, narrow(whole, np.int16))
        errors = fused(part - whole, part - whole, errors)
    for j in range((d + 7) // 8 * 4, screen.stride, 4):
        store(words, j, full(0, np.float32, 4))
    measures[0], measures[1], measures[2] = step, np.sqrt(total(errors)) * step * (1 + MARGIN), square


@kernel
def encode_rows(queue: Queue, rows: Dense, screen: DenseScreen) -> None:
    buffer, spare = zeros(rows.buffer), view(zeros(rows.buffer + 2), np.float32)
    for item in claimed(queue.span):
        for i in range(item * ENCODE_ROWS, min((item + 1) * ENCODE_ROWS, rows.n)):
            read_row(rows, i, buffer, i + 1 + AHEAD_BYTES // rows.row_bytes)
            measures = at(screen.measures, 3 * i) if given(screen.measures) else at(spare, rows.buffer)
            words = at(screen.words, i * screen.row_stride)
            if screen.row_stride == screen.stride:
                _encode(screen, buffer, rows.d, words, measures)
            else:  # its padding would land on the next row
                _encode(screen, buffer, rows.d, spare, measures)
                for word in range(screen.width):
                    words[word] = spare[word]
    release(buffer)
    release(spare)


@kernel
def pack_centres(queue: Queue, rows: Dense, screen: DenseScreen, centres: Stack, packed: Packed, stale: Chosen) -> None:
    buffer, measures = zeros(rows.buffer), view(zeros(2), np.float32)
    for item in claimed(queue.span):
        j = stale.items[item]
        for column in range(rows.d):
            buffer[column] = centres.values[j * rows.d + column]
        # Twice 1 - x.c is the squared distance plus 1 - c.c.
        short = (
            (1 - combine(rows.metric, buffer, buffer, rows.d)) * screen.gain * screen.gain
            if rows.metric == COSINE
            else 0.0
        )
        words = at(packed.words, j * screen.stride)
        _encode(screen, buffer, rows.d, words, measures)
        step, error, square = np.float64(measures[0]), np.float64(measures[1]), np.float64(measures[2])
        if rows.metric == MANHATTAN:
            square, size = np.float64(0), square
        else:
            size = max(np.sqrt(square) * (1 + MARGIN), error / (screen.rounding - 16 * EPSILON)) + 2.0**-60
        set_terms(at(packed.terms, 4 * j), rows.metric, step, square + short, square + abs(short), size)
        if not size < WILD:
            for word in range(screen.width):
                words[word] = 0
    release(buffer)
    release(measures)


@inline
def _starts(screen: DenseScreen, panel: Floats) -> Longs:
    return view(at(panel, 2 * screen.stride * LANES), np.int64)


@inner
def open_panel(rows: Dense, screen: DenseScreen, ids: Ints, buffer: Doubles, panel: Floats, lanes: Floats) -> None:
    """Lay the rows `ids[:LANES]` side by side, and find their terms. `ids` goes on with the next panel's rows."""
    spare, starts = at(panel, screen.stride * LANES), _starts(screen, panel)
    for lane in range(LANES):
        starts[lane] = ids[lane] * screen.row_stride
    if screen.mode == INT16_DOT and screen.stored:
        steps, errors, squares, _ = gather_four(screen.measures, ids, 3, LANES)
        store(lanes, ROW_FACTOR, steps)
        store(lanes, ROW_ERROR, errors)
        store(lanes, BASE, squares)
        for lane in range(LANES, 2 * LANES, 2):
            prefetch(screen.measures, 3 * ids[lane])
    missing = ~bits(load(ids, 0, LANES) < screen.stored) & ((1 << LANES) - 1)
    while missing:
        lane, missing = lowest_bit(missing), missing & (missing - 1)
        i, words, measures = np.int64(ids[lane]), at(spare, lane * screen.stride), at(lanes, SLACK)
        starts[lane] = distance(screen.words, words)
        if screen.raw:  # the last rows, beyond which a whole vector cannot be read
            for word in range(rows.d):
                words[word] = screen.words[i * rows.d + word]
        else:
            read_row(rows, i, buffer, np.int64(ids[lane + 4]))
            _encode(screen, buffer, rows.d, words, measures)
            lanes[ROW_FACTOR + lane], lanes[ROW_ERROR + lane] = measures[0], measures[1]
            lanes[BASE + lane] = measures[2]
    if screen.raw:
        store(lanes, ROW_FACTOR, full(screen.gain, np.float32, LANES))
        for lane in range(LANES if given(rows.scale) else 0):
            lanes[ROW_FACTOR + lane] = screen.gain * rows.scale[ids[lane]]
        factors = load(lanes, ROW_FACTOR, LANES)
        store(lanes, ROW_FACTOR, where(factors <= 2.0**-125, np.nan, factors))
    if not screen.long:
        transpose(screen.words, starts, screen.width, panel)
        for word in range(0, screen.width, 16):
            for lane in range(LANES, 2 * LANES, 1 if screen.width > 4 else 4):
                prefetch(screen.words, ids[lane] * screen.row_stride + word)
    if screen.mode == INT16_DOT:
        error, base = load(lanes, ROW_ERROR, LANES), load(lanes, BASE, LANES)
    else:
        factors = load(lanes, ROW_FACTOR, LANES)
        error, base = full(screen.row_rounding, np.float32, LANES), full(0, np.float32, LANES)
        for word in range(rows.d):
            y = load(panel, word * LANES, LANES)
            if screen.raw:
                y = y * factors - screen.origin[word] * screen.gain
                store(panel, word * LANES, y)
            base = base + absolute(y) if screen.mode == FLOAT_L1 else fused(y, y, base)
        store(lanes, ROW_FACTOR, full(1, np.float32, LANES))
    if screen.mode == FLOAT_L1:
        store(lanes, ROW_ERROR, full(screen.rounding, np.float32, LANES))
        store(lanes, BASE, full(0, np.float32, LANES))
        store(lanes, SLACK, base * screen.rounding + error + screen.floor)
    else:
        length = root(base) + error + 2.0**-60
        store(lanes, ROW_ERROR, (error + length * screen.rounding) * (2 + 4 * MARGIN))
        store(lanes, BASE, base)
        # Unlike an int16 row's, a float32 row's squared length has the error of its values and of a long sum.
        drift = full(0, np.float32, LANES) if screen.mode == INT16_DOT else length * load(lanes, ROW_ERROR, LANES)
        store(lanes, SLACK, base * MARGIN + drift + screen.floor)


@inner
def score_slab(
    rows: Dense, screen: DenseScreen, ids: Ints, panel: Floats, packed: Packed, run: int, k: int, first: int,
    chosen: Ints, count: int, sums: Floats,
) -> None:  # fmt: skip
    """The panel's sums with the centres `chosen[:count]`."""
    most = LONG_GROUP if screen.long else GROUP
    groups, done, starts = (count + most - 1) // most, 0, _starts(screen, panel)
    for group in range(groups):
        size, some, out = (count - done) // (groups - group), at(chosen, done), at(sums, done * LANES)
        done += size
        if screen.long:
            # Each group fetches its share of the next panel, so that memory and arithmetic overlap.
            for lane in range(LANES):
                starts[LANES + lane] = starts[lane]
            for lane in range(group, LANES if first == 0 else 0, groups):
                if ids[LANES + lane] < screen.stored:
                    starts[LANES + lane] = ids[LANES + lane] * screen.row_stride
            long_tile(screen.words, starts, packed.words, screen.stride, some, size, out)
        else:
            tile(screen.mode, panel, screen.width, packed.words, screen.stride, some, size, out)
