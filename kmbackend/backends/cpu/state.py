"""The tuned state: Lloyd's steps with bounds, touching only the rows and clusters that changed."""

import math

import numpy as np

from kmbackend.backends.cpu.assignment import COPIED_ROWS, Assigner
from kmbackend.backends.cpu.kernels import loop, moves, plan, update
from kmbackend.backends.cpu.kernels.screen import MARGIN, Chosen
from kmbackend.backends.cpu.rows import CpuRows
from kmbackend.backends.cpu.runtime.thread_pool import Job
from kmbackend.backends.cpu.screening import Order
from kmbackend.backends.cpu.sums import MarkedTotals, describe
from kmbackend.backends.protocol import Array, BlockState, Centers, TwoNearest
from kmbackend.backends.update import UpdatingState
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.numerics.metrics import COSTS

AHEAD = 8  # iterations that a run is expected to go on for, when threads are woken
DRIFT_LIMIT = 256  # in typical distances from the mean


class CpuState(UpdatingState, BlockState):
    rows: CpuRows
    totals: MarkedTotals
    _centers: Centers | None  # those that the loop was prepared for

    def __init__(self, rows: CpuRows, offsets: np.ndarray, exact_sum: ExactSum, lasting: bool = True):
        super().__init__(rows.backend, rows.geometry, offsets, exact_sum, rows.d)
        runs = len(offsets) - 1
        clusters = int(offsets[-1])
        self.rows = rows
        summary = rows.surveyed
        self.totals = MarkedTotals(
            exact_sum, self.totals.sums, self.totals.cluster_weights, np.zeros(clusters, np.uint8)
        )
        self._assigner = Assigner(rows, rows.screening(offsets, lasting))
        self._state = self._assigner.state(runs)
        self._by_row = self._state.labels
        self.labels = self._by_row[:, : rows.n]
        self._order: Order | None = None
        self._started = False
        self._run_of = np.arange(runs).repeat(self._assigner.ks)
        self._sums = describe(self.totals)
        self._centers = None
        self._live = np.zeros(runs, bool)
        self._done = np.zeros(runs, np.int64)
        self._shifts = np.zeros(runs)
        self._pass_ns = rows.n * (runs * self._assigner.row_ns(clusters / runs))
        spread = math.sqrt(summary.scatter / rows.n * (rows.d if rows.geometry.metric == "manhattan" else 1))
        screening = self._assigner.screening
        self._history = plan.History(
            seen=np.full(clusters, np.nan),
            packed=np.full(clusters, np.nan),
            stale=np.empty(clusters, np.int32),
            share=np.ones(runs),
            met=self._assigner.ks.astype(np.float64),
            count=rows.n,
            gain=screening.screen.gain,
            limit=DRIFT_LIMIT * spread * screening.screen.gain,
            partial=screening.partial,
        )

    def _choose_order(self, centers: Centers) -> None:
        """Where it pays, keep labels and bounds in an order that has near rows together, and the labels also by row."""
        assigner = self._assigner
        if assigner.screening.packed.columns is None:
            return
        assigner.screening.pack(centers.values)
        self._order = assigner.order(int(assigner.ks.argmax()))
        if self._order:
            labels = np.full_like(self._by_row, -1)
            if self.labels.max() >= 0:
                labels[:, : self.rows.n] = self.labels[:, self._order.ids]
            self._state = assigner.in_order(self._state, self._order).replace(labels=labels, by_row=self._by_row)

    def _prepare(self, centers: Centers) -> None:
        """Describe an iteration with these centers and the present screen."""
        rows = self.rows
        assigner = self._assigner
        state = self._state
        history = self._history
        screening = assigner.screening
        clusters = len(self._run_of)
        runs = len(self._shifts)
        changed = np.empty(clusters, np.int32)
        squares = np.empty(clusters)
        measure, pack = screening.packing(centers.values, history.stale)
        assign, items = assigner.job(assigner.plan, state)
        moved = moves.Moves(
            ids=state.ids,
            count=rows.n,
            width=rows.width,
            runs=runs,
            offsets=assigner.plan.offsets,
            counters=assigner.plan.counters,
            stride=state.stride,
            to=state.labels,
            out_of=state.earlier,
            moved=state.moved,
        )
        accumulate = Job(moves.accumulate, rows.struct, moved, self._sums)
        metric = COSTS.index(self.geometry.metric)
        targets = update.Targets(values=centers.values, drift=centers.drift, shifts=squares, d=rows.d, metric=metric)
        means = Job(update.means, self._sums, targets, Chosen(items=changed))
        self._loop = loop.Loop(
            measure=measure.start if measure else 0,
            pack=pack.start,
            pack_items=screening.pack_items,
            pack_ns=screening.pack_ns,
            assign=assign.start,
            assign_items=items,
            pair_ns=screening.pair_ns,
            accumulate=accumulate.start,
            move_ns=rows.move_ns,
            means=means.start,
            mean_ns=50 + rows.d * 0.8,
            patience=screening.patience,
            recheck_cost=screening.recheck_cost,
            record=np.zeros(2, np.int64),
            drift=centers.drift,
            changed=changed,
            squares=squares,
            live=self._live.view(np.uint8),
            done=self._done,
            shifts=self._shifts,
            kept=(measure, pack, assign, accumulate, means),
        )
        self._centers = centers
        history.packed[:] = np.nan

    def _iterate(self, centers: Centers, live: Array, task: int, most: int = 1, least_shift: float = 0.0) -> None:
        expected = min(most, AHEAD)
        if not self._started:
            self._choose_order(centers)
            self._started = True
        if centers is not self._centers:
            self._prepare(centers)
            expected = AHEAD
        self._live[:] = live
        assigner = self._assigner
        threads = self.rows.backend.threads
        time = self._pass_ns * expected
        args = self._loop, assigner.plan, self._history, self._sums, threads.worth(time), task, most, least_shift
        if threads.run_with_pool(loop.iterate, time, self._pass_ns, *args):
            assigner.screening = assigner.screening.successor()
            self._centers = None

    def assign(self, centers: Centers, live: Array) -> None:
        self._iterate(centers, live, loop.ASSIGN)

    def update(self, centers: Centers, live: Array) -> Array:
        if self.geometry.center == "median":
            shifts = super().update(centers, live)
            self.totals.dirty[live[self._run_of]] = 0
            return shifts
        self._shifts[:] = 0
        self._iterate(centers, live, loop.UPDATE)
        return self._shifts.copy()

    def fast_forward(
        self, centers: Centers, shift: Array, most: int, least_shift: float
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.geometry.center == "median":
            return super().fast_forward(centers, shift, most, least_shift)
        self._shifts[:] = shift
        self._done[:] = 0
        self._iterate(centers, True, loop.FAST_FORWARD, most, least_shift)
        return self._done.copy(), self._shifts.copy()

    def place(self, centers: Centers, first: int, values: Array) -> Array:
        span = slice(first, first + len(values))
        before = centers.drift[span].copy()
        shift = super().place(centers, first, values)
        self.totals.dirty[span] |= centers.drift[span] != before
        return shift

    def run_labels(self, run: int) -> Array:
        if run == 0 and self.rows.n < COPIED_ROWS:
            return self.labels[0].copy()
        return self._assigner.copy_labels(self.labels[run], int(self.offsets[run]), np.empty(self.rows.n, np.int32))

    def medians(self, centers: Centers, run: int) -> Array:
        span = centers.span(run)
        medians = centers.of(run).copy()
        changed = np.flatnonzero(self.totals.dirty[span]).astype(np.int32)
        self.rows.cluster_medians(self._by_row[run], span.start, changed, medians)
        return medians

    def _contested(self, run: int, ratio: float) -> Array:
        """The labelled rows whose bounds leave room for a runner-up within the ratio."""
        labels = self._state.labels[run, : self.rows.n]
        drifts = self._assigner.plan.drifts
        lower = self._state.lower[run, : self.rows.n]
        gap = self._state.gap[run, : self.rows.n]
        up = drifts[:, plan.UP][labels]
        down = drifts[:, plan.DOWN][labels]
        with np.errstate(all="ignore"):
            near = lower - gap + up + 4 * MARGIN * (lower + np.abs(gap) + up)
            clear = lower - down > near * (
                (ratio if self.geometry.metric == "manhattan" else math.sqrt(ratio)) * 1.0001
            )
        places = np.flatnonzero(~clear & (labels >= 0))
        return np.sort(self._order.ids[places]) if self._order else places

    def runners_up(self, centers: Centers, run: int, ratio: float) -> tuple[Array, TwoNearest]:
        self.assign(centers, np.arange(len(self.offsets) - 1) == run)  # only packs the centers, if the screen is new
        ids = self._contested(run, ratio)
        own = self.labels[run, ids]
        runner_up, _ = self._assigner.once(run, ids, own)
        costs = self.rows.stack_costs(self._assigner.screening.centers, np.stack([own, runner_up]), ids)
        first = np.int32(self.offsets[run])
        return ids, TwoNearest(own - first, runner_up - first, costs[0], costs[1])
