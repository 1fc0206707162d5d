"""An int8 stage before the int16 one, for long rows that meet many centers. It takes half the arithmetic.

It works in int16's units. A vector q is `step * bytes + residue`, so the sum q.p lies within
`|residue_q| |p| + (|q| + |residue_q|) |residue_p|` of what the bytes give. Pairs that could still be a row's best get
their int16 sum. The others get the top of that range, which is as good for ruling them out, and only loosens bounds.
A center that no row of the panel could take goes no further: all that is kept of it is in `RULED_OUT`.
"""

import numpy as np

from kmbackend.backends.cpu.kernels.screen import (
    EXCLUDED,
    FACTOR,
    PAD,
    ROW_ERROR,
    ROW_FACTOR,
    RULED_OUT,
    SIZE,
    SLAB,
    SLACK,
    Packed,
    low_scores,
)
from kmbackend.backends.cpu.runtime.int8_tiles import four_sums, int8_tile, to_int8
from kmbackend.backends.cpu.runtime.jit import inner
from kmbackend.backends.cpu.runtime.pointers import at, view
from kmbackend.backends.cpu.runtime.queue import fetch_add
from kmbackend.backends.cpu.runtime.simd import bits, full, fused, load, lowest_bit, minimum, prefetch, store, where
from kmbackend.backends.cpu.runtime.structs import Floats, Ints, Longs
from kmbackend.backends.cpu.runtime.tiles import GROUP, LANES, list_bits, transpose

STEP, RESIDUE, LENGTH, OFFSET = range(4)  # a vector's terms; rows have no offset, and keep their threshold there
# The stage's working memory, in floats: the rows' terms, where they start, whether this panel uses the stage, each
# pair's `low`, the pairs to look at again, and the rows as bytes, both transposed and not.
STARTS = 4 * LANES
IN_USE = 6 * LANES
LOWS = 7 * LANES
PAIRS = LOWS + SLAB * LANES
PANEL = PAIRS + (SLAB + 1) * LANES
AHEAD = 3 * GROUP  # centers
EVERY_LANE = (1 << LANES) - 1
WASTEFUL = 1 / 8  # of the pairs; if more are looked at again, int16 alone is quicker


def working_floats(stride: int) -> int:
    """The floats of working memory for rows of so many words."""
    return PANEL + (stride + 16) * LANES


@inner
def encode_int8(
    words: Floats, stride: int, measures: Floats, shift: int, out: Floats, terms: Floats, apart: int
) -> None:
    """Write an int16 vector as bytes, plus `shift`, and its terms, which lie `apart`."""
    peak = measures[3] if measures[3] < 32768 else np.float32(32768)
    multiplier = int(np.float32(127 * 32768) / max(peak + 2, np.float32(128)))
    columns = np.sqrt(np.float32(2 * stride))
    step = np.float32(32768) / np.float32(multiplier)
    squares = to_int8(words, stride, multiplier, shift, out)
    # Residues were cut to 8 bits, and a sum of bytes rounds to float32.
    terms[RESIDUE * apart] = (np.sqrt(np.float32(squares)) + 2 * columns) * step * (1.001 / 256)
    terms[STEP * apart] = step
    terms[LENGTH * apart] = min(np.sqrt(measures[2]) / measures[0] * 1.01 + columns, 46341.0)


@inner
def open_int8_panel(words: Floats, starts: Longs, stride: int, measures: Floats, work: Floats) -> None:
    """Lay the panel's rows side by side as bytes."""
    half = stride // 2
    own = view(at(work, STARTS), np.int64)
    rows = at(work, PANEL + (half + 8) * LANES)
    for lane in range(LANES):
        row = at(words, starts[lane])
        out = at(rows, lane * half)
        own[lane] = lane * half
        encode_int8(row, stride, at(measures, 4 * lane), np.int64(128), out, at(work, lane), np.int64(LANES))
    transpose(rows, own, half, at(work, PANEL))
    store(work, LENGTH * LANES, load(work, LENGTH * LANES, LANES) + load(work, RESIDUE * LANES, LANES))
    store(work, OFFSET * LANES, full(np.inf, np.float32, LANES))


