"""From exact sums to centers: the definitions that every back end must reproduce."""

from typing import Any

from kmbackend.numerics.costs import Array, unit_rows

# A center's drift rounds up by this factor, so that it covers its own rounding and any move changes it.
ROUND_UP = 1.0 + 2.0**-40


def limb_sum(limbs: Array) -> Array:
    """The sum over the limb axis, coarsest first."""
    total = limbs[:, 0, ...]
    for limb in range(1, limbs.shape[1]):
        total = total + limbs[:, limb, ...]
    return total


def mean_centers(xp: Any, metric: str, sums: Array, weights: Array, old: Array) -> Array:
    """The centers that limbs of sums and weights stand for. A cluster with no weight or direction keeps its old one."""
    if metric == "cosine":
        new = unit_rows(xp, limb_sum(sums))
        return xp.where(xp.any(new != 0, axis=1, keepdims=True), new, old)
    weight = limb_sum(weights)[:, None]
    # Dividing limb by limb makes the mean of identical rows exactly that row.
    filled = weight > 0
    if xp.count_nonzero(filled) == filled.shape[0]:
        return limb_sum(sums / weight[:, :, None])
    return xp.where(filled, limb_sum(sums / xp.where(filled, weight, 1.0)[:, :, None]), old)
