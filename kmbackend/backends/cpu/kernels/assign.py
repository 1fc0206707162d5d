"""The assignment step. `assign`, at the end, takes each row through these stages until one of them settles it.

1. `_rows_to_scan`: Hamerly's bounds show that its label stands.
2. `_scan` of only the centers that moved most, and `_renew_bounds`, show the same.
3. `_scan` of all centers, in narrow arithmetic with an error bound, leaves one that is clearly nearest.
4. `_recheck` compares the centers that are left in float64.

Many centers are met a block at a time, and each row carries its winner so far into the next block.
"""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.layouts import AnyRows, AnyScreen, open_panel, read_row, row_cost, score_slab
from kmbackend.backends.cpu.kernels.plan import DOWN, FRESH, IDLE, MOVES, RECHECKS, SCANNED, SLOW, UP, Plan
from kmbackend.backends.cpu.kernels.screen import (
    BASE,
    EXCLUDED,
    MARGIN,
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
from kmbackend.backends.cpu.kernels.vectors import COSINE, MANHATTAN, Stack, zeros
from kmbackend.backends.cpu.runtime.jit import inline, inner, kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, given, release, view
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
    maximum,
    minimum,
    prefetch,
    root,
    store,
    where,
)
from kmbackend.backends.cpu.runtime.structs import Floats, Ints, Longs, Struct
from kmbackend.backends.cpu.runtime.tiles import LANES, list_bits

BOTH = 2 * LANES  # this panel and the next
SHRINK = np.float32(1 - MARGIN)
FAR = 2.0**100  # stands for "no other center"
BLOCK = 8 * SLAB  # centers whose scores are kept at once, and which stay in the cache
BUNDLE = 16  # panels that meet one block before any goes on to the next
# What a scan leaves after the panel's terms, lane by lane. Of all blocks so far: the best center, an upper and a lower
# bound on the distance to it, the same as scores, and a lower bound on the distance to the others.
WINNER, NEAR, BEST_LOWER, HIGH, LOW, OTHERS = range(6 * LANES, 12 * LANES, LANES)
# Of the latest block: the winner before it, or -1, and a lower bound on the distance to those that lost in it.
CARRIED, LOSERS, LANE_FLOATS = range(12 * LANES, 15 * LANES, LANES)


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
    labels: Ints
    earlier: Ints  # the label before this pass, where `moved` says so
    moved: Longs  # a bit for each row
    lower: Floats
    gap: Floats


@inline
def _row(state: State, place: int) -> Any:
    return state.ids[place] if given(state.ids) else place


@inner
def _screen_block(
    rows: AnyRows, screen: AnyScreen, packed: Packed, run: int, k: int, chosen: Ints, start: int, stop: int, work: Any
) -> int:
    """Screen a panel against `chosen[start:stop]`. Return how many `met` lists, with their `low` in `scores`."""
    ids, _, panel, lanes, scores, met = work
    ints = view(lanes, np.int32)
    factors = load(lanes, ROW_FACTOR, LANES)
    errors = load(lanes, ROW_ERROR, LANES)
    exclude = load(ints, EXCLUDED, LANES)
    excluding = bits(exclude < 0) != (1 << LANES) - 1
    best = load(lanes, LOW, LANES)
    second = full(FAR, np.float32, LANES)
    carried = load(ints, WINNER, LANES)
    winner = where(carried < 0, chosen[0], carried)
    store(ints, CARRIED, carried)
    store(lanes, RULED_OUT, second)
    count = 0
    for first in range(start, stop, SLAB):
        size = min(SLAB, stop - first)
        slab = at(scores, count * LANES)
        places = score_slab(rows, screen, ids, panel, packed, run, k, first, at(chosen, first), size, lanes, slab)
        places &= (2 << (size - 1)) - 1
        while places:
            place = lowest_bit(places)
            places &= places - 1
            j = chosen[first + place]
            low = low_scores(load(slab, place * LANES, LANES), factors, errors, at(packed.terms, 4 * j))
            if excluding:
                low = where(exclude == j, FAR, low)
            store(scores, count * LANES, low)
            met[count] = j
            count += 1
            winner = where(low < best, j, winner)
            second = minimum(maximum(low, best), second)
            best = minimum(low, best)
    store(ints, WINNER, winner)
    own = fields(packed.terms, at(ints, WINNER), LANES)
    high = where(winner == carried, load(lanes, HIGH, LANES), best + own[PAD] + errors * own[SIZE] * 2)
    base = load(lanes, BASE, LANES)
    slack = load(lanes, SLACK, LANES)
    store(lanes, HIGH, high)
    store(lanes, LOW, best)
    near = high + base + slack
    losers = maximum(minimum(load(lanes, RULED_OUT, LANES), second) + base - slack, 0)
    best_lower = maximum(best + base - slack, 0)
    if rows.metric != MANHATTAN:
        near = root(near)
        losers = root(losers)
        best_lower = root(best_lower)
    store(lanes, NEAR, near * (1 + MARGIN))
    store(lanes, LOSERS, losers * (1 - MARGIN))
    store(lanes, BEST_LOWER, best_lower * (1 - MARGIN))
    return count


