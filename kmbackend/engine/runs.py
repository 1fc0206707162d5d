"""Runs that go through Lloyd's loop together, and what a finished one leaves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from kmbackend.backends.protocol import Array, BlockState, Centers, LloydState, Matrix
from kmbackend.numerics.centers import limb_sum, mean_centers
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.lazy import cached_property
from kmbackend.sources import Source
from kmbackend.sources.changes import changed_error

MEANS_TILE = 1 << 17  # values


class Stop(IntEnum):
    """Why a run ended."""

    RUNNING = 0
    STABLE = 1  # no label changed
    TOL = 2
    MAX_ITER = 3
    FEW_DISTINCT_ROWS = 4  # every row sits on a center, and some centers are left over
    PASSES = 5  # the search's budget is spent


@dataclass(frozen=True)
class Solution:
    """A finished run, on the host. Its centers and means are as `Source.widen` stores them."""

    centers: Matrix
    labels: np.ndarray
    objective: float
    n_iter: int
    stop: Stop
    weights: np.ndarray  # of the clusters
    means: Matrix | None = None  # of the labelled clusters, never renormalised; None if weighted or not kept

    @property
    def k(self) -> int:
        return len(self.weights)

    def start(self, source: Source) -> np.ndarray:
        """A copy of the centers, on the source's columns."""
        centers = source.narrow(self.centers)
        return centers.copy() if centers is self.centers else centers

    def kept(self, source: Source) -> "Solution":
        """The same, to be held until the job ends."""
        means = None if self.means is None else source.keep_centers(self.means)
        centers = source.keep_centers(self.centers)
        if centers is self.centers and means is self.means:
            return self
        return replace(self, centers=centers, means=means)


