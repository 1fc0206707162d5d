"""Rows that fit on their device: one block."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from kmbackend.backends.protocol import Rows, Tracker
from kmbackend.sources.source import Source

T = TypeVar("T")


class MemorySource(Source):
    def __init__(
        self,
        rows: Rows,
        sample_weight: np.ndarray | None,
        n_features: int,
        columns: np.ndarray | None = None,
        gpu: int | None = None,
    ):
        self.rows, self.sample_weight = rows, sample_weight
        self.backend, self.geometry, self.n, self.d = rows.backend, rows.geometry, rows.n, rows.d
        self.n_features, self.columns, self.gpu = n_features, columns, gpu
        self.dtype = np.dtype(str(rows.matrix.dtype).rpartition(".")[2])

    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        return [function(self.rows, *args)]

    def subset(self, ids: np.ndarray, weights: np.ndarray | None = None) -> Source:
        rows = self.backend.load(self.rows.subset(ids), weights, self.geometry)
        return MemorySource(rows, weights, self.n_features, self.columns, self.gpu)

    def gather(self, ids: np.ndarray | None = None) -> Rows:
        if ids is None:
            return self.rows
        weights = None if self.sample_weight is None else self.sample_weight[ids]
        return self.backend.load(self.rows.subset(ids), weights, self.geometry)

    def track(self, offsets: np.ndarray) -> Tracker:
        return self.rows.track(offsets, self.grid)

    def wave_share(self, k: int) -> float:
        return self.rows.run_bytes(k, self.grid) / self.backend.budget()
