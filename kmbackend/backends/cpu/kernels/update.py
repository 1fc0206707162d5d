"""The update step: moving rows between sums, and turning sums into centres."""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.jit import inline, inner, kernel
from kmbackend.backends.cpu.kernels.layouts import AnyRows, fetch_row, move_row, read_row
from kmbackend.backends.cpu.kernels.queue import Queue, claimed
from kmbackend.backends.cpu.kernels.screen import Chosen
from kmbackend.backends.cpu.kernels.simd import absolute, full, load, lowest_bit, store, total
from kmbackend.backends.cpu.kernels.structs import (
    Bytes,
    Doubles,
    Ints,
    Longs,
    Struct,
    allocate,
    at,
    given,
    nothing,
    release,
)
from kmbackend.backends.cpu.kernels.vectors import (
    COSINE,
    MANHATTAN,
    combine,
    inverse_length,
    move_terms,
    zeros,
)
from kmbackend.backends.reference.tracker import ROUND_UP

LEAD_BYTES = 512  # how far fetching runs ahead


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
    room: int  # moves that are listed at once: at least 64 for each run


@inline
def _part(memory: Doubles, size: int, totals: Sums, task: Longs, j: int) -> Doubles:
    """Cluster j's part of the item's copy of the masses or sums; absent if the item does not own the cluster."""
    owned = task[5] <= j < task[6]
    return at(memory, (task[0] * totals.clusters + j) * totals.limbs * size) if owned else nothing(memory)


@inner
def _list_moves(moves: Moves, task: Longs, word: int, listed: Ints) -> tuple[int, int]:
    """Append the item's moves, as (place, to, out of), from row `64 * word` on until `listed` is nearly full.

    Those of one row come together. Returns their number and the next word.
    """
    count, low, high = 0, task[5], task[6]
    tally, found = at(listed, 3 * moves.room), at(listed, 3 * moves.room + 80)
    while word < task[2] and count + 64 * (task[4] - task[3]) <= moves.room:
        store(tally, 0, full(0, np.int32, 80))
        new = 0
        for run in range(task[3], task[4]):
            base = moves.runs[run] * moves.stride + 64 * word
            mask = moves.moved[base >> 6] if given(moves.moved) else ~(-2 << min(63, moves.count - 64 * word - 1))
            while mask:
                bit, mask = lowest_bit(mask), mask & (mask - 1)
                to, out_of = moves.to[base + bit], moves.out_of[base + bit] if given(moves.out_of) else -1
                found[3 * new], found[3 * new + 1], found[3 * new + 2] = bit, to, out_of
                owned = (low <= to < high) | (low <= out_of < high)
                tally[bit + 1] += owned
                new += owned
        for bit in range(64 if new else 0):
            tally[bit + 1] += tally[bit]
        for move in range(new):
            bit = found[3 * move]
            slot = at(listed, 3 * (count + tally[bit]))
            slot[0], slot[1], slot[2] = 64 * word + bit, found[3 * move + 1], found[3 * move + 2]
            tally[bit] += 1
        count, word = count + new, word + 1
    return count, word


@inline
def _row(moves: Moves, place: int) -> Any:
    return moves.ids[place] if given(moves.ids) else np.int64(place)


@kernel
def accumulate(queue: Queue, rows: AnyRows, moves: Moves, totals: Sums) -> None:
    """Moves are listed first, so that a row is read once for all runs, and the next one is fetched meanwhile."""
    buffer, listed, limbs = zeros(rows.buffer), allocate(6 * moves.room + 80, np.int32), totals.limbs
    for item in claimed(queue.span):
        task = at(moves.items, 7 * item)
        word = task[1]
        while word < task[2]:
            count, word = _list_moves(moves, task, word, listed)
            read, fetched, lead = -1, 0, 1 + LEAD_BYTES // (4 * rows.d)
            for move in range(count):
                place, to, out_of = listed[3 * move], np.int64(listed[3 * move + 1]), np.int64(listed[3 * move + 2])
                i = _row(moves, place)
                if rows.metric == COSINE and rows.scale[i] == 0:
                    continue
                weight = rows.weights[i] if given(rows.weights) else 1.0
                gains, loses = _part(totals.mass, 1, totals, task, to), _part(totals.mass, 1, totals, task, out_of)
                move_terms(full(weight, np.float64, 1), totals.weight_grid, limbs, 1, gains, loses, 0)
                if given(totals.sums):
                    if place != read:
                        read_row(rows, i, buffer)
                        read, lead = place, lead + 1
                        while lead > 0 and fetched + 1 < count:
                            fetched += 1
                            if listed[3 * fetched] != listed[3 * fetched - 3]:
                                fetch_row(rows, _row(moves, listed[3 * fetched]))
                                lead -= 1
                    gains = _part(totals.sums, rows.d, totals, task, to)
                    loses = _part(totals.sums, rows.d, totals, task, out_of)
                    move_row(rows, i, buffer, weight, totals.grid, limbs, gains, loses)
                for j in (to, out_of):
                    if j >= 0 and not totals.dirty[j]:
                        totals.dirty[j] = 1
    release(buffer)
    release(listed)


class Targets(Struct):
    """The centres to move, and where their squared shifts go."""

    values: Doubles
    travel: Doubles
    shifts: Doubles
    d: int
    metric: int


@inline
def _advance(metric: int, sums: Doubles, limbs: int, d: int, by: float, old: Doubles, column: int, like: Any) -> Any:
    """Write some columns of a centre, and return how they changed. `by` is the weight, or for cosine 1 / the length."""
    if metric == COSINE:
        new = load(sums, column, like) * by
    else:
        new = load(sums, column, like) / by
        for limb in range(1, limbs):
            new += load(sums, limb * d + column, like) / by
    step = new - load(old, column, like)
    store(old, column, new)
    return step


@kernel
def means(queue: Queue, totals: Sums, centres: Targets, clusters: Chosen) -> None:
    """As the reference's `mean_centres` and `place`."""
    d, limbs, metric = centres.d, totals.limbs, centres.metric
    direction, whole = allocate(d, np.float64), d // 8 * 8
    for item in claimed(queue.span):
        j = np.int64(clusters.items[item])
        sums, old, by = at(totals.sums, j * limbs * d), at(centres.values, j * d), 0.0
        if metric == COSINE:
            for limb in range(1, limbs):
                rest = at(totals.sums, (j * limbs + limb) * d)
                for column in range(d):
                    direction[column] = sums[column] + rest[column]
                sums = direction
            by = inverse_length(combine(metric, sums, sums, d))
        else:
            for limb in range(limbs):
                by += totals.mass[j * limbs + limb]
        if by <= 0:
            continue
        squares = sizes = full(0, np.float64, 8)
        for column in range(0, whole, 8):
            step = _advance(metric, sums, limbs, d, by, old, column, squares)
            squares, sizes = squares + step * step, sizes + absolute(step)
        square, size = total(squares), total(sizes)
        for column in range(whole, d):
            last = total(_advance(metric, sums, limbs, d, by, old, column, full(0, np.float64, 1)))
            square, size = square + last * last, size + abs(last)
        centres.shifts[j], length = square, size if metric == MANHATTAN else np.sqrt(square)
        if length > 0:
            centres.travel[j] = (centres.travel[j] + length) * ROUND_UP
    release(direction)
