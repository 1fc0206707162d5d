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
    clusters, limbs = totals.cluster_weights.shape
    return update.Sums(
        sums=totals.sums if totals.sums.size else None,
        cluster_weights=totals.cluster_weights,
        dirty=totals.dirty if isinstance(totals, MarkedTotals) else np.zeros(clusters, np.uint8),
        locks=np.zeros(clusters, np.int64),
        clusters=clusters,
        limbs=limbs,
        constants=totals.exact_sum.values,
        weight_constants=totals.exact_sum.weights,
    )
