"""Lloyd's two steps for a whole batch of runs, queued without waiting for the device."""

import numpy as np

from kmbackend.backends.cuda.rows import CudaRows
from kmbackend.backends.cuda.screen import Screen
from kmbackend.backends.protocol import Array, BlockState, Centers, Totals, TwoNearest
from kmbackend.numerics.exact_sums import ExactSum

QUEUED = 3  # iterations after the engine's own, before the host waits; past a run's end they cost only their launches


class CudaState(BlockState):
    """The kernels read `live` on the device, so the host queues the same launches whichever runs are left."""

    rows: CudaRows

    def __init__(self, rows: CudaRows, offsets: np.ndarray, exact_sum: ExactSum):
        self.rows = rows
        self.backend = rows.backend
        self.geometry = rows.geometry
        self.offsets = offsets
        self.kernels = rows.kernels
        self.constants = rows.constants(exact_sum)
        self.screen = Screen(rows, offsets, rows.n)
        self.screen.remember()
        rows.use_tensor_cores(self.screen, offsets)
        d = rows.d if rows.geometry.center == "mean" else 0
        self.totals = Totals.zeros(rows.backend, exact_sum, self.screen.clusters, d)
        self.labels = rows.xp.full((self.screen.runs, rows.n), -1, dtype=np.int32)

    def _flags(self, live: Array) -> Array:
        return self.rows.backend.contiguous(live, np.bool_)

    def assign(self, centers: Centers, live: Array) -> None:
        rows = self.rows
        screen = self.screen
        totals = self.totals
        screen.follow(
            centers.values, rows.backend.contiguous(centers.drift, np.float64), self._flags(live), self.labels
        )
        slots = (screen.live_runs, screen.counts, screen.active, rows.n, None)
        labels = (screen.found, self.labels, self.labels)
        target = (
            self.constants,
            totals.exact_sum.limbs,
            totals.sums if totals.sums.size else None,
            totals.cluster_weights,
        )
        self.kernels.tasks(
            "move_rows", rows.n, screen.runs, *rows.arguments, *slots, *labels, rows.uneven_weights, *target
        )

    def runners_up(self, centers: Centers, run: int, ratio: float) -> tuple[Array, TwoNearest]:
        """Rows with a known lead are not screened again, and only those that are truly contested are returned."""
        rows = self.rows
        xp = self.rows.xp
        values = centers.of(run)
        own = self.run_labels(run)
        own_costs = rows.costs(values, own)
        manhattan = self.geometry.metric == "manhattan"
        factor = 2.0 if self.geometry.metric == "cosine" else 1.0  # from a cost to a squared length
        lengths = own_costs if manhattan else xp.sqrt(own_costs * factor)
        stretch = (ratio if manhattan else ratio**0.5) * (1 + 2.0**-40) - 1
        (ids,) = xp.nonzero((own >= 0) & ~(self.screen.leads(run, self.labels[run]) > stretch * lengths))
        own = xp.take(own, ids)
        runner_up = rows.nearest(values, ids, own)
        found = TwoNearest(own, runner_up, xp.take(own_costs, ids), rows.costs(values, runner_up, ids))
        (close,) = xp.nonzero(~(found.runner_up_costs > ratio * found.costs))
        return xp.take(ids, close), TwoNearest(*(xp.take(part, close) for part in found))

    def _has_empty(self) -> Array:
        screen = self.screen
        totals = self.totals
        has_empty = self.rows.xp.empty(screen.runs, dtype=bool)
        self.kernels.blocks(
            "runs_with_empty", screen.runs, screen.offsets, totals.cluster_weights, totals.exact_sum.limbs, has_empty
        )
        return has_empty

    def update(self, centers: Centers, live: Array) -> Array:
        rows = self.rows
        screen = self.screen
        totals = self.totals
        live = self._flags(live)
        runs = (rows.d, rows.metric, screen.run_of, live)
        if self.geometry.center == "median":
            fresh = rows.sorted_columns.medians(screen, self.labels, totals, self.constants, centers.values, live)
        else:
            fresh = rows.xp.empty(centers.values.shape)
            sums = (totals.sums, totals.cluster_weights, totals.exact_sum.limbs)
            self.kernels.blocks("mean_centers", screen.clusters, *sums, *runs, centers.values, fresh)
        squares = rows.xp.empty(screen.clusters)
        shifts = rows.xp.empty(screen.runs)
        self.kernels.blocks("place_centers", screen.clusters, fresh, *runs, centers.values, centers.drift, squares)
        self.kernels.blocks("run_shifts", screen.runs, screen.offsets, live, squares, shifts)
        return shifts

    def fast_forward(
        self, centers: Centers, shift: Array, most: int, least_shift: float
    ) -> tuple[np.ndarray, np.ndarray]:
        xp = self.rows.xp
        progress = self.backend.zeros((2, self.screen.runs))  # one array, so that the host waits once
        done, latest = progress
        latest[:] = shift
        for _ in range(min(most, QUEUED)):
            going = shift > least_shift
            self.assign(centers, going)
            going &= ~self._has_empty()
            shift = self.update(centers, going)
            done += going
            xp.copyto(latest, shift, where=going)
        done, latest = self.backend.to_host(progress)
        return done.astype(np.int64), latest

    def place(self, centers: Centers, first: int, values: Array) -> Array:
        rows = self.rows
        values = self.rows.backend.contiguous(values, np.float64)
        span = slice(first, first + len(values))
        squares = rows.xp.empty(len(values))
        targets = (centers.values[span], centers.drift[span], squares)
        self.kernels.blocks("place_centers", len(values), values, rows.d, rows.metric, None, None, *targets)
        return rows.xp.sum(squares)
