"""Dense float64 costs and unit rows: the definitions that every back end must reproduce."""

from typing import Any, TypeAlias

Array: TypeAlias = Any  # of any array library

SUM_COLUMNS = 128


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
