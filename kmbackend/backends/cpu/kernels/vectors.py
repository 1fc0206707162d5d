"""Float64 arithmetic on plain vectors, in the order that the protocol fixes."""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.runtime.jit import inline, inner
from kmbackend.backends.cpu.runtime.pointers import allocate, at, given
from kmbackend.backends.cpu.runtime.simd import absolute, full, load, store, total
from kmbackend.backends.cpu.runtime.structs import Doubles, Longs, Struct
from kmbackend.numerics.costs import SUM_COLUMNS
from kmbackend.numerics.metrics import COSTS

EUCLIDEAN = COSTS.index("euclidean")
MANHATTAN = COSTS.index("manhattan")
COSINE = COSTS.index("cosine")
FACTS = 8  # places before the column sums in the record of a survey


class Stack(Struct):
    """Centers, as exact costs need them."""

    values: Doubles
    count: int
    origin: Doubles  # each one's cost from the origin, for sparse rows
    filled: Longs  # and its number of non-zeros


@inline
def terms(metric: int, x: Any, c: Any) -> Any:
    """What a column adds to a cost, or for cosine to the dot product, in each lane."""
    if metric == COSINE:
        return x * c
    step = x - c
    return step * step if metric == EUCLIDEAN else absolute(step)


@inline
def combine(metric: int, x: Doubles, c: Doubles, d: int) -> Any:
    """The sum of `terms` over two vectors."""
    return _long_sum(metric, x, c, d) if d >= 8 else _tail_sum(metric, x, c, np.int64(0), d, np.float64(0))


@inline
def _tail_sum(metric: int, x: Doubles, c: Doubles, first: int, stop: int, part: float) -> Any:
    while first < stop:
        part += total(terms(metric, load(x, first, 1), load(c, first, 1)))
        first += 1
    return part


@inner
def _long_sum(metric: int, x: Doubles, c: Doubles, d: int) -> Any:
    result = 0.0
    first: Any = np.int64(0)
    while first < d:
        stop = min(first + SUM_COLUMNS, d)
        partial = full(0, np.float64, 8)
        while first + 8 <= stop:
            partial += terms(metric, load(x, first, 8), load(c, first, 8))
            first += 8
        result += _tail_sum(metric, x, c, first, stop, total(partial))
        first = stop
    return result


@inline
def combine_two(metric: int, x: Doubles, a: Doubles, b: Doubles, d: int) -> tuple[float, float]:
    """`combine` with `a` and with `b`. Each sum waits on its own additions, so two take the time of one."""
    with_a = 0.0
    with_b = 0.0
    first: Any = np.int64(0)
    while first < d:
        stop = min(first + SUM_COLUMNS, d)
        partial_a = full(0, np.float64, 8)
        partial_b = full(0, np.float64, 8)
        while first + 8 <= stop:
            partial_a += terms(metric, load(x, first, 8), load(a, first, 8))
            partial_b += terms(metric, load(x, first, 8), load(b, first, 8))
            first += 8
        with_a += _tail_sum(metric, x, a, first, stop, total(partial_a))
        with_b += _tail_sum(metric, x, b, first, stop, total(partial_b))
        first = stop
    return with_a, with_b


@inline
def move_terms(
    values: Any, rounders: Doubles, limbs: int, stride: int, to: Doubles, out_of: Doubles, place: int
) -> None:
    """Split values into limbs, and move them between two sums, either of which may be absent.

    Adding and subtracting `rounders[limb]` leaves that limb's digits.
    """
    limb = 0
    while True:
        part = (values + rounders[limb]) - rounders[limb]
        if given(to):
            store(to, place, load(to, place, values) + part)
        if given(out_of):
            store(out_of, place, load(out_of, place, values) - part)
        limb += 1
        if limb == limbs:
            return
        values -= part
        place += stride


@inner
def measure_center(metric: int, centers: Stack, j: int, origin: Doubles, d: int) -> None:
    """Fill in `centers.origin` (for cosine, the squared length) and `centers.filled`. `origin` is all zeros."""
    center = at(centers.values, j * d)
    filled = 0
    centers.origin[j] = combine(metric, center, center if metric == COSINE else origin, d)
    if metric != COSINE:
        for column in range(d):
            filled += center[column] != 0
    centers.filled[j] = filled


@inline
def finish(metric: int, combined: float) -> float:
    return max(1.0 - combined, 0.0) if metric == COSINE else combined


@inline
def inverse_length(square: float) -> Any:
    """As `numerics.costs.inverse_lengths`."""
    if square == 0:
        return 0.0
    return 1.0 / np.sqrt(square) if square < np.inf else np.nan


@inner
def zeros(count: int) -> Doubles:
    """Working memory, zeroed up to a whole vector."""
    memory = allocate(count, np.float64)
    for i in range(0, count, 8):
        store(memory, i, full(0, np.float64, 8))
    return memory
