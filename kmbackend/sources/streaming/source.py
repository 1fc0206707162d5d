"""Rows that do not fit on their device: many blocks in one process."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any, TypeVar

import numpy as np

from kmbackend.backends.protocol import Array, Centers, LloydState, Matrix
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.sources.shards import stack
from kmbackend.sources.source import Source, cut_arguments
from kmbackend.sources.streaming.block_cache import BlockCache
from kmbackend.sources.streaming.state import BlockStates, MultiBlockState, clusters_of, packed

T = TypeVar("T")


class StreamedSource(Source):
    def __init__(self, cache: BlockCache, table: Any, sample_weight: np.ndarray | None):
        self.cache = cache
        self.plan = cache.plan
        self.sample_weight = sample_weight
        self.backend = cache.backend
        self.geometry = cache.geometry
        self.columns = cache.columns
        self.d = cache.d
        self.n, self.n_features = table.shape
        self.dtype = table.dtype
        self.sparse = table.sparse
        self.spare = cache.plan.spare
        self._footprint = cache.footprint

    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        return [result for _, result in self.cache.map(function, *args)]

    def fold(self, function: Callable[..., T], *args: Any) -> T:
        results = (
            function(self.cache.rows(index), *cut_arguments(args, block.start, block.n))
            for index, block in enumerate(self.cache.blocks)
        )
        return reduce(add, results)

    def stored(self, ids: np.ndarray) -> Matrix:
        return stack([rows for _, rows in self.cache.stored(ids)])

    def track(self, offsets: np.ndarray, brief: bool = False) -> LloydState:
        return StreamedState(self, offsets, self.rough_sum if brief else self.exact_sum)

    def batch_share(self, k: int) -> float:
        return self._footprint.share(k, self.d, self.exact_sum.limbs)

    def budget_needed(self, center_bytes: float) -> float:
        if center_bytes <= self._footprint.budget:
            return center_bytes
        return self.plan.budget_needed([block.table for block in self.cache.blocks], center_bytes)

    def close(self) -> None:
        self.cache.close()


class StreamedState(MultiBlockState):
    def __init__(self, source: StreamedSource, offsets: np.ndarray, exact_sum: ExactSum):
        super().__init__(source, offsets, exact_sum)
        self.blocks = BlockStates(source.cache, offsets, exact_sum)

    def assign(self, centers: Centers, live: Array) -> None:
        if runs := self.runs(live):
            found = self.blocks.assign(centers, live)
            for span, place in packed(clusters_of(self.offsets, runs)):
                self.totals.sums[span, ...] = found.sums[place, ...]
                self.totals.cluster_weights[span, ...] = found.cluster_weights[place, ...]

    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        return [result for _, result in self.blocks.map(function, *args)]

    def fold(self, function: Callable[..., T], *args: Any) -> T:
        return self.blocks.fold(function, *args)
