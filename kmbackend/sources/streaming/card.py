"""Rows that are streamed through a card. Even a sample of them may be more than it has room for."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext

import numpy as np

from kmbackend.backends.protocol import Backend, Rows
from kmbackend.numerics.lazy import cached_property
from kmbackend.sources.memory import DevicePlan
from kmbackend.sources.shards import Shards
from kmbackend.sources.source import MemorySource, Source
from kmbackend.sources.streaming.block_cache import BlockCache, Segment
from kmbackend.sources.streaming.source import StreamedSource


class CardSource(StreamedSource):
    plan: DevicePlan

    def __init__(
        self,
        cache: BlockCache,
        table: Shards,
        weights: np.ndarray | None,
        open_cpu: Callable[[], AbstractContextManager[Backend]],
    ):
        super().__init__(cache, table, weights)
        self._open_cpu = open_cpu
        self._opened = ExitStack()
        self.most_gathered = max(block.n for block in cache.blocks)

    @cached_property
    def _cpu(self) -> Backend:
        self.notes += (f"samples for seeding or scores did not fit on {self.device}, and were worked on by the CPU",)
        return self._opened.enter_context(self._open_cpu())

    def sample(self, ids: np.ndarray | None = None) -> Rows:
        ids = np.arange(self.n) if ids is None else ids
        matrix = self.stored(ids)
        backend = self.backend if self.plan.fits_sample(matrix, medians=False) else self._cpu
        return backend.load(matrix, None if self.sample_weight is None else self.sample_weight[ids], self.geometry)

    def subset(self, ids: np.ndarray, weights: np.ndarray | None = None) -> Source:
        matrix = self._held(ids)
        if self.plan.fits_sample(matrix, self.geometry.center == "median"):
            rows = self.backend.load(matrix, weights, self.geometry)
            return MemorySource(rows, weights, self.n_features, self.columns, self.home, self.spare)
        table = Shards.of(matrix)
        cache = BlockCache(self.plan.for_blocks(), self.geometry, [Segment(0, table, weights)], None)
        subset = CardSource(cache, table, weights, lambda: nullcontext(self._cpu))
        subset.columns = self.columns
        subset.n_features = self.n_features
        return subset

    def close(self) -> None:
        super().close()
        self._opened.close()
