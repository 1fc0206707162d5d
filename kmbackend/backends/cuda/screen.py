"""The screens that prove most labels, and the exact check of the rest (see kernels/nearest.cu)."""

import math
from typing import TYPE_CHECKING

import numpy as np

from kmbackend.backends.cuda.module import ACTIVE_ROWS, COUNTS, DOUBTFUL_ROWS, PANEL
from kmbackend.backends.cuda.tensor import TensorScreen, worth_it
from kmbackend.backends.protocol import Array

if TYPE_CHECKING:
    from kmbackend.backends.cuda.rows import CudaRows

PEAK_BITS = 30  # the largest value is zoomed to about 2**30
MOST_ZOOM_BITS = {"float": 120, "double": 500}


class Frame:
    """How the screen sees the rows (see kernels/verdicts.cu). No copy is made: rows are framed as they are read."""

    def __init__(self, rows: "CudaRows", peak: float):
        xp = rows.xp
        variant = rows.kernels.variant
        n = rows.n
        self.zoom = 2.0 ** min(PEAK_BITS - math.frexp(peak)[1], MOST_ZOOM_BITS[variant.value])
        self.depth = -(-rows.d // 4) * 4
        self.shift = None
        if not variant.sparse:
            self.shift = rows.backend.zeros(self.depth, rows.floats.dtype)
            self.shift[: rows.d] = rows.mean * self.zoom
        self.sizes = xp.empty(n, dtype=np.float32)
        self.row_errors = xp.empty(n, dtype=np.float32)
        peaks = xp.empty(n)
        scatters = xp.empty(n)
        outputs = (peaks, scatters, self.sizes, self.row_errors)
        rows.kernels.threads("gauge_rows", 8 * n, *rows.arguments, n, rows.mean, self.shift, self.zoom, *outputs)
        scatter = xp.sum(scatters)
        if variant.sparse:
            scatter = scatter + xp.sum((n - rows.columns[1]) * rows.mean * rows.mean)
        # The summary's scatter, least row peak and zero rows.
        least_peak = xp.min(xp.where(peaks > 0, peaks, xp.inf))
        self.facts = xp.stack([scatter, least_peak, xp.sum(peaks == 0, dtype=np.float64)])


class Screen:
    """The working memory for labelling `count` rows in each run of a wave. No method waits for the device."""

    # Only a screen that follows runs from pass to pass has these.
    keys: Array = None
    active: Array = None
    seen: Array = None
    reach: Array = None
    odometers: Array = None
    tensor: TensorScreen | None = None

    def __init__(self, rows: "CudaRows", offsets: np.ndarray, count: int):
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
        self.sizes, self.center_errors = empty(self.clusters, dtype=np.float32), empty(self.clusters)
        self.lineup, self.live_runs = empty(self.clusters, dtype=np.int32), empty(self.runs, dtype=np.int32)
        self.lifts = empty(self.clusters, dtype=np.float32)
        self.run_bounds = empty((self.runs, 4), dtype=np.float32)
        self.counts = empty(COUNTS, dtype=np.int32)
        self.found, self.runners_up = (empty((self.runs, count), dtype=np.int32) for _ in range(2))

    def use_tensor_cores(self, offsets: np.ndarray) -> None:
        """Screen in float16 first, if that pays and there is room. Such a screen cannot pass over a center."""
        rows = self.rows
        if worth_it(rows, self.count * self.clusters, lasting=self.keys is not None) and rows.halves:
            self.tensor = TensorScreen(rows.halves, rows, offsets, self.count)

    def remember(self) -> None:
        """Keep each row's lead from now on, so that later passes can skip it."""
        xp = self.rows.xp
        zeros = self.rows.backend.zeros
        self.keys = xp.full((self.runs, self.count), -np.inf, dtype=np.float32)
        self.active = xp.empty(self.count, dtype=np.int32)
        self.seen, self.reach, self.odometers = zeros(self.clusters), zeros(self.runs), zeros(self.clusters, np.float32)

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
        leads = (labels, self.keys, self.odometers)
        self.rows.kernels.threads("sift_rows", self.count, self.live_runs, self.counts, self.count, *leads, self.active)

    def leads(self, run: int, labels: Array) -> Array:
        """For rows with these stacked labels, a lower bound on how much farther, as a length, the runner-up is."""
        xp = self.rows.xp
        odometers = xp.take(xp.astype(self.odometers, np.float64), xp.maximum(labels, 0))
        return (self.keys[run] - odometers * (1 + 2.0**-22)) / self.rows.frame.zoom

    def _pack(self, centers: Array, drift: Array | None, live: Array) -> None:
        rows = self.rows
        kernels = self.rows.kernels
        frame = self.rows.frame
        view = (rows.metric, frame.shift, frame.zoom)
        gauges = (drift is None, self.sizes, self.lifts, self.center_errors)
        kernels.blocks("gauge_centers", self.clusters, centers, rows.d, *view, self.run_of, live, *gauges)
        wound = (drift, frame.zoom, self.seen, self.reach, self.odometers)
        plan = (self.run_bounds, self.live_runs, self.lineup, self.counts)
        kernels.blocks("plan_pass", self.runs, self.offsets, live, self.sizes, self.center_errors, *wound, *plan)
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
        return self.odometers, self.found, self.runners_up, self.keys

    def label_in_float32(self, slots: tuple, ids: Array | None, exclude: Array | None, misproved: Array | None) -> None:
        """With `misproved`, it also checks the labels that those slots have, and sets that flag if one is wrong."""
        rows = self.rows
        frame = self.rows.frame
        view = (frame.shift, frame.zoom, frame.sizes, frame.row_errors, frame.depth)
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
        rows.kernels.threads("settle", self.count * self.runs, *rows.arguments, *due, *exact, *doubts)
