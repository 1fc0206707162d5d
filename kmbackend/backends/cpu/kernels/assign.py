"""The assignment step. `assign`, at the end, takes each row through these stages until one of them settles it.

1. `_rows_to_scan`: Hamerly's bounds show that its label stands.
2. `_scan` of only the centers that moved most, and `_renew_bounds`, show the same.
3. `_scan` of all centers, in narrow arithmetic with an error bound, leaves one that is clearly nearest.
4. `recheck` compares the centers that are left in float64.

Rows of few columns may come in an order that keeps near ones together. Stage 3 then covers only the centers that `sift`
leaves for the tile, and of those, for the panel. Many centers are met a block at a time.
"""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.layouts import AnyRows, AnyScreen, open_panel
from kmbackend.backends.cpu.kernels.panel import (
    BEST_LOWER,
    LANE_FLOATS,
    LOSERS,
    LOW,
    NEAR,
    OTHERS,
    SHRINK,
    WINNER,
    bound_sifted,
    recheck,
    screen_block,
)
from kmbackend.backends.cpu.kernels.plan import DOWN, FRESH, IDLE, MOVES, PAIRS, RECHECKS, SCANNED, SLOW, UP, Plan
from kmbackend.backends.cpu.kernels.screen import EXCLUDED, FAR, MARGIN, SLAB, Packed
from kmbackend.backends.cpu.kernels.sifting import SIFT_FLOATS, WIDTH, sift
from kmbackend.backends.cpu.kernels.vectors import COSINE, Stack, zeros
from kmbackend.backends.cpu.runtime.jit import inline, inner, kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, given, nothing, release, view
from kmbackend.backends.cpu.runtime.queue import Queue, claimed, fetch_add
from kmbackend.backends.cpu.runtime.simd import (
    absolute,
    bits,
    fields,
    full,
    gather,
    load,
    look_up,
    lowest_bit,
    minimum,
    prefetch,
    store,
    where,
)
from kmbackend.backends.cpu.runtime.structs import Floats, Ints, Longs, Struct
from kmbackend.backends.cpu.runtime.tiles import LANES, list_bits

BOTH = 2 * LANES  # this panel and the next
SIFT_SHARE = 6  # sifting so many centers takes as long as a panel's meeting one
SIFT_CENTERS = 8  # and starting to, as long as its meeting so many
BLOCK = 8 * SLAB  # centers whose scores are kept at once, and which stay in the cache
BUNDLE = 16  # panels that meet one block before any goes on to the next


class State(Struct):
    """What is kept for each run and row. A run's part is `stride` long: `count`, rounded up to a multiple of 64."""

    ids: Longs
    exclude: Ints
    count: int
    stride: int
    tile: int  # rows in an item; a multiple of 64
    tiles: int
    # For a single pass in which rows meet only some centers: each tile's first and last row plus one, and where its
    # centers start in `members` and how many they are. Such tiles may start anywhere, so `moved` is then of no use.
    listed: Longs
    members: Ints
    boxes: Floats  # around the rows, if centers are sifted
    by_row: Ints  # if given, labels are also written here, at their rows' `ids`
    labels: Ints
    earlier: Ints  # the label before this pass, where `moved` says so
    moved: Longs  # a bit for each row
    lower: Floats
    gap: Floats


@inline
def _row(state: State, place: int) -> Any:
    return state.ids[place] if given(state.ids) else place


@inline
def _store_bounds(
    state: State, base: int, places: Ints, size: int, drifts: Any, near: Any, others: Any, lanes: Floats
) -> None:
    """Keep the bounds of a panel's rows."""
    store(lanes, OTHERS, (others + drifts[DOWN]) * SHRINK)
    store(lanes, NEAR, (others + drifts[DOWN] + drifts[UP]) * SHRINK - near)
    lower = at(state.lower, base)
    gap = at(state.gap, base)
    for lane in range(size):
        lower[places[lane]] = lanes[OTHERS + lane]
        gap[places[lane]] = lanes[NEAR + lane]


@inner
def _rows_to_scan(rows: AnyRows, plan: Plan, state: State, run: int, first: int, stop: int, todo: Ints) -> int:
    """List the rows of a tile whose label the bounds do not prove."""
    count = 0
    base = run * state.stride
    for start in range(first, stop, 64):
        state.moved[(base + start) >> 6] = 0
    if plan.action[run] == FRESH:
        for place in range(first, stop):
            state.gap[base + place] = np.inf
            if rows.metric != COSINE or rows.scale[_row(state, place)] != 0:
                todo[count] = place
                count += 1
        return count
    own = plan.offsets[run]
    in_register = plan.offsets[run + 1] - plan.offsets[run] <= 16
    table = load(plan.min_gap, 1 + own, 16)
    for start in range(first, stop, 16):
        prefetch(state.labels, base + start + 256)
        prefetch(state.gap, base + start + 256)
        labels = load(state.labels, base + start, 16)
        min_gap = look_up(table, labels, own) if in_register else gather(at(plan.min_gap, 1), labels)
        mask = ~bits(min_gap < load(state.gap, base + start, 16)) & ((1 << min(16, stop - start)) - 1)
        count += list_bits(mask, start, at(todo, count))
    return count