@inline
def _distance(rows: AnyRows, screen: AnyScreen, cost: float, side: int) -> Any:
    """An upper (side 1) or lower (side -1) bound on the screen's distance, from an exact cost."""
    if rows.metric == MANHATTAN:
        return (cost * screen.gain + side * screen.floor) * (1 + side * MARGIN)
    square = cost * screen.gain * screen.gain * (2 if rows.metric == COSINE else 1)
    return np.sqrt(max(square + side * screen.floor, 0.0)) * (1 + side * MARGIN)


@inner
def _recheck(rows: AnyRows, screen: AnyScreen, centers: Stack, listed: int, unsure: int, work: Any) -> int:
    """Decide the first close call in float64, among the centers that the screen left; return their number."""
    ids, buffer, _, lanes, scores, met = work
    lane = lowest_bit(unsure)
    later = unsure & (unsure - 1)
    coming = np.int64(ids[lowest_bit(later) if later else lane])
    ints = view(lanes, np.int32)
    threshold = lanes[HIGH + lane] + lanes[SLACK + lane] * np.float32(2)
    i = np.int64(ids[lane])
    read_row(rows, i, buffer, coming)
    best = np.inf
    second = np.inf
    rest = lanes[RULED_OUT + lane]
    count = 0
    for place in range(-1 if ints[CARRIED + lane] >= 0 else 0, listed):
        j = np.int64(ints[CARRIED + lane] if place < 0 else met[place])
        low = threshold if place < 0 else scores[place * LANES + lane]
        if low > threshold and low < np.inf:
            rest = min(rest, low)
        elif j != ints[EXCLUDED + lane]:
            cost = row_cost(rows, i, buffer, centers, j)
            if cost < best or count == 0:
                ints[WINNER + lane] = j
            second = min(max(cost, best), second)
            best = min(cost, best)
            count += 1
    screened = max(0.0, rest + np.float64(lanes[BASE + lane]) - lanes[SLACK + lane])
    screened = (screened if rows.metric == MANHATTAN else np.sqrt(screened)) * (1 - MARGIN)
    lanes[NEAR + lane] = _distance(rows, screen, best, np.int64(1)) if best < np.inf else np.inf
    lanes[LOSERS + lane] = min(screened, _distance(rows, screen, second, np.int64(-1)))
    return count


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
    ids, buffer, panels, all_lanes, scores, met = memory
    base = run * state.stride
    clusters = plan.offsets[run + 1] - plan.offsets[run]
    together = BUNDLE * LANES if k > BLOCK else LANES
    kept: Any = np.int64(0)
    moves = 0
    rechecks = 0
    store(todo, count, full(todo[count - 1], np.int32, BOTH))
    for bundle in range(0, count, together):
        for start in range(0, k, BLOCK):
            for done in range(bundle, min(bundle + together, count), LANES):
                size = min(LANES, count - done)
                slot = (done - bundle) // LANES
                lanes = at(all_lanes, slot * LANE_FLOATS)
                work = (at(ids, slot * BOTH), buffer, at(panels, slot * screen.panel), lanes, scores, met)
                if start == 0:
                    _select_panel(state, at(todo, done), work[0], lanes)
                    open_panel(rows, screen, work[0], buffer, work[2], lanes)
                listed = _screen_block(rows, screen, packed, run, clusters, chosen, start, min(start + BLOCK, k), work)
                unsure = ~bits(load(lanes, NEAR, LANES) < load(lanes, LOSERS, LANES)) & ((1 << size) - 1)
                while final and unsure:
                    rechecks += 4 + _recheck(rows, screen, centers, listed, unsure, work)
                    unsure &= unsure - 1
                store(lanes, OTHERS, minimum(load(lanes, OTHERS, LANES), load(lanes, LOSERS, LANES)))
                if start + BLOCK < k:
                    continue
                if final:
                    moves += _store_labels(plan, state, base, at(todo, done), size, lanes)
                else:
                    kept += _renew_bounds(plan, state, base, at(todo, done), size, at(todo, kept), lanes)
    if final:
        fetch_add(plan.counters, 8 * run + MOVES, moves)
        fetch_add(plan.counters, 8 * run + SCANNED, count)
        fetch_add(plan.counters, 8 * run + RECHECKS, rechecks)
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
    memory = (ids, buffer, panels, lanes, scores, met)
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
    release(todo)
