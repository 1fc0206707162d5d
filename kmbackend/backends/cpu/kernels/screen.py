"""What the dense and the sparse screen have in common.

A screen works on y = (row - origin) * gain, and on centers moved alike. For row i and center j it finds a `sum`, and

    low  = bias[j] + sum * row_factor[i] * factor[j] - row_error[i] * size[j]
    high = low + 2 * row_error[i] * size[j] + pad[j]

so that the float64 cost, in those units, lies between `base[i] + low - slack[i]` and `base[i] + high + slack[i]`.
For cosine the cost is doubled, which makes it a squared distance. Whatever overflows ends as an infinity or a NaN,
which no test below passes, so that the row is settled exactly.
"""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.vectors import MANHATTAN
from kmbackend.backends.cpu.runtime.jit import inline, inner
from kmbackend.backends.cpu.runtime.simd import fused
from kmbackend.backends.cpu.runtime.structs import Floats, Ints, Longs, Struct
from kmbackend.backends.cpu.runtime.tiles import LANES

FACTOR, BIAS, SIZE, PAD = range(4)  # a center's terms
ROW_FACTOR, ROW_ERROR, BASE, SLACK = range(0, 4 * LANES, LANES)  # a panel's, lane by lane
# Beside them, for a screen that rules centers out by itself: the one that a row may not take, and their least `low`.
EXCLUDED, RULED_OUT = range(4 * LANES, 6 * LANES, LANES)
ALL_PLACES = -1  # as a mask of a slab
SLAB = 64  # centers scored before their scores are folded into the best two
EPSILON = 2.0**-24  # float32 rounding
MARGIN = 2.0**-20  # covers the few roundings outside the sum itself
FLOOR = 2.0**-80  # covers underflow
FAR = 2.0**100  # stands for "no other center"
MAX_CENTER_SIZE = 2.0**40  # a center this far out is not screened


class Packed(Struct):
    """Centers, as a screen needs them."""

    words: Floats
    starts: Longs  # where each run's table begins, for sparse rows
    terms: Floats  # (centers, 4)
    columns: Floats  # for sifting: the centers by column
    pitch: int  # between those columns
    # For the int8 stage:
    bytes: Floats
    byte_terms: Floats
    int8_misses_left: Longs  # how many more slabs it may be of no help with, before it sits out the pass


class Chosen(Struct):
    """Some centers or runs, by index."""

    items: Ints


@inner
def set_terms(terms: Floats, metric: int, factor: float, bias: float, magnitude: float, size: float) -> None:
    """A center's terms. `magnitude` is what its bias was rounded at."""
    terms[FACTOR] = factor if metric == MANHATTAN else -2 * factor
    terms[BIAS] = bias - MARGIN * magnitude
    terms[SIZE] = size
    terms[PAD] = 2 * MARGIN * magnitude
    if not size < MAX_CENTER_SIZE:
        terms[FACTOR] = 0.0
        terms[BIAS] = -np.inf
        terms[SIZE] = 0.0
        terms[PAD] = np.inf


@inline
def low_scores(sums: Any, factors: Any, errors: Any, terms: Floats) -> Any:
    """`low` for a panel and one center."""
    return fused(sums * factors, terms[FACTOR], fused(errors, -terms[SIZE], terms[BIAS]))
