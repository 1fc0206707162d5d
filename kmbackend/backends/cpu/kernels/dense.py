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
    allocate,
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

ROUNDER = 1.5 * 2.0**23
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
    middle: Floats  # the origin times the gain, for float32 rows; it is exact
    gain: float
    rounding: float  # an encoded centre's error, as a share of its `size`, plus that of the sum
    row_rounding: float  # what scaling float32 rows adds to their error
    floor: float


@inner
def read_values(data: Bytes, dtype: int, first: int, count: int, scale: float, out: Doubles, ahead: int) -> None:
    """`widen`, compiled once."""
    widen(data, dtype, first, count, scale, out, ahead)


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
    d, sums, peaks = rows.d, at(out, FACTS), at(out, FACTS + rows.buffer)
    buffer, last = zeros(rows.block * d + 16), rows.buffer - 8
    for lane in range(8):
        buffer[lane] = lane
    zero = squares = full(0, np.float64, 8)
    columns, least, empty = load(buffer, 0, 8), np.inf, 0
    for start in range(first, stop, rows.block):
        count = min(rows.block, stop - start)
        read_rows(rows, nothing(view(out, np.int64)), start, start + count, buffer)
        for j in range(0, d, 8):
            middle, part, square, peak = load(shift, j, 8), zero, zero, zero
            for i in range(count):
                x = where(columns < d - j, load(buffer, i * d + j, 8), zero)
                part, square = part + (x - middle), fused(x - middle, x - middle, square)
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
                least, empty = min(least, size if size > 0 else np.inf), empty + (size == 0)
    out[0], out[1], out[2] = total(squares), least, empty
    release(buffer)


@inline
def row_square(rows: Dense, i: int, buffer: Doubles) -> Any:
    return combine(np.int64(COSINE), buffer, buffer, rows.d)


@inner
def _narrow(screen: DenseScreen, x: Doubles, d: int, y: Floats) -> None:
    """Move a zero-padded row to the screen's frame."""
    for j in range(0, d, 8):
        store(y, j, narrow((load(x, j, 8) - load(screen.origin, j, 8)) * screen.gain, np.float32))


@inner
def _quantise(y: Floats, d: int, words: Floats, measures: Floats) -> None:
    """Write a zero-padded row as int16, and its step, a bound on its error, and its squared length."""
    squares = peaks = errors = full(0, np.float32, LANES)
    for j in range(0, d, LANES):
        part = load(y, j, LANES)
        squares, peaks = fused(part, part, squares), maximum(absolute(part), peaks)
    square = total(squares)
    # No value may pass 2**15, and no length 2**15.5, so that a dot product fits 32 bits.
    length, loose = np.sqrt(square), 1.001 + d * EPSILON
    step = np.float32(max(largest(peaks) * (1 / 32760), length * (loose / (46340 - np.sqrt(d))), 2.0**-70))
    per_step = np.float32(1) / step if square < np.inf else np.float32(0)
    for j in range(0, d, LANES):
        part = load(y, j, LANES) * per_step
        whole = (part + ROUNDER) - ROUNDER
        store(view(words, np.int16), j, narrow(whole, np.int16))
        errors = fused(part - whole, part - whole, errors)
    error = (np.sqrt(total(errors)) * step + length * (4 * EPSILON)) * loose
    measures[0], measures[1], measures[2] = step, error, square


