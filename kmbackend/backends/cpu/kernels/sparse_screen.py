"""The screen of CSR rows: encoding them, and scoring a panel against centers stored term by term."""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.screen import (
    ALL_PLACES,
    BASE,
    EPSILON,
    MARGIN,
    ROW_ERROR,
    ROW_FACTOR,
    SLAB,
    SLACK,
    Packed,
    set_terms,
)
from kmbackend.backends.cpu.kernels.sparse import Sparse, row_scale, stored_value
from kmbackend.backends.cpu.kernels.vectors import COSINE, MANHATTAN, Stack
from kmbackend.backends.cpu.runtime.jit import inline, inner, kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, release, view
from kmbackend.backends.cpu.runtime.queue import Queue, claimed
from kmbackend.backends.cpu.runtime.simd import absolute, full, fused, load, narrow, store
from kmbackend.backends.cpu.runtime.structs import Doubles, Floats, Ints, Longs, Struct
from kmbackend.backends.cpu.runtime.tiles import LANES, transpose, transpose_eight

ENCODE_ROWS = 256
PACK_TERMS = 2048


class SparseScreen(Struct):
    values: Floats  # times the row's scale and the gain
    measures: Floats  # each row's squared length, or L1 length for Manhattan
    gain: float
    floor: float
    panel: int  # floats of working memory that `score_slab` needs


@kernel
def encode_rows(queue: Queue, rows: Sparse, screen: SparseScreen) -> None:
    for item in claimed(queue.span):
        for i in range(item * ENCODE_ROWS, min((item + 1) * ENCODE_ROWS, rows.n)):
            factor = row_scale(rows, i) * screen.gain
            measure = 0.0
            for place in range(rows.starts[i], rows.starts[i + 1]):
                y = stored_value(rows, place) * factor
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
