"""The tuned CPU back end."""

import math
from typing import Any

import numpy as np

from kmbackend.backends.cpu.dense import CpuDenseRows
from kmbackend.backends.cpu.sparse import CpuSparseRows
from kmbackend.backends.cpu.threads import Threads
from kmbackend.backends.protocol import Geometry, Matrix, Rows
from kmbackend.backends.reference import ReferenceBackend, is_sparse


class CpuBackend(ReferenceBackend):
    """The reference, with its hot operations in Numba.

    `cache_bytes` limits the screening copies of dense rows; blocks past it are encoded as they are scanned.
    """

    def __init__(self, n_threads: int | None = None, cache_bytes: float | None = None):
        self.threads = Threads(n_threads)
        self._room = math.inf if cache_bytes is None else cache_bytes

    def load(self, matrix: Matrix, weights: np.ndarray | None, geometry: Geometry, start: int = 0) -> Rows:
        weights = None if weights is None else np.ascontiguousarray(weights, np.float64)
        if is_sparse(matrix):
            return CpuSparseRows(self, matrix, weights, geometry, start)
        return CpuDenseRows(self, np.asarray(matrix), weights, geometry, start)

    def run(self, kernel: Any, items: int, nanoseconds: float, *args: Any) -> None:
        self.threads.run(kernel, items, nanoseconds, *args)

    def may_keep(self, size: int) -> bool:
        """Take that many bytes from the budget for screening copies, if it has them."""
        allowed = size <= self._room
        self._room -= size * allowed
        return allowed

    def close(self) -> None:
        self.threads.close()