@inline
def _select_panel(state: State, todo: Ints, ids: Ints, lanes: Floats) -> None:
    """Make the first rows of `todo` the panel, and those after them the next. They have met no center yet."""
    ints = view(lanes, np.int32)
    store(ids, 0, load(todo, 0, BOTH))
    store(ints, EXCLUDED, full(-1, np.int32, LANES))
    store(ints, WINNER, full(-1, np.int32, LANES))
    store(lanes, LOW, full(FAR, np.float32, LANES))
    store(lanes, OTHERS, full(np.inf, np.float32, LANES))
    if given(state.exclude):
        for lane in range(LANES):
            ints[EXCLUDED + lane] = state.exclude[ids[lane]]
    if given(state.ids):
        for lane in range(BOTH):
            ids[lane] = state.ids[ids[lane]]


@inner
def _renew_bounds(plan: Plan, state: State, base: int, places: Ints, size: int, kept: Ints, lanes: Floats) -> int:
    """After a scan of only the fast centers, renew the bounds that hold. List the other rows, and return how many."""
    ints = view(lanes, np.int32)
    chosen = load(places, 0, LANES)
    labels = gather(at(state.labels, base), chosen)
    lower = gather(at(state.lower, base), chosen)
    gap = gather(at(state.gap, base), chosen)
    won = load(ints, WINNER, LANES) == labels
    store(ints, WINNER, labels)
    drifts = fields(plan.drifts, at(ints, WINNER), LANES)
    drifted = lower - gap + drifts[UP] + (lower + absolute(gap) + drifts[UP]) * (2 * MARGIN)
    near = where(won, load(lanes, NEAR, LANES), drifted)
    others = where(won, load(lanes, OTHERS, LANES), load(lanes, BEST_LOWER, LANES))
    others = minimum((lower - drifts[SLOW]) * SHRINK, others)
    _store_bounds(state, base, places, size, drifts, near, others, lanes)
    failed = ~(bits(near < others) & bits(lower == lower)) & ((1 << size) - 1)
    count = 0
    while failed:
        kept[count] = places[lowest_bit(failed)]
        count += 1
        failed &= failed - 1
    return count


@inline
def _store_labels(plan: Plan, state: State, base: int, places: Ints, size: int, lanes: Floats) -> int:
    """Keep the panel's labels and bounds; return how many labels changed."""
    winners = at(view(lanes, np.int32), WINNER)
    labels = at(state.labels, base)
    moves = 0
    changed = ~bits(gather(labels, load(places, 0, LANES)) == load(winners, 0, LANES)) & ((1 << size) - 1)
    drifts = fields(plan.drifts, winners, LANES)
    _store_bounds(state, base, places, size, drifts, load(lanes, NEAR, LANES), load(lanes, OTHERS, LANES), lanes)
    while changed:
        lane = lowest_bit(changed)
        changed &= changed - 1
        moves += 1
        place = places[lane]
        state.earlier[base + place] = labels[place]
        labels[place] = winners[lane]
        if given(state.by_row):
            state.by_row[base + state.ids[place]] = winners[lane]
        state.moved[(base + place) >> 6] |= 1 << (place & 63)
    return moves


