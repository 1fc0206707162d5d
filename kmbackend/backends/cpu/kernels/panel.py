"""A panel of rows meeting a block of centers: the screen's best two, and the close calls in float64.

Each row carries its winner so far into the next block. `work` is the panel's row ids, a row buffer, the panel itself,
its `lanes`, and for the latest block the `scores` of the centers that it `met`.
"""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.layouts import AnyRows, AnyScreen, read_row, row_cost, score_slab
from kmbackend.backends.cpu.kernels.screen import (
    BASE,
    EXCLUDED,
    FAR,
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
from kmbackend.backends.cpu.kernels.vectors import COSINE, MANHATTAN, Stack
from kmbackend.backends.cpu.runtime.jit import inline, inner
from kmbackend.backends.cpu.runtime.pointers import at, view
from kmbackend.backends.cpu.runtime.simd import (
    bits,
    fields,
    full,
    load,
    lowest_bit,
    maximum,
    minimum,
    root,
    store,
    where,
)
from kmbackend.backends.cpu.runtime.structs import Floats, Ints
from kmbackend.backends.cpu.runtime.tiles import LANES

SHRINK = np.float32(1 - MARGIN)
# What a scan leaves after the panel's terms, lane by lane. Of all blocks so far: the best center, an upper and a lower
# bound on the distance to it, the same as scores, and a lower bound on the distance to the others.
WINNER, NEAR, BEST_LOWER, HIGH, LOW, OTHERS = range(6 * LANES, 12 * LANES, LANES)
# Of the latest block: the winner before it, or -1, and a lower bound on the distance to those that lost in it.
CARRIED, LOSERS, LANE_FLOATS = range(12 * LANES, 15 * LANES, LANES)


@inline
def screen_block(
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
def recheck(rows: AnyRows, screen: AnyScreen, centers: Stack, listed: int, unsure: int, work: Any) -> int:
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
def bound_sifted(rows: AnyRows, excess: float, lanes: Floats) -> None:
    """Lower the panel's bounds on other centers to cover those that cost at least `excess` more than the best."""
    best = load(lanes, BEST_LOWER, LANES)
    sifted = best + excess if rows.metric == MANHATTAN else root(best * best + excess)
    store(lanes, OTHERS, minimum(load(lanes, OTHERS, LANES), sifted * SHRINK))