@inner
def score_int8_slab(
    words: Floats,
    starts: Longs,
    stride: int,
    packed: Packed,
    chosen: Ints,
    before: int,
    count: int,
    k: int,
    lanes: Floats,
    work: Floats,
    sums: Floats,
) -> int:
    """As `score_slab`. The first slab prefetches the rows at `starts[LANES:]`."""
    half = stride // 2
    groups = (count + GROUP - 1) // GROUP
    scattered = chosen[count - 1] - chosen[0] >= 2 * count  # too much so for the CPU to fetch ahead by itself
    done = 0
    for group in range(groups):
        size = (count - done) // (groups - group)
        for place in range(done + AHEAD, min(done + AHEAD + size, k - before) if scattered else 0):
            j = chosen[place]
            prefetch(packed.terms, 4 * j)
            prefetch(packed.byte_terms, 4 * j)
            for word in range(0, half, 16):
                prefetch(packed.bytes, j * half + word)
        coming = at(starts, LANES * (before == 0) + 4 * group % LANES)
        int8_tile(at(work, PANEL), half, packed.bytes, at(chosen, done), size, at(sums, done * LANES), words, coming)
        done += size
    steps = load(work, STEP * LANES, LANES)
    residues = load(work, RESIDUE * LANES, LANES)
    lengths = load(work, LENGTH * LANES, LANES)
    threshold = load(work, OFFSET * LANES, LANES)
    factors = load(lanes, ROW_FACTOR, LANES)
    errors = load(lanes, ROW_ERROR, LANES)
    ruled_out = load(lanes, RULED_OUT, LANES)
    open_places = 0
    for place in range(count):
        own = at(packed.byte_terms, 4 * chosen[place])
        error = fused(residues, own[LENGTH], lengths * own[RESIDUE])
        most = fused(load(sums, place * LANES, LANES) - own[OFFSET], steps * own[STEP], error)
        low = low_scores(most, factors, errors, at(packed.terms, 4 * chosen[place]))
        ruled_out = where(threshold < low, minimum(low, ruled_out), ruled_out)
        open_places |= int(bits(threshold < low) != EVERY_LANE) << place
        store(sums, place * LANES, most)
        store(work, LOWS + place * LANES, low)
    exclude = load(view(lanes, np.int32), EXCLUDED, LANES)
    slack = load(lanes, SLACK, LANES) * 2
    left = open_places
    while left:
        place = lowest_bit(left)
        left &= left - 1
        own = at(packed.byte_terms, 4 * chosen[place])
        terms = at(packed.terms, 4 * chosen[place])
        error = fused(residues, own[LENGTH], lengths * own[RESIDUE])
        high = fused(error * factors, -2 * terms[FACTOR], load(work, LOWS + place * LANES, LANES))
        high += fused(errors, 2 * terms[SIZE], slack + terms[PAD])
        threshold = where(exclude == chosen[place], threshold, minimum(high, threshold))
    store(work, OFFSET * LANES, threshold)
    store(lanes, RULED_OUT, ruled_out)
    pairs = view(at(work, PAIRS), np.int32)
    found = 0
    left = open_places
    while left:
        place = lowest_bit(left)
        left &= left - 1
        possible = ~bits(threshold < load(work, LOWS + place * LANES, LANES))
        for first in range(0, LANES, 16):
            found += list_bits(possible >> first & 0xFFFF, place * LANES + first, at(pairs, found))
    if found > WASTEFUL * SLAB * LANES:
        fetch_add(packed.int8_misses_left, 0, -1)
    store(pairs, found, full(pairs[max(found - 1, 0)], np.int32, 4))
    for first in range(0, found, 4):
        four_sums(words, starts, packed.words, chosen, stride, at(pairs, first), sums)
    return open_places
