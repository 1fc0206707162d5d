"""The host's side of `kernels/assign.py`: the plan of a pass, and the labels and bounds that it keeps."""

from collections.abc import Callable

import numpy as np

from kmbackend.backends.cpu.kernels import assign, copying
from kmbackend.backends.cpu.kernels.loop import ROW_NS, SPARE_PAIRS
from kmbackend.backends.cpu.kernels.plan import FRESH, IDLE, PAIRS, SCANNED, Plan
from kmbackend.backends.cpu.kernels.sifting import BOX_ROWS
from kmbackend.backends.cpu.runtime.structs import aligned
from kmbackend.backends.cpu.runtime.thread_pool import Job
from kmbackend.backends.cpu.runtime.tiles import LANES
from kmbackend.backends.cpu.screening import Order, ScreenedRows, Screening
from kmbackend.backends.protocol import Shortlists
from kmbackend.numerics.lazy import cached_property

COPIED_ROWS = 1 << 16  # fewer labels are copied sooner than a kernel starts
TILE_BYTES = 1 << 20
TILE_NS = 20e6
SIFTED_ROWS = 1024  # in a tile, or up to four times as many where the centers are as many
TRIAL_ROWS = 64  # in each tile of the trial of an order
TRIAL_TILES = 16


def trial_passes(met: float, k: int) -> bool:
    """Whether meeting so many of k centers, with the sifting and the rows fetched out of turn, is quicker than all."""
    return 1.75 * met + 80 < k


