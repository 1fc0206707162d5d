"""Moving rows between clusters' sums. Sums are exact, so any way of sharing the moves gives the same bytes."""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.layouts import AnyRows, move_row, read_row
from kmbackend.backends.cpu.kernels.plan import MOVES
from kmbackend.backends.cpu.kernels.update import Sums
from kmbackend.backends.cpu.kernels.vectors import COSINE, move_terms, zeros
from kmbackend.backends.cpu.runtime.jit import inline, inner, kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, given, nothing, release
from kmbackend.backends.cpu.runtime.queue import Queue, claimed, exchange
from kmbackend.backends.cpu.runtime.simd import full, lowest_bit, prefetch, store
from kmbackend.backends.cpu.runtime.structs import Doubles, Ints, Longs, Struct
from kmbackend.backends.cpu.runtime.thread_pool import yield_core

LEAD_BYTES = 2048  # how far fetching runs ahead
COPY_COST = 16  # copies of the sums must be this much smaller than the values that move


class Moves(Struct):
    ids: Longs
    count: int
    width: int  # values in a typical row
    runs: int
    offsets: Longs
    counters: Longs  # (runs, 8), with the number of each run's moves
    stride: int  # between runs
    to: Ints
    out_of: Ints
    moved: Longs  # a bit for each row that moves; None for all


@inline
def _room(moves: Moves) -> int:
    """How many moves are listed at once."""
    return 64 * moves.runs + 1024