class RunBatch:
    """Runs that share each pass over the rows. A single fit is a batch of one.

    `n_iter`, `shift`, `stop` and `live` have an entry for each run, on the host.
    """

    def __init__(self, source: Source, starts: list[Array], brief: bool = False):
        self.source = source
        self.brief = brief  # see `Source.track`
        self.backend = source.backend
        self.scatter = source.moments.scatter
        self.start(starts)

    def start(self, starts: list[Array]) -> None:
        """Begin a run at each set of centers, in a batch that is new or released."""
        self.centers = Centers.stack(self.backend, starts)
        self.size = len(starts)
        self.refills = 0  # empty clusters that were given a row, in all runs
        self._weights: np.ndarray | None = None
        self.resume()

    def resume(self) -> None:
        """Make every run live again, from the centers that it has."""
        self.n_iter = np.zeros(self.size, np.int64)
        self.shift = np.array([np.inf] * self.size)  # squared, of the last update; infinite if centers were placed
        self.stop = [Stop.RUNNING] * self.size
        self.live = self.n_iter == 0

    def release(self) -> None:
        """Give up the runs' memory, until the next `start`."""
        del self.centers
        vars(self).pop("state", None)

    @cached_property
    def state(self) -> LloydState:
        """Made on first use, by when the starts have been freed."""
        return self.source.track(self.centers.offsets, self.brief)

    def assign(self, which: np.ndarray) -> None:
        """Give each row its nearest center, in the runs that the mask selects."""
        if np.count_nonzero(which):
            self._weights = None
            self.state.assign(self.centers, self.backend.asarray(which))

    def update(self) -> Array:
        """Move the live runs' centers. Their squared shifts stay on the device, so that nothing waits for it."""
        self.n_iter += self.live
        return self.state.update(self.centers, self.backend.asarray(self.live))

    def fast_forward(self, shift: Array, max_iter: int, least_shift: float) -> None:
        """Let the device go on from that update while nothing can happen, and note each run's latest shift."""
        most = max_iter - max(self.n_iter[self.live].tolist())
        self._weights = None
        done, self.shift = self.state.fast_forward(self.centers, shift, most, least_shift)
        self.n_iter += done

    def moved(self) -> np.ndarray:
        """The mask of the live runs whose centers have moved."""
        return self.live & (self.shift > 0)

    def live_runs(self) -> list[int]:
        runs: list[int] = self.live.nonzero()[0].tolist()
        return runs

    def retire(self, run: int, reason: Stop) -> None:
        """End a run, unless the reason is `RUNNING`."""
        self.stop[run] = reason
        self.live[run] = reason == Stop.RUNNING

    def objectives(self) -> np.ndarray:
        """Each run's weighted sum of costs."""
        objectives: np.ndarray = np.add.reduce(self.state.map(_objectives, self.centers.values))
        if not np.isfinite(objectives).all():  # the values were checked when the job began
            raise changed_error()
        return objectives

    def labels(self, run: int) -> np.ndarray:
        return joined(self.state.map(_labels, run))[0]

    def labels_at(self, ids: np.ndarray) -> np.ndarray:
        """The (runs, len(ids)) labels of some rows (ascending)."""
        return joined(self.state.map(_labels_at, ids))[0].T

    def weights(self) -> np.ndarray:
        """The weight of each of the stacked clusters. It may be a view, which the next assignment changes."""
        if self._weights is None:
            self._weights = limb_sum(self.backend.to_host(self.state.totals.cluster_weights))
        return self._weights

    def sizes(self) -> np.ndarray:
        """How firmly each center stands: its cluster's weight, or under cosine the length of its sum."""
        if self.source.geometry.metric != "cosine":
            return self.weights()
        host = self.backend.to_host
        totals = self.state.totals
        parts = spans(totals.sums.shape[0], self.source.d, self.backend.memory.tile)
        tiles = (host(limb_sum(totals.sums[part, ...])) for part in parts)
        return np.sqrt(np.concatenate([np.einsum("kd,kd->k", sums, sums) for sums in tiles]))

    def solution(self, run: int, objective: float) -> Solution:
        source = self.source
        totals = self.state.totals
        span = self.centers.span(run)
        # The means of sparse rows in memory are quicker to find again than to store.
        with_means = (
            source.geometry.center == "mean"
            and source.sample_weight is None
            and not (source.sparse and source.in_memory)
        )
        centers, cluster_weights, sums = self.backend.fetch(
            self.centers.of(run), totals.cluster_weights[span, ...], totals.sums[span if with_means else slice(0), ...]
        )
        means = _means(source, sums, cluster_weights, centers) if with_means else None
        labels = source.keep(self.labels(run))
        n_iter = int(self.n_iter[run])
        weights = np.array(limb_sum(cluster_weights))
        return Solution(source.widen(centers), labels, float(objective), n_iter, self.stop[run], weights, means)


def _means(source: Source, sums: np.ndarray, weights: np.ndarray, centers: np.ndarray) -> Matrix:
    """The clusters' means, as `Source.widen` stores them. They are made in tiles, since k may be vast."""
    means = np.empty(centers.shape)
    for part in spans(len(means), source.d, MEANS_TILE):
        means[part] = mean_centers(np, "euclidean", sums[part], weights[part], centers[part])
    return source.widen(means) if source.sparse else means


def joined(blocks: Sequence[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
    """The arrays that a mapped function returned for each block, end to end."""
    return blocks[0] if len(blocks) == 1 else tuple(np.concatenate(parts) for parts in zip(*blocks, strict=True))


def _objectives(block: BlockState, centers: Array) -> np.ndarray:
    return block.backend.to_host(block.backend.xp.sum(block.rows.costs(centers, block.labels, strip=128), axis=1))


def _labels(block: BlockState, run: int) -> tuple[np.ndarray]:
    return (block.backend.to_host(block.run_labels(run)),)


def _labels_at(block: BlockState, ids: np.ndarray) -> tuple[np.ndarray]:
    backend = block.backend
    labels = block.labels
    start = block.rows.start
    own = ids[(ids >= start) & (ids < start + labels.shape[1])] - start
    found = backend.to_host(backend.xp.take(labels, backend.asarray(own), axis=1)).T
    return (np.where(found < 0, found, found - block.offsets[:-1].astype(found.dtype)),)
