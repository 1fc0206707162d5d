"""The update step: moving rows between sums, and turning sums into centres."""

import numpy as np

from kmbackend.backends.cpu.kernels.jit import inline, inner, kernel
from kmbackend.backends.cpu.kernels.layouts import AnyRows, add_row, fetch_row, read_row
from kmbackend.backends.cpu.kernels.queue import Queue, claimed
from kmbackend.backends.cpu.kernels.screen import Chosen
from kmbackend.backends.cpu.kernels.simd import lowest_bit
from kmbackend.backends.cpu.kernels.structs import Bytes, Doubles, Ints, Longs, Struct, allocate, at, given, release
from kmbackend.backends.cpu.kernels.vectors import COSINE, EUCLIDEAN, MANHATTAN, combine, inverse_length, zeros
from kmbackend.backends.reference.tracker import ROUND_UP


class Sums(Struct):
    """One or more copies of a `Totals`."""

    sums: Doubles  # None where only masses are kept
    mass: Doubles
    dirty: Bytes  # set for each cluster that changes
    clusters: int
    limbs: int
    grid: Doubles
    weight_grid: Doubles


class Moves(Struct):
    ids: Longs
    count: int
    stride: int  # between runs
    runs: Ints
    to: Ints
    out_of: Ints
    moved: Longs  # a bit for each row that moves; None for all
    # For each item: which copy of the sums, then the ranges of rows (in 64s), of `runs`, and of clusters that it owns.
    items: Longs
    buffers: int  # rows that are kept read at once: 1, or 64 when runs can share them


@inline
def _add(rows: AnyRows, i: int, buffer: Doubles, weight: float, totals: Sums, copy: int, j: int) -> None:
    slot, left = (copy * totals.clusters + j) * totals.limbs, weight
    for limb in range(totals.limbs):
        piece = (left + totals.weight_grid[limb]) - totals.weight_grid[limb]
        totals.mass[slot + limb] += piece
        left -= piece
    if not totals.dirty[j]:
        totals.dirty[j] = 1
    if given(totals.sums):
        add_row(rows, i, buffer, weight, totals.grid, totals.limbs, at(totals.sums, slot * rows.d))


@kernel
def accumulate(queue: Queue, rows: AnyRows, moves: Moves, totals: Sums) -> None:
    buffers = zeros(moves.buffers * rows.buffer)
    for item in claimed(queue.span):
        task = at(moves.items, 7 * item)
        copy, low, high = task[0], task[5], task[6]
        for word in range(task[1], task[2]):
            read = 0
            for listed in range(task[3], task[4]):
                base = moves.runs[listed] * moves.stride + 64 * word
                mask = moves.moved[base >> 6] if given(moves.moved) else ~(-2 << min(63, moves.count - 64 * word - 1))
                while mask:
                    bit = lowest_bit(mask)
                    mask &= mask - 1
                    to = np.int64(moves.to[base + bit])
                    out_of = np.int64(moves.out_of[base + bit]) if given(moves.out_of) else -1
                    if not (low <= to < high or low <= out_of < high):
                        continue
                    i = moves.ids[64 * word + bit] if given(moves.ids) else 64 * word + bit
                    if rows.metric == COSINE and rows.scale[i] == 0:
                        continue
                    buffer = at(buffers, bit * rows.buffer if moves.buffers > 1 else 0)
                    if given(totals.sums) and not (moves.buffers > 1 and read >> bit & 1):
                        if mask and not given(moves.ids):
                            fetch_row(rows, 64 * word + lowest_bit(mask))
                        read_row(rows, i, buffer)
                        read |= 1 << bit
                    weight = rows.weights[i] if given(rows.weights) else 1.0
                    for j, signed in ((to, weight), (out_of, -weight)):
                        if low <= j < high:
                            _add(rows, i, buffer, signed, totals, copy, j)
    release(buffers)


class Targets(Struct):
    """The centres to move, and where their squared shifts go."""

    values: Doubles
    travel: Doubles
    shifts: Doubles
    d: int
    metric: int


@inner
def move_centre(centres: Targets, j: int, new: Doubles) -> None:
    """As the reference's `place`, for one centre."""
    old, d = at(centres.values, j * centres.d), centres.d
    centres.shifts[j] = combine(np.int64(EUCLIDEAN), new, old, d)
    length = combine(centres.metric, new, old, d) if centres.metric == MANHATTAN else np.sqrt(centres.shifts[j])
    if length > 0:
        centres.travel[j] = (centres.travel[j] + length) * ROUND_UP
    for column in range(d):
        old[column] = new[column]


@kernel
def means(queue: Queue, totals: Sums, centres: Targets, clusters: Chosen) -> None:
    """As the reference's `mean_centres`."""
    d, limbs = centres.d, totals.limbs
    new = allocate(d, np.float64)
    for item in claimed(queue.span):
        j = np.int64(clusters.items[item])
        sums, weight = at(totals.sums, j * limbs * d), 0.0
        for limb in range(limbs):
            weight += totals.mass[j * limbs + limb]
        if centres.metric == COSINE:
            direction = sums
            for limb in range(1, limbs):
                for column in range(d):
                    new[column] = direction[column] + sums[limb * d + column]
                direction = new
            scale = inverse_length(combine(centres.metric, direction, direction, d))
            if scale == 0:
                continue
            for column in range(d):
                new[column] = direction[column] * scale
        elif weight > 0:
            for column in range(d):
                new[column] = sums[column] / weight
            for limb in range(1, limbs):
                for column in range(d):
                    new[column] += sums[limb * d + column] / weight
        else:
            continue
        move_centre(centres, j, new)
    release(new)
