"""The steps of seeding and of the search, queued without waiting for the device."""

from typing import Any

import numpy as np

from kmbackend.backends.cuda.module import MOVABLE, Kernels
from kmbackend.backends.protocol import Array, Averages, Backend, MoveRule, Totals
from kmbackend.numerics.metrics import COSTS, Cost

MOST_MOVE_PRODUCTS = 1 << 30  # with more, a screen finds the centers' neighbours in less time, though the host waits


class SearchKernels:
    """Each method is that of the same name in the protocol."""

    def __init__(self, backend: Backend, kernels: Kernels):
        self.backend = backend
        self.kernels = kernels

    def _doubles(self, array: Any) -> Array:
        return None if array is None else self.backend.asarray(array, np.float64)

    def batch_table(self, n: int, stride: int, offsets: np.ndarray) -> Array:
        groups = -(-n // stride)
        ids = self.backend.xp.empty((stride, groups), dtype=np.int32)
        places = self.backend.asarray(offsets.astype(np.int32))
        self.kernels.threads("batch_rows", ids.size, stride, places, len(offsets), groups, ids)
        return ids

    def blend(self, averages: Averages, totals: Totals, cosine: bool) -> None:
        k, d = averages.centers.shape
        batch = (self._doubles(totals.sums), self._doubles(totals.cluster_weights), totals.exact_sum.limbs, d, cosine)
        rule = (averages.decay, averages.floor, averages.span, averages.boost)
        kept = (averages.sizes, averages.spans, averages.axes, averages.means, averages.mean_sizes, averages.centers)
        self.kernels.blocks("blend_centers", k, *batch, *rule, *kept)

    def move_centers(self, metric: Cost, averages: Averages, rule: MoveRule) -> bool:
        xp = self.backend.xp
        centers = averages.centers
        axes = averages.axes
        k, d = centers.shape
        if not 2 * rule.most <= k <= MOVABLE or k * k * d > MOST_MOVE_PRODUCTS:
            return False
        gauges = xp.empty((k, 3))
        moves = xp.empty((k, 3), dtype=np.int32)
        sizes = (averages.sizes, averages.spans)
        self.kernels.blocks("gauge_moves", k, centers, axes, *sizes, d, COSTS.index(metric), gauges, moves)
        self.kernels.blocks("choose_moves", 1, k, rule.most, rule.gain_factor, gauges, moves, *sizes)
        fresh = xp.empty((2, k, d))
        self.kernels.blocks(
            "make_moves", k, centers, axes, d, metric == "cosine", rule.kept_axis, gauges, moves, *fresh
        )
        axes[...] = fresh[0]
        centers[...] = fresh[1]
        return True

    def greedy(
        self, rows: Any, weights: Array, borrowed: Array | None, uniform: np.ndarray, tie: float
    ) -> tuple[Array, Array]:
        xp = self.backend.xp
        runs, steps, most_tries = uniform.shape
        sample = (rows.n, self._doubles(weights), self._doubles(borrowed), tie)
        draws = (self._doubles(uniform), most_tries)
        chosen = xp.empty((runs, steps), dtype=np.int32)
        closest = xp.empty((runs, rows.n))
        tried: tuple = (None, 0, None)
        for step in range(steps + 1):
            tries = most_tries if step else 1
            drawn = xp.empty(runs * tries, dtype=np.int32)
            self.kernels.blocks("seed_step", runs, *sample, step, steps, *tried, *draws, tries, chosen, drawn, closest)
            if step < steps:
                del tried  # before the next costs take its memory
                tried = (drawn, tries, rows.distances(None, drawn))
        return chosen, closest
