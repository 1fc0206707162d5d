"""The screens that prove most labels, and the exact check of the rest (kernels/nearest.cu and settle.cu)."""

from typing import Protocol

import numpy as np

from kmbackend.backends.cuda.kernel_rows import KernelRows
from kmbackend.backends.cuda.module import ACTIVE_ROWS, COUNTS, DOUBT_CHUNK, DOUBTFUL_ROWS, PANEL
from kmbackend.backends.protocol import Array


class FirstScreen(Protocol):
    """A screen that goes ahead of the float32 one, and lists the rows that it leaves in doubt."""

    doubtful: Array

    def pack(self, screen: "Screen", centers: Array, live: Array) -> None: ...

    def label(self, screen: "Screen", ids: Array | None) -> None: ...


class Screen:
    """The working memory for labelling `count` rows in each run of a batch. No method waits for the device."""

    # Only a screen that follows runs from pass to pass has these.
    keys: Array = None
    active: Array = None
    seen: Array = None
    run_drifts: Array = None
    drifts: Array = None
    tensor: FirstScreen | None = None

    def __init__(self, rows: KernelRows, offsets: np.ndarray, count: int):
        backend = rows.backend
        empty = rows.xp.empty
        self.rows = rows
        self.count = count
        self.runs = len(offsets) - 1
        self.clusters = int(offsets[-1])
        self.offsets = backend.asarray(offsets.astype(np.int32))
        self.run_of = backend.asarray(np.repeat(np.arange(self.runs, dtype=np.int32), np.diff(offsets)))
        padded = -(-self.clusters // PANEL) * PANEL
        self.panels = empty(padded * rows.frame.depth, dtype=np.float32)
        self.bias = empty(padded, dtype=np.float32)
        self.sizes = empty(self.clusters, dtype=np.float32)
        self.center_errors = empty(self.clusters)
        self.lineup = empty(self.clusters, dtype=np.int32)  # the live runs' centers
        self.live_runs = empty(self.runs, dtype=np.int32)
        self.lifts = empty(self.clusters, dtype=np.float32)
        self.run_bounds = empty((self.runs, 4), dtype=np.float32)
        self.counts = empty(COUNTS, dtype=np.int32)
        self.found = empty((self.runs, count), dtype=np.int32)
        self.runners_up = empty((self.runs, count), dtype=np.int32)

    def remember(self) -> None:
        """Keep each row's lead from now on, so that later passes can skip it."""
        xp = self.rows.xp
        zeros = self.rows.backend.zeros
        self.keys = xp.full((self.runs, self.count), -np.inf, dtype=np.float32)
        self.active = xp.empty(self.count, dtype=np.int32)
        self.seen = zeros(self.clusters)
        self.run_drifts = zeros(self.runs)
        self.drifts = zeros(self.clusters, np.float32)

    def nearest(self, centers: Array, live: Array, ids: Array | None, exclude: Array | None) -> None:
        """Fill `found` with the stacked index of each row's nearest center."""
        exact = self.rows.exact(centers)
        self._pack(exact[0], None, live)
        self._label(exact, ids, exclude)

    def follow(self, centers: Array, drift: Array, live: Array, labels: Array) -> None:
        """The same, but only for the rows that may have left their `labels`, which it lists in `active`."""
        exact = self.rows.exact(centers)
        self.prepare(exact[0], drift, live, labels)
        self._label(exact, None, None)

    def prepare(self, centers: Array, drift: Array, live: Array, labels: Array) -> None:
        """The part of `follow` that comes before any row is read."""
        self._pack(centers, drift, live)
        leads = (labels, self.keys, self.drifts)
        self.rows.kernels.threads("sift_rows", self.count, self.live_runs, self.counts, self.count, *leads, self.active)

    def leads(self, run: int, labels: Array) -> Array:
        """For rows with these stacked labels, a lower bound on how much farther, as a length, the runner-up is."""
        xp = self.rows.xp
        drifts = xp.take(xp.astype(self.drifts, np.float64), xp.maximum(labels, 0))
        return (self.keys[run] - drifts * (1 + 2.0**-22)) / self.rows.frame.scale

    def _pack(self, centers: Array, drift: Array | None, live: Array) -> None:
        rows = self.rows
        kernels = rows.kernels
        frame = self.rows.frame
        view = (rows.metric, frame.shift, frame.scale)
        gauges = (drift is None, self.sizes, self.lifts, self.center_errors)
        kernels.blocks("gauge_centers", self.clusters, centers, rows.d, *view, self.run_of, live, *gauges)
        moves = (drift, frame.scale, self.seen, self.run_drifts, self.drifts)
        plan = (self.run_bounds, self.live_runs, self.lineup, self.counts)
        kernels.blocks("plan_pass", self.runs, self.offsets, live, self.sizes, self.center_errors, *moves, *plan)
        packing = (self.sizes, self.lineup, self.counts, self.panels, self.bias)
        kernels.threads("pack_centers", len(self.panels) // 4, centers, rows.d, frame.depth, *view, *packing)
        if self.tensor:
            self.tensor.pack(self, centers, live)

    def slots(self, listed: Array | None, tally: int) -> tuple:
        """What the kernels declare as PASS: the `listed` slots, as many as that place in `counts` says, or else all."""
        return self.offsets, self.live_runs, self.counts, listed, self.counts[tally:], self.count

    @property
    def verdicts(self) -> tuple:
        """What the kernels declare as VERDICTS."""
        return self.drifts, self.found, self.runners_up, self.keys

    def label_in_float32(self, slots: tuple, ids: Array | None, exclude: Array | None, misproved: Array | None) -> None:
        """With `misproved`, it also checks the labels that those slots have, and sets that flag if one is wrong."""
        rows = self.rows
        frame = self.rows.frame
        view = (frame.shift, frame.scale, frame.sizes, frame.row_errors, frame.depth)
        centers = (self.panels, self.bias, self.run_bounds)
        results = (*self.verdicts, misproved)
        rows.kernels.threads("screen", self.count, *rows.arguments, *slots, ids, exclude, *view, *centers, *results)

    def _label(self, exact: tuple[Array, Array | None], ids: Array | None, exclude: Array | None) -> None:
        rows = self.rows
        due = self.slots(self.active, ACTIVE_ROWS)
        if self.tensor:
            self.tensor.label(self, ids)
            self.label_in_float32(self.slots(self.tensor.doubtful, DOUBTFUL_ROWS), ids, None, rows.backend.misproved)
        else:
            self.label_in_float32(due, ids, exclude, None)
        doubts = (ids, exclude, self.runners_up, self.found)
        rows.kernels.tasks("settle", self.count, self.runs, *rows.arguments, *due, *exact, *doubts, chunk=DOUBT_CHUNK)
