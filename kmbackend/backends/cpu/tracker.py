"""The tuned tracker: Lloyd's steps with bounds, touching only the rows and clusters that changed."""

import math
from typing import TYPE_CHECKING

import numpy as np

from kmbackend.backends.cpu.kernels import plan, update
from kmbackend.backends.cpu.kernels.screen import MARGIN, Chosen
from kmbackend.backends.cpu.kernels.vectors import METRICS
from kmbackend.backends.cpu.scanner import Scanner
from kmbackend.backends.cpu.sums import MarkedTotals, describe, move_rows
from kmbackend.backends.grid import Grid
from kmbackend.backends.protocol import Array, BlockTracker, Centres
from kmbackend.backends.reference.tracker import UpdatingTracker

if TYPE_CHECKING:
    from kmbackend.backends.cpu.rows import CpuRows

ODOMETER_LIMIT = 256  # in typical distances from the mean


class CpuTracker(UpdatingTracker, BlockTracker):
    rows: "CpuRows"
    totals: MarkedTotals

    def __init__(self, rows: "CpuRows", offsets: np.ndarray, grid: Grid):
        super().__init__(rows.backend, rows.geometry, offsets, grid, rows.d)
        runs, clusters = len(offsets) - 1, int(offsets[-1])
        self.rows, summary = rows, rows.surveyed
        self.totals = MarkedTotals(grid, self.totals.sums, self.totals.mass, np.zeros(clusters, np.uint8))
        self._scanner = Scanner(rows, rows.screening(offsets, lasting=True))
        self._state = self._scanner.state(runs)
        self.labels = self._state.labels[:, : rows.n]
        self._run_of = np.repeat(np.arange(runs), self._scanner.ks)
        self._sums = describe(self.totals, self.totals.sums, self.totals.mass)
        spread = math.sqrt(summary.scatter / rows.n * (rows.d if rows.geometry.metric == "manhattan" else 1))
        screening = self._scanner.screening
        self._history = plan.History(
            seen=np.full(clusters, np.nan),
            packed=np.full(clusters, np.nan),
            stale=np.empty(clusters, np.int32),
            share=np.ones(runs),
            count=rows.n,
            gain=screening.screen.gain,
            limit=ODOMETER_LIMIT * spread * screening.screen.gain,
            partial=screening.partial,
        )

    def assign(self, centres: Centres, live: Array) -> None:
        scanner, state, history = self._scanner, self._state, self._history
        request = plan.Request(live=live.view(np.uint8), travel=centres.travel)
        stale, rows, pairs = plan.plan_pass(scanner.plan, history, request)
        if stale:
            scanner.screening.pack(centres.values, history.stale[:stale])
        if not rows:
            return
        scanner.run(scanner.plan, state, rows * scanner.row_ns(pairs / rows))
        tallies = scanner.plan.tallies
        moves = tallies[:, plan.MOVES]
        move_rows(
            self.rows, self.totals, self.offsets, moves, state.labels, state.earlier, state.moved, None, state.count
        )
        screening = scanner.screening.review(tallies[:, plan.SCANNED], tallies[:, plan.DOUBTS])
        if screening is not scanner.screening:
            scanner.screening, history.packed[:] = screening, np.nan

    def starved(self) -> Array:
        if self.totals.mass[:, 0].all():
            return np.zeros(len(self.offsets) - 1, bool)
        return super().starved()

    def update(self, centres: Centres, live: Array) -> Array:
        if self.geometry.center == "median":
            shifts = super().update(centres, live)
            self.totals.dirty[live[self._run_of]] = 0
            return shifts
        clusters = (live[self._run_of] & self.totals.dirty).nonzero()[0].astype(np.int32)
        if len(clusters) == 0:
            return np.zeros(len(live))
        self.totals.dirty[clusters] = 0
        d, metric, shifts = self.rows.d, METRICS[self.geometry.metric], np.zeros(len(self._run_of))
        targets = update.Targets(values=centres.values, travel=centres.travel, shifts=shifts, d=d, metric=metric)
        time = len(clusters) * (50 + d * 0.8)
        self.rows.backend.threads.run(update.means, len(clusters), time, self._sums, targets, Chosen(items=clusters))
        return np.add.reduceat(shifts, self.offsets[:-1])

    def place(self, centres: Centres, first: int, values: Array) -> Array:
        span = slice(first, first + len(values))
        before = centres.travel[span].copy()
        shift = super().place(centres, first, values)
        self.totals.dirty[span] |= centres.travel[span] != before
        return shift

    def medians(self, centres: Centres, run: int) -> Array:
        span, medians = centres.span(run), centres.of(run).copy()
        changed = np.flatnonzero(self.totals.dirty[span]).astype(np.int32)
        self.rows.cluster_medians(self._state.labels[run], span.start, changed, medians)
        return medians

    def contested(self, run: int, ratio: float) -> Array:
        labels, meters = self.labels[run], self._scanner.plan.meters
        lower, gap = self._state.lower[run, : self.rows.n], self._state.gap[run, : self.rows.n]
        up, down = meters[:, plan.UP][labels], meters[:, plan.DOWN][labels]
        with np.errstate(all="ignore"):
            near = lower - gap + up + 4 * MARGIN * (lower + np.abs(gap) + up)
            clear = lower - down > near * (
                (ratio if self.geometry.metric == "manhattan" else math.sqrt(ratio)) * 1.0001
            )
        return np.flatnonzero(~clear & (labels >= 0))

    def rivals(self, centres: Centres, run: int, ratio: float) -> tuple[Array, Array, Array, Array]:
        self.assign(centres, np.arange(len(self.offsets) - 1) == run)  # only packs the centres, if the screen is new
        ids = self.contested(run, ratio)
        own = self.labels[run, ids]
        rival, _ = self._scanner.once(run, ids, own)
        costs = self.rows.stack_costs(self._scanner.screening.centres, np.stack([own, rival]), ids)
        return ids, rival - np.int32(self.offsets[run]), costs[0], costs[1]
