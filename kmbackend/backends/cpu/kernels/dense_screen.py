"""The screen of dense rows: encoding rows and centers, and scoring a panel."""

import numpy as np

from kmbackend.backends.cpu.kernels.dense import AHEAD_BYTES, Dense, read_row
from kmbackend.backends.cpu.kernels.int8_screen import IN_USE, OFFSET, encode_int8, open_int8_panel, score_int8_slab
from kmbackend.backends.cpu.kernels.screen import (
    ALL_PLACES,
    BASE,
    EPSILON,
    MARGIN,
    MAX_CENTER_SIZE,
    ROW_ERROR,
    ROW_FACTOR,
    SLAB,
    SLACK,
    Chosen,
    Packed,
    set_terms,
)
from kmbackend.backends.cpu.kernels.sifting import UNIT_ERROR
from kmbackend.backends.cpu.kernels.vectors import COSINE, EUCLIDEAN, MANHATTAN, Stack, combine, zeros
from kmbackend.backends.cpu.runtime.jit import inline, inner, kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, distance, given, release, view
from kmbackend.backends.cpu.runtime.queue import Queue, claimed
from kmbackend.backends.cpu.runtime.simd import (
    absolute,
    bits,
    fields,
    full,
    fused,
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
from kmbackend.backends.cpu.runtime.structs import Doubles, Floats, Ints, Longs, Struct
from kmbackend.backends.cpu.runtime.tiles import (
    FLOAT_L1,
    GROUP,
    INT16_DOT,
    LANES,
    LONG_GROUP,
    long_tile,
    tile,
    transpose,
)

ROUNDER = 1.5 * 2.0**23
ENCODE_ROWS = 256


class DenseScreen(Struct):
    """Rows as 32-bit words: a float32 each, or two int16 on a scale of the row's own."""

    mode: int
    words: Floats  # of the first `stored` rows; the rest are encoded when needed
    stored: int
    row_stride: int
    width: int  # words in a row
    stride: int  # the same, rounded up to whole vectors
    long: int  # rows are scored where they lie, by `long_tile`, and not transposed
    measures: Floats  # for int16: each stored row's step, rounding error, squared length and peak
    int8_work: int  # where the int8 stage's working memory starts in the panel; 0 without it
    raw: int  # the words are the caller's float32 rows, which each panel then moves and scales
    origin: Doubles
    middle: Floats  # the origin times the gain, for float32 rows; it is exact
    gain: float
    rounding: float  # an encoded center's error, as a share of its `size`, plus that of the sum
    row_rounding: float  # what scaling float32 rows adds to their error
    floor: float
    panel: int  # floats of working memory that `open_panel` and `score_slab` need


@inner
def _narrow(screen: DenseScreen, x: Doubles, d: int, y: Floats) -> None:
    """Move a zero-padded row to the screen's frame."""
    for j in range(0, d, 8):
        store(y, j, narrow((load(x, j, 8) - load(screen.origin, j, 8)) * screen.gain, np.float32))


@inner
def _quantise(y: Floats, d: int, words: Floats, measures: Floats) -> None:
    """Write a zero-padded row as int16, and its step, a bound on its error, its squared length and its peak."""
    squares = full(0, np.float32, LANES)
    peaks = full(0, np.float32, LANES)
    errors = full(0, np.float32, LANES)
    for j in range(0, d, LANES):
        part = load(y, j, LANES)
        squares = fused(part, part, squares)
        peaks = maximum(absolute(part), peaks)
    square = total(squares)
    # No value may pass 2**15, and no length 2**15.5, so that a dot product fits 32 bits.
    length = np.sqrt(square)
    loose = 1.001 + d * EPSILON
    step = np.float32(max(largest(peaks) * (1 / 32760), length * (loose / (46340 - np.sqrt(d))), 2.0**-70))
    per_step = np.float32(1) / step if square < np.inf else np.float32(0)
    for j in range(0, d, LANES):
        part = load(y, j, LANES) * per_step
        whole = (part + ROUNDER) - ROUNDER
        store(view(words, np.int16), j, narrow(whole, np.int16))
        errors = fused(part - whole, part - whole, errors)
    error = (np.sqrt(total(errors)) * step + length * (4 * EPSILON)) * loose
    measures[0] = step
    measures[1] = error
    measures[2] = square
    measures[3] = largest(peaks) * per_step


@inner
def _encode_row(
    rows: Dense, screen: DenseScreen, i: int, coming: int, buffer: Doubles, y: Floats, words: Floats, measures: Floats
) -> None:
    """`y` is working memory for `d + LANES` floats."""
    d = rows.d
    factor = screen.gain * rows.scale[i] if given(rows.scale) else screen.gain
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
    buffer = zeros(rows.buffer)
    y = allocate(rows.d + LANES, np.float32)
    spare = allocate(screen.stride, np.float32)
    padded = screen.row_stride == screen.stride  # if not, a row's padding would land on the next
    for item in claimed(queue.span):
        for i in range(item * ENCODE_ROWS, min((item + 1) * ENCODE_ROWS, rows.n)):
            words = at(screen.words, i * screen.row_stride)
            coming = i + 1 + AHEAD_BYTES // rows.row_bytes
            _encode_row(rows, screen, i, coming, buffer, y, words if padded else spare, at(screen.measures, 4 * i))
            for word in range(0 if padded else screen.width):
                words[word] = spare[word]
    release(buffer)
    release(y)
    release(spare)


@kernel
def pack_centers(queue: Queue, rows: Dense, screen: DenseScreen, centers: Stack, packed: Packed, stale: Chosen) -> None:
    d = rows.d
    gain = screen.gain
    buffer = zeros(rows.buffer)
    y = view(zeros(d // 2 + LANES), np.float32)
    measures = allocate(4, np.float32)
    for item in claimed(queue.span):
        j = stale.items[item]
        for column in range(d):
            buffer[column] = centers.values[j * d + column]
        words = at(packed.words, j * screen.stride)
        step = 1.0
        square = 0.0
        short = 0.0
        _narrow(screen, buffer, d, y if screen.mode == INT16_DOT else words)
        size = combine(MANHATTAN if rows.metric == MANHATTAN else EUCLIDEAN, buffer, screen.origin, d) * gain
        if rows.metric != MANHATTAN:
            square = size * gain
            size = np.sqrt(size * gain) * (1 + MARGIN) + 2.0**-60
        if rows.metric == COSINE:  # twice 1 - x.c is the squared distance plus 1 - c.c
            short = (1 - combine(rows.metric, buffer, buffer, d)) * gain * gain
        if screen.mode == INT16_DOT:
            _quantise(y, d, words, measures)
            step = np.float64(measures[0])
            size = max(size, measures[1] / (screen.rounding - 16 * EPSILON))
        set_terms(at(packed.terms, 4 * j), rows.metric, step, square + short, square + abs(short), size)
        if not size < MAX_CENTER_SIZE:
            for word in range(screen.width):
                words[word] = 0
        bounded = size < MAX_CENTER_SIZE and abs(short) <= UNIT_ERROR * gain * gain
        for column in range(d if given(packed.columns) else 0):
            packed.columns[column * packed.pitch + j] = words[column] if bounded else np.nan
        if screen.int8_work:
            small = at(packed.bytes, j * screen.stride // 2)
            own = at(packed.byte_terms, 4 * j)
            offset = 0
            encode_int8(words, screen.stride, measures, np.int64(0), small, own, np.int64(1))
            for column in range(d):
                offset += view(small, np.int8)[column]
            own[OFFSET] = 128 * offset
            packed.int8_misses_left[0] = 4 + rows.n // (16 * LANES)
    release(buffer)
    release(y)
    release(measures)


@inline
def _starts(screen: DenseScreen, panel: Floats) -> Longs:
    return view(at(panel, 2 * screen.stride * LANES), np.int64)


@inline
def _measures(screen: DenseScreen, panel: Floats) -> Floats:
    return at(panel, (2 * screen.stride + 4) * LANES)


@inner
def open_panel(rows: Dense, screen: DenseScreen, ids: Ints, buffer: Doubles, panel: Floats, lanes: Floats) -> None:
    """Lay the rows `ids[:LANES]` side by side, and find their terms. `ids` goes on with the next panel's rows."""
    spare = at(panel, screen.stride * LANES)
    starts = _starts(screen, panel)
    for lane in range(LANES):
        starts[lane] = ids[lane] * screen.row_stride
    measures = _measures(screen, panel)
    for lane in range(LANES if screen.mode == INT16_DOT and screen.stored else 0):
        store(measures, 4 * lane, load(screen.measures, 4 * ids[lane], 4))
        prefetch(screen.measures, 4 * ids[LANES + lane])
    missing = ~bits(load(ids, 0, LANES) < screen.stored) & ((1 << LANES) - 1)
    while missing:
        lane = lowest_bit(missing)
        missing &= missing - 1
        i = np.int64(ids[lane])
        words = at(spare, lane * screen.stride)
        starts[lane] = distance(screen.words, words)
        if screen.raw:  # the last rows, beyond which a whole vector cannot be read
            for word in range(rows.d):
                words[word] = screen.words[i * rows.d + word]
        else:
            coming = np.int64(ids[min(lane + 1 + AHEAD_BYTES // rows.row_bytes, 2 * LANES - 1)])
            _encode_row(rows, screen, i, coming, buffer, at(measures, 4 * LANES), words, at(measures, 4 * lane))
    if screen.raw:
        store(lanes, ROW_FACTOR, full(screen.gain, np.float32, LANES))
        for lane in range(LANES if given(rows.scale) else 0):
            lanes[ROW_FACTOR + lane] = screen.gain * rows.scale[ids[lane]]
        factors = load(lanes, ROW_FACTOR, LANES)
        store(lanes, ROW_FACTOR, where(factors <= 2.0**-125, np.nan, factors))
    if not screen.long:
        transpose(screen.words, starts, screen.width, panel)
        further = max(0, AHEAD_BYTES // 8 - LANES * screen.row_stride)  # a panel of short rows is over too soon
        if bits(load(ids, 1, LANES) < load(ids, 0, LANES)):  # but only rows that are in order show what comes later
            further = 0
        for word in range(further, further + screen.width, 16):
            for lane in range(LANES, 2 * LANES):
                prefetch(screen.words, ids[lane] * screen.row_stride + word)
    if screen.mode == INT16_DOT:
        steps, error, base, _ = fields(measures, None, LANES)
        store(lanes, ROW_FACTOR, steps)
        error += screen.row_rounding
    else:
        factors = load(lanes, ROW_FACTOR, LANES)
        error = full(screen.row_rounding, np.float32, LANES)
        base = full(0, np.float32, LANES)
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
            base_error = base * ((rows.d // LANES + 10) * EPSILON) + length * (4 * screen.row_rounding)
        else:
            base_error = length * load(lanes, ROW_ERROR, LANES)
        store(lanes, SLACK, base * MARGIN + base_error + screen.floor)


@inner
def score_slab(
    rows: Dense,
    screen: DenseScreen,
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
    """The panel's sums with the centers `chosen[:count]`, which come after `first` others in a list of k.

    Returns a bit for each place whose center the int8 stage has not ruled out for all rows.
    """
    starts = _starts(screen, panel)
    work = at(panel, screen.int8_work)
    if screen.int8_work and first == 0:
        work[IN_USE] = count == SLAB and packed.int8_misses_left[0] > 0
        if work[IN_USE]:
            open_int8_panel(screen.words, starts, screen.stride, _measures(screen, panel), work)
            for lane in range(LANES):
                starts[LANES + lane] = ids[LANES + lane] * screen.row_stride if screen.stored else starts[lane]
    if screen.int8_work and work[IN_USE]:
        return score_int8_slab(screen.words, starts, screen.stride, packed, chosen, first, count, k, lanes, work, sums)
    most = LONG_GROUP if screen.long else GROUP
    groups = (count + most - 1) // most
    done = 0
    for group in range(groups):
        size = (count - done) // (groups - group)
        some = at(chosen, done)
        out = at(sums, done * LANES)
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
    return ALL_PLACES
