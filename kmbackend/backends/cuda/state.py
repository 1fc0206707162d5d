"""Lloyd's two steps for a whole batch of runs, queued without waiting for the device."""

import numpy as np

from kmbackend.backends.cuda.rows import CudaRows
from kmbackend.backends.cuda.screen import Live, Screen
from kmbackend.backends.protocol import Array, BlockState, Centers, Totals, TwoNearest
from kmbackend.numerics.exact_sums import ExactSum

# Iterations that are queued after the engine's own, before the host waits. Past a run's end they cost only their
# launches. The queue doubles for as long as some run outlasts it.
FEWEST_QUEUED = 3
MOST_QUEUED = 24
HALTED = -1.0  # in place of the shift of a run that made no update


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
        self.labels = rows.backend.unset((self.screen.runs, rows.n), np.int32)
        self.queued = FEWEST_QUEUED

    def _flags(self, live: Array) -> Array:
        return self.rows.backend.contiguous(live, np.bool_)

    def assign(self, centers: Centers, live: Array) -> None:
        self._assign(centers, Live(self._flags(live)))

    def _assign(self, centers: Centers, live: Live) -> None:
        rows = self.rows
        screen = self.screen
        totals = self.totals
        screen.follow(centers.values, rows.backend.contiguous(centers.drift, np.float64), live, self.labels)
        slots = (*screen.due, None)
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

    def run_labels(self, run: int) -> Array:
        labels = self.rows.xp.empty(self.rows.n, dtype=np.int32)
        self.kernels.threads("own_labels", len(labels), self.labels[run], len(labels), self.offsets[run], labels)
        return labels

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

    def update(self, centers: Centers, live: Array) -> Array:
        shifts = self.rows.xp.empty(self.screen.runs)
        self._update(centers, self._flags(live), None, 0.0, shifts)
        return shifts

    def _update(self, centers: Centers, live: Array, has_empty: Array | None, idle_shift: float, shifts: Array) -> None:
        """With `has_empty`, which starts as False, a run with an empty cluster is noted there and left alone."""
        rows = self.rows
        screen = self.screen
        totals = self.totals
        if self.geometry.center == "median":
            sums = None
            fresh = rows.sorted_columns.medians(screen, self.labels, totals, self.constants, centers.values, live)
        else:
            sums = totals.sums
            fresh = rows.xp.empty(centers.values.shape)
        steps = rows.xp.empty((screen.clusters, 2))
        moves = (fresh, steps, has_empty)
        clusters = (screen.run_of, live, sums, totals.cluster_weights, totals.exact_sum.limbs)
        self.kernels.blocks("step_centers", screen.clusters, centers.values, rows.d, rows.metric, *clusters, *moves)
        runs = (screen.offsets, screen.run_of, live)
        results = (centers.drift, idle_shift, shifts)
        self.kernels.blocks("place_centers", screen.clusters, centers.values, rows.d, *runs, *moves, *results)

    def fast_forward(
        self, centers: Centers, shift: Array, most: int, least_shift: float
    ) -> tuple[np.ndarray, np.ndarray]:
        runs = self.screen.runs
        queued = max(min(most, self.queued), 0)
        shifts = self.rows.xp.empty((queued + 1, runs))  # one array, so that the host waits once
        shifts[0] = shift
        has_empty = self.backend.zeros((queued, runs), np.bool_)
        for step in range(queued):
            self._assign(centers, Live(None, shifts[step], least_shift))
            self._update(centers, self.screen.live, has_empty[step], HALTED, shifts[step + 1])
        history = self.backend.to_host(shifts)
        done = np.count_nonzero(history[1:] != HALTED, axis=0).astype(np.int64)
        outlasted = np.any(history[-1] > least_shift)
        self.queued = min(2 * self.queued, MOST_QUEUED) if outlasted else FEWEST_QUEUED
        return done, history[done, np.arange(runs)]

    def place(self, centers: Centers, first: int, values: Array) -> Array:
        rows = self.rows
        count = len(values)
        placed = centers.values[first : first + count]
        moves = (rows.backend.contiguous(values, np.float64), rows.xp.empty((count, 2)), None)
        shift = self.backend.zeros(())
        self.kernels.blocks("step_centers", count, placed, rows.d, rows.metric, None, None, None, None, 0, *moves)
        results = (centers.drift[first : first + count], 0.0, shift)
        self.kernels.blocks("place_centers", count, placed, rows.d, None, None, None, *moves, *results)
        return shift
