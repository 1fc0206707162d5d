"""Dense float64 costs and medians: the definitions that every back end must reproduce."""

from collections.abc import Iterator
from typing import Any, TypeAlias

Array: TypeAlias = Any  # of any array library

SUM_COLUMNS = 128
EVEN_SPLIT = 2.0**-33  # a weight this close to half counts as half, so that the order of adding cannot matter


def spans(count: int, width: int, tile: int) -> Iterator[slice]:
    """Slices of `count` items of `width` elements each, about `tile` elements at a time. Never none."""
    step = max(1, tile // max(width, 1))
    return (slice(first, min(first + step, count)) for first in range(0, max(count, 1), step))


def row_sums(xp: Any, terms: Array) -> Array:
    """Sums over the last axis, in the order that the protocol fixes."""
    *outer, count = terms.shape
    whole = (count - 1) // SUM_COLUMNS * SUM_COLUMNS
    if whole <= 0:
        return xp.sum(terms, axis=-1)
    parts = xp.sum(xp.reshape(terms[..., :whole], (*outer, whole // SUM_COLUMNS, SUM_COLUMNS)), axis=-1)
    return xp.cumulative_sum(parts, axis=-1)[..., -1] + xp.sum(terms[..., whole:], axis=-1)


def dense_costs(xp: Any, metric: str, rows: Array, centers: Array) -> Array:
    """Costs between arrays that broadcast, along their last axis."""
    if metric == "cosine":
        return at_least_zero(xp, 1.0 - row_sums(xp, rows * centers))
    terms = rows - centers
    if metric == "manhattan":
        return row_sums(xp, xp.abs(terms))
    terms *= terms
    return row_sums(xp, terms)


def at_least_zero(xp: Any, values: Array) -> Array:
    return xp.where(values < 0, 0.0, values)


def inverse_lengths(xp: Any, squares: Array) -> Array:
    """1 / sqrt(squares), with 0 for 0, and NaN where a square overflowed, so that the scan refuses the row."""
    inverse = 1.0 / xp.sqrt(xp.where(squares == 0, xp.inf, squares))
    return xp.where(xp.isinf(squares), xp.nan, inverse)


def unit_rows(xp: Any, rows: Array) -> Array:
    return rows * inverse_lengths(xp, row_sums(xp, rows * rows))[..., None]


def column_medians(xp: Any, values: Array, weights: Array | None) -> Array:
    """The median of each column; with weights, as if rows were repeated. A zero is never negative."""
    if weights is None:
        ordered = xp.sort(values, axis=0, stable=False)
        count = values.shape[0]
        return (ordered[(count - 1) // 2, :] + ordered[count // 2, :]) / 2 + 0.0
    order = xp.argsort(values, axis=0, stable=True)
    ordered = xp.take_along_axis(values, order, axis=0)
    below = xp.cumulative_sum(xp.reshape(xp.take(weights, xp.reshape(order, (-1,))), order.shape), axis=0)
    half = below[-1, :] / 2
    low, high = (
        xp.take_along_axis(ordered, xp.count_nonzero(short, axis=0)[None, :], axis=0)[0, :]
        for short in (below < half * (1 - EVEN_SPLIT), below <= half * (1 + EVEN_SPLIT))
    )
    return (low + high) / 2 + 0.0