@inner
def _scan(
    rows: AnyRows,
    screen: AnyScreen,
    centers: Stack,
    packed: Packed,
    plan: Plan,
    state: State,
    run: int,
    todo: Ints,
    count: int,
    chosen: Ints,
    k: int,
    final: bool,
    memory: Any,
) -> int:
    """Have the rows `todo[:count]` meet the centers `chosen[:k]`.

    If that is `final`, they get their labels. If not, those whose bounds fail stay in `todo`; returns how many.
    """
    ids, buffer, panels, all_lanes, scores, met, sieve, near_tile, near_panel, columns = memory
    base = run * state.stride
    kept: Any = np.int64(0)
    moves = 0
    rechecks = 0
    store(todo, count, full(todo[count - 1], np.int32, BOTH))
    pairs = 0
    table = (chosen, k, at(packed.columns, plan.offsets[run]), packed.pitch)
    tile_excess = np.inf
    sifting = final and given(state.boxes)
    if sifting and count > LANES:
        table, tile_excess = sift(rows.metric, rows.d, state.boxes, todo, count, table, sieve, near_tile, columns)
        k = table[1]
    spared = k if sifting and k > 2 * SIFT_CENTERS else -1  # sifting goes on for as long as it pays
    end = 0
    while end < count:
        bundle = end
        end = min(bundle + (BUNDLE * LANES if k > BLOCK and spared < 0 else LANES), count)
        own = table
        excess = tile_excess
        if spared >= 0:
            places = at(todo, bundle)
            size = end - bundle
            own, excess = sift(rows.metric, rows.d, state.boxes, places, size, table, sieve, near_panel, nothing(sieve))
            excess = min(excess, tile_excess)
            spared += k - own[1] - k // SIFT_SHARE - SIFT_CENTERS
        among, left, _, _ = own
        pairs += (end - bundle) * left
        for start in range(0, left, BLOCK):
            stop = min(start + BLOCK, left)
            for done in range(bundle, end, LANES):
                size = min(LANES, count - done)
                slot = (done - bundle) // LANES
                lanes = at(all_lanes, slot * LANE_FLOATS)
                work = (at(ids, slot * BOTH), buffer, at(panels, slot * screen.panel), lanes, scores, met)
                if start == 0:
                    _select_panel(state, at(todo, done), work[0], lanes)
                    open_panel(rows, screen, work[0], buffer, work[2], lanes)
                listed = screen_block(rows, screen, packed, run, left, among, start, stop, work)
                unsure = ~bits(load(lanes, NEAR, LANES) < load(lanes, LOSERS, LANES)) & ((1 << size) - 1)
                while final and unsure:
                    rechecks += 4 + recheck(rows, screen, centers, listed, unsure, work)
                    unsure &= unsure - 1
                store(lanes, OTHERS, minimum(load(lanes, OTHERS, LANES), load(lanes, LOSERS, LANES)))
                if stop < left:
                    continue
                if excess < np.inf:
                    bound_sifted(rows, excess, lanes)
                if final:
                    moves += _store_labels(plan, state, base, at(todo, done), size, lanes)
                else:
                    kept += _renew_bounds(plan, state, base, at(todo, done), size, at(todo, kept), lanes)
    if final:
        fetch_add(plan.counters, 8 * run + MOVES, moves)
        fetch_add(plan.counters, 8 * run + SCANNED, count)
        fetch_add(plan.counters, 8 * run + RECHECKS, rechecks)
        fetch_add(plan.counters, 8 * run + PAIRS, pairs)
    return kept


@kernel
def assign(
    queue: Queue, rows: AnyRows, screen: AnyScreen, centers: Stack, packed: Packed, plan: Plan, state: State
) -> None:
    """An item is a tile of rows, which stays in the cache while several runs visit it."""
    slots = BUNDLE if plan.largest > BLOCK else 1
    ids = allocate(slots * BOTH, np.int32)
    buffer = zeros(rows.buffer)
    panels = allocate(slots * screen.panel, np.float32)
    lanes = allocate(slots * LANE_FLOATS, np.float32)
    scores = allocate((min(plan.largest, BLOCK) + 8) * LANES, np.float32)
    met = allocate(BLOCK, np.int32)
    todo = allocate(state.tile + BOTH, np.int32)
    room = plan.largest + WIDTH if given(state.boxes) else 0
    sieve = allocate(SIFT_FLOATS + room * (2 + rows.d), np.float32)
    near = view(at(sieve, SIFT_FLOATS), np.int32)
    memory = (ids, buffer, panels, lanes, scores, met, sieve, near, at(near, room), at(sieve, SIFT_FLOATS + 2 * room))
    for item in claimed(queue.span):
        start = item % state.tiles * state.tile
        some = item // state.tiles * plan.together
        stop = min(start + state.tile, state.count)
        for run in range(some, min(some + plan.together, plan.runs)):
            if plan.action[run] == IDLE:
                continue
            first = plan.offsets[run]
            k = plan.offsets[run + 1] - plan.offsets[run]
            chosen = at(plan.every, first)
            if given(state.listed):
                listed = at(state.listed, 4 * (item % state.tiles))
                start = listed[0]
                stop = listed[1]
                chosen = at(state.members, listed[2])
                k = listed[3]
            count = _rows_to_scan(rows, plan, state, run, start, stop, todo)
            fast: Any = np.int64(plan.fast_count[run])
            while count:
                among = at(plan.fast, first) if fast else chosen
                size = fast if fast else k
                final = fast == 0
                count = _scan(rows, screen, centers, packed, plan, state, run, todo, count, among, size, final, memory)
                fast = 0
    release(ids)
    release(buffer)
    release(panels)
    release(lanes)
    release(scores)
    release(met)
    release(sieve)
    release(todo)
