"""Cluster sums as the kernels take them."""

from dataclasses import dataclass

import numpy as np

from kmbackend.backends.cpu.kernels import update
from kmbackend.backends.protocol import Totals


@dataclass
class MarkedTotals(Totals):
    """Totals that note which clusters changed."""

    dirty: np.ndarray


def describe(totals: Totals) -> update.Sums:
    clusters, limbs = totals.mass.shape
    return update.Sums(
        sums=totals.sums if totals.sums.size else None,
        mass=totals.mass,
        dirty=totals.dirty if isinstance(totals, MarkedTotals) else np.zeros(clusters, np.uint8),
        locks=np.zeros(clusters, np.int64),
        clusters=clusters,
        limbs=limbs,
        constants=totals.grid.values,
        weight_constants=totals.grid.weights,
    )
