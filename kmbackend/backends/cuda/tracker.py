"""Lloyd's two steps for a whole wave of runs, queued without waiting for the device."""

from typing import TYPE_CHECKING

import numpy as np

from kmbackend.backends.cuda.screen import Screen
from kmbackend.backends.grid import Grid
from kmbackend.backends.protocol import Array, BlockTracker, Centres, Totals

if TYPE_CHECKING:
    from kmbackend.backends.cuda.rows import KernelRows


class KernelTracker(BlockTracker):
    """The kernels read `live` on the device, so the host queues the same launches whichever runs are left."""

    rows: "KernelRows"

    def __init__(self, rows: "KernelRows", offsets: np.ndarray, grid: Grid):
        self.rows, self.backend, self.geometry, self.offsets = rows, rows.backend, rows.geometry, offsets
        self.stride, self.kernels, self.constants = rows.backend.stride, rows.kernels, rows.constants(grid)
        self.screen = Screen(rows, offsets, rows.n)
        self.screen.remember()
        d = rows.d if rows.geometry.center == "mean" else 0
        self.totals = Totals.zeros(rows.backend, grid, self.screen.clusters, d)
        self.labels = rows.xp.full((self.screen.runs, rows.n), -1, dtype=np.int32)

    def _flags(self, live: Array) -> Array:
        return self.rows.backend.contiguous(live, np.bool_)

    def assign(self, centres: Centres, live: Array) -> None:
        rows, screen = self.rows, self.screen
        screen.follow(
            centres.values, rows.backend.contiguous(centres.travel, np.float64), self._flags(live), self.labels
        )
        slots = (screen.live_runs, screen.counts, screen.active, rows.n, None)
        labels = (screen.found, self.labels, self.labels)
        rows.move(self.totals, self.constants, screen.runs, slots, labels, rows.uneven_weights)

    def starved(self) -> Array:
        screen, totals = self.screen, self.totals
        starved = self.rows.xp.empty(screen.runs, dtype=bool)
        self.kernels.blocks("starved_runs", screen.runs, screen.offsets, totals.mass, totals.grid.limbs, starved)
        return starved

    def update(self, centres: Centres, live: Array) -> Array:
        rows, screen, totals, live = self.rows, self.screen, self.totals, self._flags(live)
        runs = (rows.d, rows.metric, screen.run_of, live)
        if self.geometry.center == "median":
            fresh = rows.sorted_columns.medians(self, centres.values, live)
        else:
            fresh = rows.xp.empty(centres.values.shape)
            sums = (totals.sums, totals.mass, totals.grid.limbs)
            self.kernels.blocks("mean_centres", screen.clusters, *sums, *runs, centres.values, fresh)
        squares, shifts = rows.xp.empty(screen.clusters), rows.xp.empty(screen.runs)
        self.kernels.blocks("place_centres", screen.clusters, fresh, *runs, centres.values, centres.travel, squares)
        self.kernels.blocks("run_shifts", screen.runs, screen.offsets, live, squares, shifts)
        return shifts

    def place(self, centres: Centres, first: int, values: Array) -> Array:
        rows, values = self.rows, self.rows.backend.contiguous(values, np.float64)
        span, squares = slice(first, first + len(values)), rows.xp.empty(len(values))
        targets = (centres.values[span], centres.travel[span], squares)
        self.kernels.blocks("place_centres", len(values), values, rows.d, rows.metric, None, None, *targets)
        return rows.xp.sum(squares)
