"""The tuned CPU back end."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kmbackend.backends.cpu.dense import CpuDenseRows
from kmbackend.backends.cpu.memory import CpuMemory
from kmbackend.backends.cpu.rows import ThreadedBackend
from kmbackend.backends.cpu.runtime.structs import aligned
from kmbackend.backends.cpu.sparse import CpuSparseRows
from kmbackend.backends.cpu.threads import Threads
from kmbackend.backends.executor import Executor
from kmbackend.backends.protocol import Geometry, Matrix, Rows, T
from kmbackend.errors import InputError
from kmbackend.numerics.sparsity import is_sparse

MOST_ROWS = 2**31 - 128  # kernels number a block's rows in 32 bits


class ThreadExecutor(Executor):
    def __init__(self, threads: Threads):
        self._threads = threads

    def map(self, function: Callable[[Any], T], items: list[Any], most: int) -> list[T]:
        return self._threads.map(function, items, most)

    def shares_passes(self, sparse: bool) -> bool:
        return not sparse  # a sparse run's centers are larger than a tile of rows


class CpuBackend(ThreadedBackend):
    """Dense blocks that get no room for a screening copy are encoded as they are scanned."""

    def __init__(self, n_threads: int | None = None, cache_bytes: float = math.inf):
        self.threads = Threads(n_threads)
        self.executor = ThreadExecutor(self.threads)
        self.memory = CpuMemory()
        self.memory.allow(cache_bytes)

    def load(self, matrix: Matrix, weights: np.ndarray | None, geometry: Geometry, start: int = 0) -> Rows:
        if matrix.shape[0] > MOST_ROWS:
            raise InputError(
                f"a block of {matrix.shape[0]} rows is past the limit of {MOST_ROWS}; set `memory` to stream it"
            )
        weights = None if weights is None else np.ascontiguousarray(weights, np.float64)
        if is_sparse(matrix):
            return CpuSparseRows(self, matrix, weights, geometry, start)
        return CpuDenseRows(self, np.asarray(matrix), weights, geometry, start)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = None) -> np.ndarray:
        if isinstance(shape, int):
            return np.zeros(shape, dtype)
        return aligned(shape, dtype or np.float64, np.zeros)

    def write_rows(self, array: np.ndarray, ids: np.ndarray, values: np.ndarray) -> None:
        array[ids] = values

    def close(self) -> None:
        self.threads.close()
