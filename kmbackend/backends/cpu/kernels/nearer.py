"""The pairs of a dense row and a candidate center that cost less than the row's ceiling."""

import numpy as np

from kmbackend.backends.cpu.kernels.dense import Dense
from kmbackend.backends.cpu.kernels.dense_screen import DenseScreen
from kmbackend.backends.cpu.kernels.layouts import open_panel, read_row, row_cost, score_slab
from kmbackend.backends.cpu.kernels.screen import BASE, MARGIN, ROW_ERROR, ROW_FACTOR, SLAB, SLACK, Packed, low_scores
from kmbackend.backends.cpu.kernels.vectors import COSINE, MANHATTAN, Stack, zeros
from kmbackend.backends.cpu.runtime.jit import kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, release
from kmbackend.backends.cpu.runtime.queue import Queue, claimed, fetch_add
from kmbackend.backends.cpu.runtime.simd import bits, load, lowest_bit
from kmbackend.backends.cpu.runtime.structs import Doubles, Ints, Longs, Struct
from kmbackend.backends.cpu.runtime.tiles import LANES

ROWS = 16 * LANES  # in an item


class Pairs(Struct):
    """See `Rows.nearer`. They come in any order; those past `room` are only counted."""

    every: Ints  # 0, 1, 2, ...
    ceilings: Doubles
    room: int
    count: Longs
    places: Longs
    costs: Doubles


@kernel
def nearer(queue: Queue, rows: Dense, screen: DenseScreen, centers: Stack, packed: Packed, task: Pairs) -> None:
    ids = allocate(2 * LANES, np.int32)
    panel = allocate(screen.panel, np.float32)
    lanes = allocate(5 * LANES, np.float32)
    sums = allocate(SLAB * LANES, np.float32)
    limits = at(lanes, 4 * LANES)
    buffers = zeros(LANES * rows.buffer)
    places = allocate(SLAB * LANES, np.int64)
    costs = allocate(SLAB * LANES, np.float64)
    k = centers.count
    unit = screen.gain * (1 + 4 * MARGIN)
    unit *= 1.0 if rows.metric == MANHATTAN else screen.gain * (2 if rows.metric == COSINE else 1)
    for item in claimed(queue.span):
        for start in range(item * ROWS, min((item + 1) * ROWS, rows.n), LANES):
            for lane in range(2 * LANES):
                ids[lane] = min(start + lane, rows.n - 1)
            for lane in range(LANES):
                limits[lane] = task.ceilings[ids[lane]] * unit
            open_panel(rows, screen, ids, buffers, panel, lanes)
            factors = load(lanes, ROW_FACTOR, LANES)
            errors = load(lanes, ROW_ERROR, LANES)
            present = (1 << min(LANES, rows.n - start)) - 1
            read = 0
            for first in range(0, k, SLAB):
                size = min(SLAB, k - first)
                found = 0
                score_slab(
                    rows, screen, ids, panel, packed, np.int64(0), k, first, at(task.every, first), size, lanes, sums
                )
                for j in range(first, first + size):
                    least = low_scores(load(sums, (j - first) * LANES, LANES), factors, errors, at(packed.terms, 4 * j))
                    least = least + load(lanes, BASE, LANES) - load(lanes, SLACK, LANES)
                    possible = present & ~(bits(load(limits, 0, LANES) <= least) & bits(least < np.inf))
                    while possible:
                        lane = lowest_bit(possible)
                        possible &= possible - 1
                        i = start + lane
                        buffer = at(buffers, lane * rows.buffer)
                        if not read >> lane & 1:
                            read_row(rows, i, buffer, i)
                            read |= 1 << lane
                        places[found] = j * rows.n + i
                        costs[found] = row_cost(rows, i, buffer, centers, j)
                        found += costs[found] < task.ceilings[i]
                slot = fetch_add(task.count, 0, found) if found else 0
                for pair in range(min(found, task.room - slot)):
                    task.places[slot + pair] = places[pair]
                    task.costs[slot + pair] = costs[pair]
    release(ids)
    release(panel)
    release(lanes)
    release(sums)
    release(buffers)
    release(places)
    release(costs)
