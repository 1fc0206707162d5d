"""The screens that prove most labels, and the exact check of the rest (kernels/plan.cu, nearest.cu and settle.cu)."""

from typing import NamedTuple, Protocol

import numpy as np

from kmbackend.backends.cuda.kernel_rows import SCAN_THREADS, KernelRows
from kmbackend.backends.cuda.module import COUNTS, DOUBT_CHUNK, PANEL, SIFT_CHUNK
from kmbackend.backends.protocol import Array

READ_COST = PANEL // 2  # in scores: the float32 screen works on no fewer centers for a row that it reads


class FirstScreen(Protocol):
    """A screen that goes ahead of the float32 one, and lists the rows that it leaves in doubt."""

    doubtful: Array
    read_cost: int

    def pack(self, screen: "Screen", packing: tuple) -> None: ...

    def label(self, screen: "Screen", ids: Array | None) -> None: ...


class Live(NamedTuple):
    """The runs of a pass: those that are `chosen`, or else those whose `shifts` exceed the least, or else all."""

    chosen: Array | None = None
    shifts: Array | None = None
    least_shift: float = 0.0


class Screen:
    """The working memory for labelling `count` rows in each run of a batch. No method waits for the device."""

    # Only a screen that follows runs from pass to pass has these.
    labels: Array = None  # before the latest pass
    keys: Array = None
    stale: Array = None  # for each run, a list of the rows that may have left their center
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
        self.threads = max(count, min(count * self.runs, 2 * SCAN_THREADS))  # of a screen, which loops over its work
        self.offsets = backend.asarray(offsets.astype(np.int32))
        self.run_of = backend.asarray(np.repeat(np.arange(self.runs, dtype=np.int32), np.diff(offsets)))
        padded = -(-self.clusters // PANEL) * PANEL
        self.panels = empty(padded * rows.frame.depth + PANEL, dtype=np.float32)  # reads may pass the last one's edge
        self.bias = empty(padded + PANEL, dtype=np.float32)
        self.sizes = empty(self.clusters, dtype=np.float32)
        self.lifts = empty(self.clusters, dtype=np.float32)
        self.lineup = empty(self.clusters, dtype=np.int32)  # the centers of `live_runs`
        self.live = empty(self.runs, dtype=bool)  # in the latest pass
        self.live_runs = empty(self.runs, dtype=np.int32)
        # How many rows are at the front of each run's `stale` list, at its back, and on the first screen's list.
        self.stale_rows, self.partial_rows, self.doubtful_rows = empty((3, self.runs), dtype=np.int32)
        self.run_peaks = backend.zeros((self.runs, 4))
        self.run_plans = empty((self.runs, 6), dtype=np.float32)
        self.counts = empty(COUNTS, dtype=np.int32)
        self.found = empty((self.runs, count), dtype=np.int32)
        self.runners_up = empty((self.runs, count), dtype=np.int32)

    def remember(self) -> None:
        """Keep each row's lead from now on, so that later passes can skip it."""
        backend = self.rows.backend
        self.keys = backend.unset((self.runs, self.count), np.float32)
        self.stale = backend.xp.empty((self.runs, self.count), dtype=np.int32)
        self.seen = backend.zeros(self.clusters)
        self.run_drifts = backend.zeros(self.runs)
        self.drifts = backend.zeros((self.clusters, 3), np.float32)

    def nearest(self, centers: Array, ids: Array | None, exclude: Array | None) -> None:
        """Fill `found` with the stacked index of each row's nearest center."""
        exact = self.rows.exact(centers)
        self.prepare(exact[0], None, Live(), None)
        self._label(exact, ids, exclude)

    def follow(self, centers: Array, paths: Array, live: Live, labels: Array) -> None:
        """The same, but only for the rows that may have left their `labels`, which it lists in `stale`.

        `paths` is how far each center has moved in all.
        """
        exact = self.rows.exact(centers)
        self.prepare(exact[0], paths, live, labels)
        self._label(exact, None, None)

    def prepare(self, centers: Array, paths: Array | None, live: Live, labels: Array | None) -> None:
        """The part of a pass that comes before any row is read."""
        rows = self.rows
        kernels = rows.kernels
        frame = rows.frame
        view = (rows.metric, frame.shift, frame.scale)
        runs = (self.offsets, self.run_of, *live, paths, self.seen, self.live)
        lists = (self.stale_rows, self.partial_rows, self.doubtful_rows)
        gauges = (self.sizes, self.lifts, self.run_peaks)
        kernels.blocks("gauge_centers", self.clusters, centers, rows.d, *view, *runs, *lists, *gauges)
        self.labels = labels
        lengths = (None if labels is None else self.stale_rows, self.partial_rows)
        if labels is not None:
            leads = (labels, self.keys, paths, frame.scale, self.run_drifts, self.run_peaks)
            sifting = (self.runs, self.offsets, self.live, self.count, *leads, self.stale, *lengths)
            kernels.tasks("sift_rows", self.count, self.runs, *sifting, chunk=SIFT_CHUNK)
        work = (self.offsets, self.live, *lengths, self.count, self.tensor.read_cost if self.tensor else READ_COST)
        moves = (paths, self.seen, frame.scale, self.run_peaks, self.run_drifts, self.drifts)
        kernels.blocks("plan_pass", self.runs, *work, *moves, self.run_plans, self.live_runs, self.lineup, self.counts)
        packing = (centers, rows.d, frame.depth, *view, self.sizes, self.lineup, self.counts, self.panels, self.bias)
        if self.tensor:
            self.tensor.pack(self, packing)
        else:
            kernels.threads("pack_centers", len(self.panels) // 4, *packing)

    def leads(self, run: int, labels: Array) -> Array:
        """For rows with these stacked labels, a lower bound on how much farther, as a length, the runner-up is."""
        xp = self.rows.xp
        drifts = xp.take(xp.astype(self.drifts[:, 1], np.float64), xp.maximum(labels, 0))
        return (self.keys[run] - drifts * (1 + 2.0**-22)) / self.rows.frame.scale

    @property
    def due(self) -> tuple:
        """What the kernels declare as PASS."""
        return self.offsets, self.live_runs, self.counts, self.stale, self.stale_rows, self.partial_rows, self.count

    @property
    def verdicts(self) -> tuple:
        """What the kernels declare as VERDICTS."""
        return self.labels, self.drifts, self.found, self.runners_up, self.keys

    def label_in_float32(self, ids: Array | None, exclude: Array | None, doubtful: Array | None = None) -> None:
        """Given the first screen's lists, it takes only their rows, and checks the labels that those have."""
        rows = self.rows
        frame = rows.frame
        slots = self.due
        misproved = None
        if doubtful is not None:
            slots = (self.offsets, self.live_runs, self.counts, doubtful, self.doubtful_rows, None, self.count)
            misproved = rows.backend.misproved
        view = (frame.shift, frame.scale, frame.sizes, frame.row_errors, frame.depth)
        centers = (self.panels, self.bias, self.lineup, self.run_plans)
        results = (*self.verdicts, misproved)
        rows.kernels.threads("screen", self.threads, *rows.arguments, *slots, ids, exclude, *view, *centers, *results)

    def _label(self, exact: tuple[Array, Array | None], ids: Array | None, exclude: Array | None) -> None:
        rows = self.rows
        if self.tensor:
            self.tensor.label(self, ids)
        self.label_in_float32(ids, exclude, self.tensor.doubtful if self.tensor else None)
        doubts = (*self.due, *exact, ids, exclude, self.runners_up, self.found)
        rows.kernels.tasks("settle", self.count, self.runs, *rows.arguments, *doubts, chunk=DOUBT_CHUNK)