@inner
def _encode_row(
    rows: Dense, screen: DenseScreen, i: int, coming: int, buffer: Doubles, y: Floats, words: Floats, measures: Floats
) -> None:
    """`y` is working memory for `d + LANES` floats."""
    d, factor = rows.d, screen.gain * rows.scale[i] if given(rows.scale) else screen.gain
    y = y if screen.mode == INT16_DOT else words
    if screen.mode == INT16_DOT:
        store(y, (d - 1) // LANES * LANES, full(0, np.float32, LANES))
    if given(screen.middle) and d >= 16 and 2.0**-100 < factor < 2.0**100:
        values = view(rows.data, np.float32)
        for first in range(0, d, 16):
            j = min(first, d - 16)
            prefetch(values, coming * d + j)
            store(y, j, load(values, i * d + j, 16) * factor - load(screen.middle, j, 16))
    else:
        read_row(rows, i, buffer, coming)
        _narrow(screen, buffer, d, y)
    if screen.mode == INT16_DOT:
        _quantise(y, d, words, measures)


@kernel
def encode_rows(queue: Queue, rows: Dense, screen: DenseScreen) -> None:
    buffer, y, spare = zeros(rows.buffer), allocate(rows.d + LANES, np.float32), allocate(screen.stride, np.float32)
    padded = screen.row_stride == screen.stride  # if not, a row's padding would land on the next
    for item in claimed(queue.span):
        for i in range(item * ENCODE_ROWS, min((item + 1) * ENCODE_ROWS, rows.n)):
            words, coming = at(screen.words, i * screen.row_stride), i + 1 + AHEAD_BYTES // rows.row_bytes
            _encode_row(rows, screen, i, coming, buffer, y, words if padded else spare, at(screen.measures, 3 * i))
            for word in range(0 if padded else screen.width):
                words[word] = spare[word]
    release(buffer)
    release(y)
    release(spare)


@kernel
def pack_centres(queue: Queue, rows: Dense, screen: DenseScreen, centres: Stack, packed: Packed, stale: Chosen) -> None:
    d, gain = rows.d, screen.gain
    buffer, y, measures = zeros(rows.buffer), view(zeros(d // 2 + LANES), np.float32), allocate(3, np.float32)
    for item in claimed(queue.span):
        j = stale.items[item]
        for column in range(d):
            buffer[column] = centres.values[j * d + column]
        words, step, square, short = at(packed.words, j * screen.stride), 1.0, 0.0, 0.0
        _narrow(screen, buffer, d, y if screen.mode == INT16_DOT else words)
        size = combine(MANHATTAN if rows.metric == MANHATTAN else EUCLIDEAN, buffer, screen.origin, d) * gain
        if rows.metric != MANHATTAN:
            square, size = size * gain, np.sqrt(size * gain) * (1 + MARGIN) + 2.0**-60
        if rows.metric == COSINE:  # twice 1 - x.c is the squared distance plus 1 - c.c
            short = (1 - combine(rows.metric, buffer, buffer, d)) * gain * gain
        if screen.mode == INT16_DOT:
            _quantise(y, d, words, measures)
            step, size = np.float64(measures[0]), max(size, measures[1] / (screen.rounding - 16 * EPSILON))
        set_terms(at(packed.terms, 4 * j), rows.metric, step, square + short, square + abs(short), size)
        if not size < WILD:
            for word in range(screen.width):
                words[word] = 0
    release(buffer)
    release(y)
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
            coming = np.int64(ids[min(lane + 1 + AHEAD_BYTES // rows.row_bytes, 2 * LANES - 1)])
            _encode_row(rows, screen, i, coming, buffer, at(panel, (2 * screen.stride + 4) * LANES), words, measures)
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
        further = max(0, AHEAD_BYTES // 8 - LANES * screen.row_stride)  # a panel of short rows is over too soon
        for word in range(further, further + screen.width, 16):
            for lane in range(LANES, 2 * LANES):
                prefetch(screen.words, ids[lane] * screen.row_stride + word)
    if screen.mode == INT16_DOT:
        error, base = load(lanes, ROW_ERROR, LANES) + screen.row_rounding, load(lanes, BASE, LANES)
    else:
        factors = load(lanes, ROW_FACTOR, LANES)
        error, base = full(screen.row_rounding, np.float32, LANES), full(0, np.float32, LANES)
        for word in range(rows.d):
            y = load(panel, word * LANES, LANES)
            if screen.raw:
                y = y * factors - screen.middle[word]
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
        # The squared length has the error of its values and of its sum, which for int16 is many short ones.
        if screen.mode == INT16_DOT:
            drift = base * ((rows.d // LANES + 10) * EPSILON) + length * (4 * screen.row_rounding)
        else:
            drift = length * load(lanes, ROW_ERROR, LANES)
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
