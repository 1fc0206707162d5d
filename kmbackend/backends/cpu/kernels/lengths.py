"""Float32 distances to all centers, from the float32 screen wherever it has not cancelled."""

import numpy as np

from kmbackend.backends.cpu.kernels.layouts import AnyRows, AnyScreen, open_panel, read_row, row_cost, score_slab
from kmbackend.backends.cpu.kernels.screen import BASE, BIAS, FACTOR, PAD, SIZE, SLAB, SLACK, Packed
from kmbackend.backends.cpu.kernels.vectors import COSINE, EUCLIDEAN, MANHATTAN, Stack, zeros
from kmbackend.backends.cpu.runtime.jit import kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, given, release
from kmbackend.backends.cpu.runtime.queue import Queue, claimed
from kmbackend.backends.cpu.runtime.simd import fused, load, maximum, root, store, where
from kmbackend.backends.cpu.runtime.structs import Floats, Ints, Longs, Struct
from kmbackend.backends.cpu.runtime.tiles import LANES

ROWS = 8 * LANES  # in an item
KEPT = 1 / 8  # a result below this share of its terms has lost too many digits


class Lengths(Struct):
    every: Ints  # 0, 1, 2, ...
    least: float  # a smaller cost is too near the rows' own rounding, or underflow
    out: Floats
    unsound: Longs  # set if a row is not finite


@kernel
def lengths(queue: Queue, rows: AnyRows, screen: AnyScreen, centers: Stack, packed: Packed, task: Lengths) -> None:
    """See `Rows.lengths`."""
    ids = allocate(2 * LANES, np.int32)
    buffer = zeros(rows.buffer)
    panel = allocate(screen.panel, np.float32)
    lanes = allocate(4 * LANES, np.float32)
    sums = allocate(SLAB * LANES, np.float32)
    k = centers.count
    unscale = np.float32(0.5 / screen.gain / screen.gain if rows.metric == COSINE else 1 / screen.gain)
    for item in claimed(queue.span):
        for start in range(item * ROWS, min((item + 1) * ROWS, rows.n), LANES):
            for lane in range(2 * LANES):
                ids[lane] = min(start + lane, rows.n - 1)
            open_panel(rows, screen, ids, buffer, panel, lanes)
            base = load(lanes, BASE, LANES)
            slack = load(lanes, SLACK, LANES)
            read = -1
            for first in range(0, k, SLAB):
                size = min(SLAB, k - first)
                score_slab(
                    rows, screen, ids, panel, packed, np.int64(0), k, first, at(task.every, first), size, lanes, sums
                )
                for j in range(size):
                    terms = at(packed.terms, 4 * (first + j))
                    apart = base + (terms[BIAS] + terms[PAD] * np.float32(0.5))
                    cost = fused(load(sums, j * LANES, LANES), terms[FACTOR], apart)
                    floor = maximum(
                        apart * KEPT + terms[SIZE] * (KEPT if rows.metric == MANHATTAN else 0.0), task.least
                    )
                    length = (root(cost) if rows.metric == EUCLIDEAN else cost) * unscale
                    sound = where(maximum(floor, slack * 64) < cost, length, np.inf)
                    store(sums, j * LANES, sound)
                for lane in range(min(LANES, rows.n - start)):
                    i = start + lane
                    out = at(task.out, i * k + first)
                    for j in range(size):
                        out[j] = sums[j * LANES + lane]
                        if not out[j] < np.inf or (rows.metric == COSINE and rows.scale[i] == 0):
                            if read != i:
                                read_row(rows, i, buffer, i)
                                read = i
                            exact = row_cost(rows, i, buffer, centers, first + j)
                            if not exact < np.inf or (given(rows.scale) and np.isnan(rows.scale[i])):
                                task.unsound[0] = 1
                            out[j] = np.sqrt(exact) if rows.metric == EUCLIDEAN else exact
    release(ids)
    release(buffer)
    release(panel)
    release(lanes)
    release(sums)
