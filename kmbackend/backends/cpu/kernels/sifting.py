"""Leaving out the centers that no row in a box can take, by the test of Kanungo and others' filtering algorithm.

The pivot is the center nearest to the box's middle. How much more another center costs than the pivot is least at the
corner that lies furthest in its direction. If even that excess is well above 0, the center cannot win, and for every
row it costs at least so much more than the winner does. Costs are squared distances, or Manhattan's, in the screen's
frame. A center whose rounding is not bounded as below has NaN coordinates, and is never left out.
"""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.screen import FAR
from kmbackend.backends.cpu.kernels.vectors import MANHATTAN
from kmbackend.backends.cpu.runtime.jit import inline, inner
from kmbackend.backends.cpu.runtime.pointers import at, given
from kmbackend.backends.cpu.runtime.simd import (
    absolute,
    bits,
    full,
    fused,
    load,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    store,
    total,
    where,
)
from kmbackend.backends.cpu.runtime.structs import Floats, Ints
from kmbackend.backends.cpu.runtime.tiles import list_bits

BOX_ROWS = 16
BOX_COLUMNS = 16  # a box is so many least values, and then so many greatest; they are 0 past the rows' columns
WIDTH = 16  # centers measured at once
# The working memory: a box, the pivot, and zeros and then NaNs to blank the lanes past the last center.
HIGH, PIVOT, BLANKS = range(BOX_COLUMNS, 4 * BOX_COLUMNS, BOX_COLUMNS)
SIFT_FLOATS = BLANKS + 2 * WIDTH
# Rounding a center to float32 changes its squared distance D**2 from a row x by about 2**-23 * D * (D + |x|) at most,
# which is under 2**-10 * D**2 + 2**-37 * |x|**2; and D**2 is at most twice the corner's cost plus twice the diagonal's.
COST_ERROR = 2.0**-8
DIAGONAL_ERROR = 2.0**-7  # half of it is left for the screen's floor, by which boxes are widened
PLACE_ERROR = 2.0**-17
UNIT_ERROR = 2.0**-40  # under cosine, a center's squared length must be so near to 1
ROOM = 1 / 16  # of the diagonal's cost; a smaller excess would leave rows too weak a bound for the next pass


@inline
def _add_cost(metric: int, apart: Any, costs: Any) -> Any:
    return costs + absolute(apart) if metric == MANHATTAN else fused(apart, apart, costs)


@inner
def sift(
    metric: int, d: int, boxes: Floats, places: Ints, size: int, table: Any, work: Floats, kept: Ints, copy: Floats
) -> Any:
    """List the centers that could win one of the rows at `places[:size]`, which ascend.

    A `table` is some centers' indices, their number, their columns, and the distance between those. Returns the table
    of the centers that are `kept`, whose columns are there only if `copy` is given, and the least excess of the rest.
    """
    chosen, k, columns, pitch = table
    zero = full(0, np.float32, WIDTH)
    low = zero + np.inf
    high = zero - np.inf
    for box in range(places[0] // BOX_ROWS, places[size - 1] // BOX_ROWS + 1):
        low = minimum(load(boxes, 2 * box * BOX_COLUMNS, BOX_COLUMNS), low)
        high = maximum(load(boxes, (2 * box + 1) * BOX_COLUMNS, BOX_COLUMNS), high)
    store(work, 0, low)
    store(work, HIGH, high)
    store(work, PIVOT, (low + high) * 0.5)
    store(work, BLANKS, zero)
    store(work, BLANKS + WIDTH, zero + np.nan)
    diagonal = total(_add_cost(metric, high - low, zero))
    error = diagonal * DIAGONAL_ERROR + total(_add_cost(metric, maximum(high, 0 - low) * PLACE_ERROR, zero))
    limit = error + diagonal * ROOM

    least = zero + np.inf
    starts = full(0, np.int32, WIDTH)
    for start in range(0, k, WIDTH):
        costs = load(work, BLANKS + WIDTH - min(WIDTH, k - start), WIDTH)
        for column in range(d):
            costs = _add_cost(metric, load(columns, column * pitch + start, WIDTH) - work[PIVOT + column], costs)
        starts = where(costs < least, start, starts)
        least = minimum(costs, least)
    store(kept, 0, starts)
    lane = lowest_bit(bits(least == smallest(least)))
    for column in range(d):
        work[PIVOT + column] = columns[column * pitch + kept[lane] + lane]

    least = zero + FAR
    count = 0
    for start in range(0, k, WIDTH):
        costs = load(work, BLANKS + WIDTH - min(WIDTH, k - start), WIDTH)
        pivot_costs = zero
        for column in range(d):
            values = load(columns, column * pitch + start, WIDTH)
            corner = where(values < work[PIVOT + column], full(work[column], np.float32, WIDTH), work[HIGH + column])
            costs = _add_cost(metric, values - corner, costs)
            pivot_costs = _add_cost(metric, work[PIVOT + column] - corner, pivot_costs)
        excess = costs * (1 - COST_ERROR) - pivot_costs * (1 + COST_ERROR)
        least = where(limit < excess, minimum(excess, least), least)
        count += list_bits(~bits(limit < excess) & ((1 << min(WIDTH, k - start)) - 1), start, at(kept, count))
    for column in range(d if given(copy) and count < k else 0):
        for place in range(count):
            copy[column * count + place] = columns[column * pitch + kept[place]]
    for place in range(count):
        kept[place] = chosen[kept[place]]
    return (kept, count, copy, count) if count < k else table, smallest(least) - error
