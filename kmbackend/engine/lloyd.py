"""Lloyd's algorithm, for a wave of runs at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from kmbackend.backends.protocol import Array, BlockState, Centers, LloydState, Matrix
from kmbackend.engine.empty import Refiller
from kmbackend.numerics.centers import limb_sum, mean_centers
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.lazy import cached_property
from kmbackend.sources import Source
from kmbackend.sources.changes import changed_error


class Stop(IntEnum):
    """Why a run ended."""

    RUNNING = 0
    STABLE = 1  # no label changed
    TOL = 2
    MAX_ITER = 3
    FEW_DISTINCT_ROWS = 4  # every row sits on a center, and some centers are left over


@dataclass(frozen=True)
class Solution:
    """A finished run, on the host. Its centers and means are as `Source.widen` stores them."""

    centers: Matrix
    labels: np.ndarray
    objective: float
    n_iter: int
    stop: Stop
    masses: np.ndarray  # each cluster's weight
    means: Matrix | None = None  # of the labelled clusters, never renormalised; None if weighted or not kept

    @property
    def k(self) -> int:
        return len(self.masses)

    def kept(self, source: Source) -> "Solution":
        """The same, to be held until the job ends."""
        means = None if self.means is None else source.keep_centers(self.means)
        return replace(self, centers=source.keep_centers(self.centers), means=means)


class RunBatch:
    """Runs that share each pass over the rows. A single fit is a wave of one."""

    def __init__(self, source: Source, starts: list[Array]):
        self.source = source
        self.backend = source.backend
        self._scatter = source.moments.scatter
        self.start(starts)

    def start(self, starts: list[Array]) -> None:
        """Begin a run at each set of centers, in a wave that is new or released."""
        self.centers = Centers.stack(self.backend, starts)
        self.size = len(starts)
        self.n_iter = np.zeros(self.size, np.int64)
        self.stop = np.zeros(self.size, np.int64)

    def release(self) -> None:
        """Give up the runs' memory, until the next `start`."""
        del self.centers
        vars(self).pop("tracker", None)

    @cached_property
    def tracker(self) -> LloydState:
        """Made on first use, by when the starts have been freed."""
        return self.source.track(self.centers.offsets)

    def converge(self, max_iter: int, tol: float, report: Callable[[int], None] | None = None) -> None:
        """Iterate until every run stops, with each row labelled by its nearest center.

        `tol` is scikit-learn's: a bound on the squared shift of the centers, relative to the mean column variance.
        `report` hears how many runs have finished. With a `max_iter` of 0, the rows are only assigned.
        """
        xp = self.backend.xp
        host = self.backend.to_host
        tracker = self.tracker
        centers = self.centers
        least_shift = tol * self._scatter / self.source.n / self.source.n_features
        n_iter = self.backend.zeros(self.size, xp.int64)
        stop = self.backend.zeros(self.size, xp.int64)
        live = stop == 0
        passes = 0
        refiller = Refiller(self.source, tracker, centers)
        stop += int(Stop.RUNNING if max_iter else Stop.MAX_ITER)
        while remaining := int(xp.count_nonzero(live)):
            if report:
                report(self.size - remaining)
            for _ in range(min(tracker.stride, max_iter + 1)):
                ending = stop != 0  # a run that was told to stop gets one last assignment
                count, has_empty, shift = tracker.step(centers, live, ending, max(max_iter - passes, 1), least_shift)
                moving = live & ~(has_empty | ending)
                passes = passes + count
                n_iter = xp.where(moving, n_iter + count, xp.where(live, n_iter + (count - 1), n_iter))
                if passes >= max_iter:
                    stop = xp.where(moving & (n_iter >= max_iter), int(Stop.MAX_ITER), stop)
                stop = xp.where(moving & (shift <= least_shift), int(Stop.TOL), stop)
                stop = xp.where(moving & (shift == 0), int(Stop.STABLE), stop)
                live = has_empty | (moving & (shift > 0))
            for run in np.flatnonzero(host(has_empty)).tolist():
                done = int(n_iter[run])
                if not refiller.refill(run, done):
                    live[run] = False
                    stop[run] = int(Stop.FEW_DISTINCT_ROWS)
                else:
                    stop[run] = int(Stop.RUNNING if done < max_iter else Stop.MAX_ITER)
        self.n_iter = host(n_iter)
        self.stop = host(stop)

    def objectives(self) -> np.ndarray:
        """Each run's weighted sum of costs."""
        objectives: np.ndarray = np.sum(self.tracker.map(_objectives, self.centers.values), axis=0)
        if not np.isfinite(objectives).all():  # the values were checked when the job began
            raise changed_error()
        return objectives

    def labels(self, run: int) -> np.ndarray:
        return joined(self.tracker.map(_labels, run))[0]

    def labels_at(self, ids: np.ndarray) -> np.ndarray:
        """The (runs, len(ids)) labels of some rows (ascending)."""
        return joined(self.tracker.map(_labels_at, ids))[0].T

    def sizes(self) -> np.ndarray:
        """How firmly each center stands: its cluster's weight, or under cosine the length of its sum."""
        host = self.backend.to_host
        totals = self.tracker.totals
        if self.source.geometry.metric != "cosine":
            return host(limb_sum(totals.mass))
        parts = spans(totals.sums.shape[0], self.source.d, self.backend.memory.tile)
        tiles = (host(limb_sum(totals.sums[part, ...])) for part in parts)
        return np.sqrt(np.concatenate([np.einsum("kd,kd->k", sums, sums) for sums in tiles]))

    def solution(self, run: int, objective: float) -> Solution:
        source = self.source
        host = self.backend.to_host
        totals = self.tracker.totals
        span = self.centers.span(run)
        centers = self.centers.of(run)
        means = None
        stop = Stop(self.stop[run])
        sums = totals.sums[span, ...]
        mass = totals.mass[span, ...]
        # The means of sparse rows at hand are quicker to find again than to store.
        if source.geometry.center == "mean" and source.sample_weight is None and not (source.sparse and source.at_hand):
            means = source.widen(host(mean_centers(self.backend.xp, "euclidean", sums, mass, centers)))
        labels = source.keep(self.labels(run))
        n_iter = int(self.n_iter[run])
        masses = np.array(host(limb_sum(mass)))
        return Solution(source.widen(host(centers)), labels, float(objective), n_iter, stop, masses, means)


def joined(blocks: Sequence[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
    """The arrays that a mapped function returned for each block, end to end."""
    return blocks[0] if len(blocks) == 1 else tuple(np.concatenate(parts) for parts in zip(*blocks, strict=True))


def _objectives(block: BlockState, centers: Array) -> np.ndarray:
    return block.backend.to_host(block.backend.xp.sum(block.rows.strip_costs(centers, block.labels, 128), axis=1))


def _labels(block: BlockState, run: int) -> tuple[np.ndarray]:
    return (block.backend.to_host(block.run_labels(run)),)


def _labels_at(block: BlockState, ids: np.ndarray) -> tuple[np.ndarray]:
    backend = block.backend
    labels = block.labels
    start = block.rows.start
    own = ids[(ids >= start) & (ids < start + labels.shape[1])] - start
    found = backend.to_host(backend.xp.take(labels, backend.asarray(own), axis=1)).T
    return (np.where(found < 0, found, found - block.offsets[:-1].astype(found.dtype)),)
