"""Rows that do not fit on their device: many blocks in one process."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any, TypeVar

import numpy as np

from kmbackend.backends.protocol import Array, Centres, Matrix, Tracker
from kmbackend.sources.budget import ROW_BYTES
from kmbackend.sources.shards import stack
from kmbackend.sources.shelf import Shelf
from kmbackend.sources.source import Source, cut_arguments
from kmbackend.sources.tracking import BlockedTracker, Ledger, clusters_of, packed

T = TypeVar("T")


class StreamedSource(Source):
    def __init__(self, shelf: Shelf, table: Any, sample_weight: np.ndarray | None):
        self.shelf, self.sample_weight = shelf, sample_weight
        self.backend, self.geometry, self.columns, self.d = shelf.backend, shelf.geometry, shelf.columns, shelf.d
        (self.n, self.n_features), self.dtype, self.sparse = table.shape, table.dtype, table.sparse
        self.spare, self._footprint = shelf.spare, shelf.footprint

    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        return [result for _, result in self.shelf.map(function, *args)]

    def fold(self, function: Callable[..., T], *args: Any) -> T:
        results = (
            function(self.shelf.rows(index), *cut_arguments(args, block.start, block.n))
            for index, block in enumerate(self.shelf.blocks)
        )
        return reduce(add, results)

    def stored(self, ids: np.ndarray) -> Matrix:
        return stack([rows for _, rows in self.shelf.stored(ids)])

    def track(self, offsets: np.ndarray) -> Tracker:
        return StreamedTracker(self, offsets)

    def wave_share(self, k: int) -> float:
        return self._footprint.share(k, self.d, self.grid.limbs)

    def budget_needed(self, centre_bytes: float) -> float:
        shelf = self.shelf
        if centre_bytes <= shelf.wave or self.backend.room() is not None:
            return centre_bytes
        # A larger budget also keeps more blocks: see the shares of a `Shelf`.
        rows = sum(ROW_BYTES * block.n + 2 * block.table.nbytes for block in shelf.blocks)
        return min(4 * centre_bytes, (centre_bytes + rows) / 0.75)

    def close(self) -> None:
        self.shelf.close()


class StreamedTracker(BlockedTracker):
    def __init__(self, source: StreamedSource, offsets: np.ndarray):
        super().__init__(source, offsets)
        self.ledger = Ledger(source.shelf, offsets, source.grid)

    def assign(self, centres: Centres, live: Array) -> None:
        if runs := self.runs(live):
            found = self.ledger.assign(centres, live)
            for span, place in packed(clusters_of(self.offsets, runs)):
                self.totals.sums[span, ...], self.totals.mass[span, ...] = (
                    found.sums[place, ...],
                    found.mass[place, ...],
                )

    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        return [result for _, result in self.ledger.map(function, *args)]

    def fold(self, function: Callable[..., T], *args: Any) -> T:
        return self.ledger.fold(function, *args)
