"""Following runs over many blocks. Sums are exact, so the blocks' totals add up to those of the whole."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import reduce
from operator import add
from typing import Any, TypeVar

import numpy as np

from kmbackend.backends.protocol import Array, BlockState, Centers, Rows, Totals
from kmbackend.backends.update import UpdatingState
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.sources.memory import STATE_BYTES, TOTALS_COPIES, totals_bytes
from kmbackend.sources.source import Source
from kmbackend.sources.streaming.block_cache import BlockCache
from kmbackend.sources.streaming.medians import find_medians

T = TypeVar("T")


def clusters_of(offsets: np.ndarray, runs: list[int]) -> list[slice]:
    """The stacked centers of these runs (ascending), in as few slices as there can be."""
    spans: list[slice] = []
    for run in runs:
        joined = spans and spans[-1].stop == offsets[run]
        spans.append(slice(spans.pop().start if joined else int(offsets[run]), int(offsets[run + 1])))
    return spans


def packed(spans: list[slice]) -> Iterator[tuple[slice, slice]]:
    """Each span, and its place when they are laid end to end."""
    first = 0
    for span in spans:
        stop = first + span.stop - span.start
        yield span, slice(first, stop)
        first = stop


def add_totals(totals: Totals, span: slice, other: Totals, place: slice) -> None:
    totals.sums[span, ...] += other.sums[place, ...]
    totals.cluster_weights[span, ...] += other.cluster_weights[place, ...]


class MultiBlockState(UpdatingState):
    """The update step of a source with many blocks. The medians of all live runs share their passes."""

    def __init__(self, source: Source, offsets: np.ndarray, exact_sum: ExactSum):
        super().__init__(source.backend, source.geometry, offsets, exact_sum, source.d)
        self.source = source
        self._medians = np.empty((0, 0))

    @abstractmethod
    def fold(self, function: Callable[..., T], *args: Any) -> T:
        """The sum of what `map` would return, without holding it all."""

    def update(self, centers: Centers, live: Array) -> Array:
        runs = self.runs(live) if self.geometry.center == "median" else []
        if runs:
            self._medians = np.array(self.backend.to_host(centers.values))
            clusters = np.concatenate([np.arange(self.offsets[run], self.offsets[run + 1]) for run in runs])
            find_medians(self.fold, clusters, self._medians, self.source.summary.column_peaks, self.source.spare)
        return super().update(centers, live)

    def medians(self, centers: Centers, run: int) -> Array:
        return self._medians[centers.span(run)]


class BlockStates:
    """The labels and totals of one cache's blocks."""

    def __init__(self, cache: BlockCache, offsets: np.ndarray, exact_sum: ExactSum):
        self.cache = cache
        self.offsets = offsets
        self.backend = cache.backend
        clusters = int(offsets[-1])
        runs = len(offsets) - 1
        self._width = cache.d if cache.geometry.center == "mean" else 0
        self._shared = Totals.zeros(self.backend, exact_sum, clusters, self._width)  # of all labels-only blocks
        self.states: list[BlockState] = []
        room = cache.footprint.budget - runs * cache.footprint.labelled_rows
        totals = totals_bytes(clusters, cache.d, exact_sum.limbs)
        costs = [STATE_BYTES * runs * block.n + totals for block in cache.blocks]
        if sum(costs) + 2 * totals > room:  # for the shared totals, and a whole state in passing
            room -= TOTALS_COPIES * totals
        for index, block in enumerate(cache.blocks):
            room -= costs[index]
            if block.resident and room >= 0 and not cache.plan.is_crowded():
                self.states.append(cache.rows(index).track(offsets, exact_sum))
            else:
                self.states.append(LabelsOnlyState(cache, index, offsets, self._shared))

    def assign(self, centers: Centers, live: Array) -> Totals:
        """Label the rows in the live runs, and return those runs' totals, laid end to end."""
        spans = clusters_of(self.offsets, np.flatnonzero(self.backend.to_host(live)).tolist())
        count = sum(span.stop - span.start for span in spans)
        found = Totals.zeros(self.backend, self._shared.exact_sum, count, self._width)
        for state in self.states:
            state.assign(centers, live)
        whole = [state.totals for state in self.states if not isinstance(state, LabelsOnlyState)]
        for totals in [*whole, self._shared]:
            for span, place in packed(spans):
                add_totals(found, place, totals, span)
        return found

    def map(self, function: Callable[..., T], *args: Any) -> list[tuple[int, T]]:
        return list(self._each(function, args))

    def fold(self, function: Callable[..., T], *args: Any) -> T:
        return reduce(add, (result for _, result in self._each(function, args)))

    def _each(self, function: Callable[..., T], args: tuple[Any, ...]) -> Iterator[tuple[int, T]]:
        for block, state in zip(self.cache.blocks, self.states, strict=True):
            yield block.start, function(state, *args)


class LabelsOnlyState(UpdatingState, BlockState):
    """A block that keeps only its labels between passes, a byte or two each, on the host.

    It has no bounds to skip rows by, but still moves only the rows that changed between sums. Its rows are read
    only if they are asked for.
    """

    def __init__(self, cache: BlockCache, index: int, offsets: np.ndarray, totals: Totals):
        self.backend = cache.backend
        self.geometry = cache.geometry
        self.offsets = offsets
        self.totals = totals
        self._cache = cache
        self._index = index
        n = cache.blocks[index].n
        self._saved = [np.full(n, -1, np.min_scalar_type(-int(k))) for k in np.diff(offsets)]

    @property
    def rows(self) -> Rows:  # type: ignore[override]
        return self._cache.rows(self._index)

    @property
    def labels(self) -> Array:
        return self.backend.xp.stack([self._stacked(run, int(self.offsets[run])) for run in range(len(self._saved))])

    def run_labels(self, run: int) -> Array:
        return self.backend.xp.astype(self.backend.asarray(self._saved[run]), self.backend.xp.int32)

    def _stacked(self, run: int, first: int) -> Array:
        labels = self.run_labels(run)
        return self.backend.xp.where(labels < 0, labels, labels + first)

    def assign(self, centers: Centers, live: Array) -> None:
        runs = self.runs(live)
        xp = self.backend.xp
        own = Centers.stack(self.backend, [centers.of(run) for run in runs])
        state = self.rows.track(own.offsets, self.totals.exact_sum)
        for place, run in enumerate(runs):
            state.labels[place, :] = self._stacked(run, int(own.offsets[place]))
        state.assign(own, xp.ones(len(runs), dtype=xp.bool, device=self.backend.device))
        for span, part in packed(clusters_of(self.offsets, runs)):
            add_totals(self.totals, span, state.totals, part)
        for place, run in enumerate(runs):
            saved = self._saved[run]
            saved[:] = self.backend.to_host(xp.astype(state.run_labels(place), getattr(xp, saved.dtype.name)))

    def medians(self, centers: Centers, run: int) -> Array:
        raise TypeError("a block's medians are not its clusters': update the state of the whole source")