class Assigner:
    """Makes the assignment passes over a block of rows, for the runs of one screen."""

    def __init__(self, rows: ScreenedRows, screening: Screening):
        self.rows = rows
        self.screening = screening
        offsets = screening.offsets.astype(np.int64)
        self.ks = np.diff(offsets)
        runs = len(self.ks)
        clusters = int(offsets[-1])
        self.plan = Plan(
            offsets=offsets,
            runs=runs,
            largest=self.ks.max(),
            together=runs if screening.small_centers else 1,
            action=np.zeros(runs, np.int32),
            every=np.arange(clusters, dtype=np.int32),
            fast=np.empty(clusters, np.int32),
            fast_count=np.zeros(runs, np.int32),
            drifts=np.zeros((clusters, 4), np.float32),
            min_gap=np.zeros(17 + clusters, np.float32),
            counters=np.zeros((runs, 8), np.int64),
        )

    def row_ns(self, k: float) -> float:
        return ROW_NS + (k + SPARE_PAIRS) * self.screening.pair_ns

    def _tile(self, count: int, k: float) -> int:
        """So many rows fit the cache, are over quickly, and leave several tiles for each thread."""
        in_cache = TILE_BYTES / self.screening.row_bytes
        in_time = max(TILE_NS / self.row_ns(k), assign.BUNDLE * LANES)
        for_balance = max(count / (6 * self.rows.backend.threads.count), 256)
        return max(64, int(min(in_cache, in_time, for_balance, 16384)) // 64 * 64)

    def state(self, runs: int, ids: np.ndarray | None = None, exclude: np.ndarray | None = None) -> assign.State:
        count = self.rows.n if ids is None else len(ids)
        shape = (runs, -(-count // 64) * 64)
        tile = self._tile(count, self.ks.sum())
        labels = aligned(shape, np.int32)
        if labels.size < COPIED_ROWS:
            labels.fill(-1)
        else:
            self.copy_labels(None, 0, labels)
        return assign.State(
            ids=ids,
            exclude=exclude,
            count=count,
            stride=shape[1],
            tile=tile,
            tiles=-(-count // tile),
            listed=None,
            members=None,
            boxes=None,
            by_row=None,
            labels=labels,
            earlier=np.empty(shape, np.int32),
            moved=np.empty((runs, shape[1] // 64), np.int64),
            lower=np.empty(shape, np.float32),
            gap=aligned(shape, np.float32),
        )

    def order(self, run: int, ids: np.ndarray | None = None) -> Order | None:
        """An order for the rows, if a few of them show that it spares most of the run's centers, which are packed."""
        order = self.screening.order(ids)
        if order is None:
            return None
        k = int(self.ks[run])
        tiles = min(1 + len(order.ids) // (32 * TRIAL_ROWS), TRIAL_TILES)
        first = (2 * np.arange(tiles) + 1) * (len(order.ids) // TRIAL_ROWS) // (2 * tiles) * TRIAL_ROWS
        places = (first[:, None] + np.arange(TRIAL_ROWS)).ravel()
        boxes = order.boxes[places[::BOX_ROWS] // BOX_ROWS]
        state = self.state(1, order.ids[places]).replace(boxes=boxes, tile=TRIAL_ROWS, tiles=tiles)
        counters = self._afresh(run, state, k)
        return order if trial_passes(counters[PAIRS] / max(counters[SCANNED], 1), k) else None

    def in_order(self, state: assign.State, order: Order) -> assign.State:
        """The state, with its rows in this order and their centers sifted."""
        tile = min(state.tile, SIFTED_ROWS * min(1 + int(self.ks.max()) // (4 * SIFTED_ROWS), 4))
        return state.replace(ids=order.ids, boxes=order.boxes, tile=tile, tiles=-(-state.count // tile))

    def copy_labels(self, labels: np.ndarray | None, first: int, out: np.ndarray) -> np.ndarray:
        task = copying.Labels(labels=labels, count=out.size, first=first, out=out)
        self.rows.backend.threads.run(copying.copy_labels, -(-out.size // copying.ROWS), out.size / 2, task)
        return out

    def job(self, plan: Plan, state: assign.State) -> tuple[Job, int]:
        """A pass, and its number of items."""
        screening = self.screening
        items = state.tiles * -(-plan.runs // plan.together)
        args = (
            self.rows.struct,
            screening.screen,
            screening.centers,
            screening.packed,
            plan,
            state,
        )
        return Job(assign.assign, *args), items

    def once(self, run: int, ids: np.ndarray | None, exclude: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """One run's nearest centers, by stacked index, with no bounds used; and the rows' gaps, in any order."""
        state = self.state(1, ids, None if exclude is None else np.ascontiguousarray(exclude, np.int32))
        order = self.order(run, ids) if exclude is None else None
        self._afresh(run, self.in_order(state, order) if order else state, self.ks[run])
        labels = state.labels[0, : state.count]
        if order:
            labels[order.places] = labels.copy()
        return labels, state.gap[0, : state.count]

    def labeller(self, count: int) -> Callable[[np.ndarray], np.ndarray]:
        """The labels of `once` for the only run, for batch after batch of so many rows. It is set up just once."""
        if self.screening.packed.columns is not None:  # each batch may get an order of its own
            return lambda ids: self.once(0, np.ascontiguousarray(ids, np.int64), None)[0]
        state = self.state(1, np.empty(count, np.int64))
        job, items = self.job(self.plan.replace(action=np.full(1, FRESH, np.int32)), state)
        time = count * self.row_ns(self.plan.largest)

        def labels(ids: np.ndarray) -> np.ndarray:
            state.ids[:] = ids
            state.labels.fill(-1)
            self.rows.backend.threads.share(job, items, time)
            return state.labels[0, :count].copy()

        return labels

    def among(self, ids: np.ndarray, shortlists: Shortlists, exclude: np.ndarray | None) -> np.ndarray:
        """See `Rows.nearest_among`. The screen must be `partial`, and have one run."""
        members, starts, row_starts = shortlists
        sizes = np.diff(starts)
        counts = np.diff(row_starts)
        k = float(sizes @ counts) / len(ids)
        tile = self._tile(len(ids), k)
        tiles = -(-counts // tile)
        lists = np.repeat(np.arange(len(counts)), tiles)
        first = row_starts[lists] + tile * (np.arange(len(lists)) - (np.cumsum(tiles) - tiles)[lists])
        stop = np.minimum(first + tile, row_starts[lists + 1])
        listed = np.column_stack([first, stop, starts[lists], sizes[lists]]).astype(np.int64)
        state = self.state(1, ids, None if exclude is None else np.ascontiguousarray(exclude, np.int32))
        members = np.ascontiguousarray(members, np.int32)
        self._afresh(0, state.replace(tile=tile, tiles=len(lists), listed=listed, members=members), k)
        labels = state.labels[0, : state.count]
        return labels if exclude is None else np.where(labels == exclude, -1, labels)

    @cached_property
    def _plan_for_one(self) -> Plan:
        action = np.zeros(len(self.ks), np.int32)
        return self.plan.replace(action=action, fast_count=action.copy(), counters=self.plan.counters.copy())

    def _afresh(self, run: int, state: assign.State, k: float) -> np.ndarray:
        """A pass for one run, with no bounds used, in which a row meets about k centers. Returns its counters."""
        plan = self._plan_for_one
        plan.action.fill(IDLE)
        plan.action[run] = FRESH
        plan.counters.fill(0)
        # A stride of 0 lets this run, whichever it is, use the state's only part.
        alone = state.replace(stride=0) if run else state
        job, items = self.job(plan, alone)
        self.rows.backend.threads.share(job, items, state.count * self.row_ns(k))
        return plan.counters[run]
