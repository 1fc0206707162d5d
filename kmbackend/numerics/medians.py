"""The median of a column: the definition that every back end must reproduce."""

from typing import Any

from kmbackend.numerics.costs import Array

EVEN_SPLIT = 2.0**-33  # a weight this close to half counts as half, so that the order of adding cannot matter
SORT_COPIES = 8  # of its values, that `column_medians` and a card's sort may hold at once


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

    def first_past(short: Array) -> Array:
        return xp.take_along_axis(ordered, xp.count_nonzero(short, axis=0)[None, :], axis=0)[0, :]

    low = first_past(below < half * (1 - EVEN_SPLIT))
    high = first_past(below <= half * (1 + EVEN_SPLIT))
    return (low + high) / 2 + 0.0