@inner
def _boundary(moves: Moves, before: int) -> Any:
    """The cluster before which about so many moves fall."""
    for run in range(moves.runs):
        own = moves.counters[8 * run + MOVES]
        k = moves.offsets[run + 1] - moves.offsets[run]
        if before < own:
            return moves.offsets[run] + (before * k + own // 2) // own
        before -= own
    return moves.offsets[moves.runs]


@inner
def _list_moves(
    moves: Moves, runs: Ints, active: int, low: int, high: int, word: int, stop: int, listed: Ints
) -> tuple[int, int]:
    """List the moves that touch the clusters from `low` to `high`, as (place, to, out of), from row `64 * word` on.

    Those of one row come together. Returns their number and the next word, once `listed` is nearly full.
    """
    count = 0
    room = _room(moves)
    bins = at(listed, 3 * room)
    found = at(listed, 3 * room + 80)
    while word < stop and count + 64 * active <= room:
        new = 0
        for run in range(active):
            base = runs[run] * moves.stride + 64 * word
            mask = moves.moved[base >> 6] if given(moves.moved) else ~(-2 << min(63, moves.count - 64 * word - 1))
            coming = moves.moved[(base >> 6) + 4] if given(moves.moved) and word + 4 < stop else 0
            for line in range(0, 64 if coming else 0, 16):
                place = base + 256 + (line if coming >> line & 0xFFFF else lowest_bit(coming))
                prefetch(moves.to, place)
                prefetch(moves.out_of, place)
            while mask:
                bit = lowest_bit(mask)
                mask &= mask - 1
                to = moves.to[base + bit]
                out_of = moves.out_of[base + bit] if given(moves.out_of) else -1
                slot = at(found, 3 * new) if active > 1 else at(listed, 3 * (count + new))
                slot[0] = 64 * word + bit
                slot[1] = to
                slot[2] = out_of
                new += (low <= to < high) | (low <= out_of < high)
        if active > 1 and new:
            store(bins, 0, full(0, np.int32, 80))
            for move in range(new):
                bins[(found[3 * move] & 63) + 1] += 1
            for bit in range(64):
                bins[bit + 1] += bins[bit]
            for move in range(new):
                bit = found[3 * move] & 63
                slot = at(listed, 3 * (count + bins[bit]))
                slot[0] = found[3 * move]
                slot[1] = found[3 * move + 1]
                slot[2] = found[3 * move + 2]
                bins[bit] += 1
        count += new
        word += 1
    return count, word


@inline
def _row(moves: Moves, place: int) -> Any:
    return moves.ids[place] if given(moves.ids) else np.int64(place)


@inline
def _part(memory: Doubles, size: int, low: int, high: int, j: int) -> Doubles:
    """Cluster j's part of the weights or sums; absent if it is another item's."""
    return at(memory, j * size) if low <= j < high else nothing(memory)


@inner
def _merge(totals: Sums, size: int, sums: Doubles, weights: Doubles, first: int) -> None:
    """Add an item's copies to the totals, and free them."""
    for step in range(totals.clusters):
        j = (first + step) % totals.clusters
        while exchange(totals.locks, j, 1):
            yield_core()
        for place in range(j * size, (j + 1) * size):
            totals.sums[place] += sums[place]
        for place in range(j * totals.limbs, (j + 1) * totals.limbs):
            totals.cluster_weights[place] += weights[place]
        exchange(totals.locks, j, 0)
    release(sums)
    release(weights)


@kernel
def accumulate(queue: Queue, rows: AnyRows, moves: Moves, totals: Sums) -> None:
    """An item is an equal share: of the clusters, or where many rows move, of the rows, with its own copy of the sums.

    Moves are listed first, so that a row is read once for all runs, and the next one is fetched meanwhile.
    """
    buffer = zeros(rows.buffer)
    listed = allocate(6 * _room(moves) + 80, np.int32)
    runs = allocate(moves.runs, np.int32)
    shares = queue.span[1]
    limbs = totals.limbs
    words = (moves.count + 63) // 64
    all_moves = 0
    busy = 0
    for run in range(moves.runs):
        all_moves += moves.counters[8 * run + MOVES]
        busy += moves.counters[8 * run + MOVES] > 0
    size = limbs * rows.d if given(totals.sums) else 0
    by_rows = shares > 1 and busy < 2 * shares and COPY_COST * shares * totals.clusters * size < all_moves * moves.width
    for item in claimed(queue.span):
        if by_rows:
            sums = zeros(totals.clusters * size)
            weights = zeros(totals.clusters * limbs)
            low = np.int64(0)
            high = totals.clusters
            word = words * item // shares
            stop = words * (item + 1) // shares
        else:
            sums = totals.sums
            weights = totals.cluster_weights
            word = np.int64(0)
            stop = words
            low = _boundary(moves, all_moves * item // shares)
            high = _boundary(moves, all_moves * (item + 1) // shares)
        active = np.int64(0)
        for run in range(moves.runs):
            runs[active] = run
            overlaps = max(low, moves.offsets[run]) < min(high, moves.offsets[run + 1])
            active += overlaps and moves.counters[8 * run + MOVES] > 0
        while word < stop:
            count, word = _list_moves(moves, runs, active, low, high, word, stop, listed)
            read = -1
            fetched = 0
            lead = 1 + LEAD_BYTES // (4 * moves.width)
            for move in range(count):
                place = listed[3 * move]
                to = np.int64(listed[3 * move + 1])
                out_of = np.int64(listed[3 * move + 2])
                i = _row(moves, place)
                if rows.metric == COSINE and rows.scale[i] == 0:
                    continue
                weight = rows.weights[i] if given(rows.weights) else 1.0
                gains = _part(weights, limbs, low, high, to)
                loses = _part(weights, limbs, low, high, out_of)
                move_terms(full(weight, np.float64, 1), totals.weight_constants, limbs, 1, gains, loses, 0)
                if size:
                    if place != read:
                        read = place
                        lead += 1
                        while lead > 0 and fetched + 1 < count:
                            fetched += 1
                            lead -= listed[3 * fetched] != listed[3 * fetched - 3]
                        read_row(rows, i, buffer, _row(moves, listed[3 * fetched]))
                    gains = _part(sums, size, low, high, to)
                    loses = _part(sums, size, low, high, out_of)
                    move_row(rows, i, buffer, weight, totals.constants, limbs, gains, loses)
                for j in (to, out_of):
                    if j >= 0 and not totals.dirty[j]:
                        totals.dirty[j] = 1
        if by_rows:
            _merge(totals, size, sums, weights, totals.clusters * item // shares)
    release(buffer)
    release(listed)
    release(runs)
