"""A device, as a job sees it."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np

from kmbackend.backends.executor import Executor
from kmbackend.backends.memory import MemoryModel
from kmbackend.backends.protocol import Array, Geometry, Matrix, Rows
from kmbackend.numerics.lazy import cached_property


class Backend(ABC):
    """A device and the kernels that run on it, for the length of one fit."""

    name: str  # "cpu" or "cuda:N"
    xp: Any = np  # the array-API namespace
    device: Any = None  # the `device` argument of its functions
    takes_sparse = True  # if not, a job on sparse rows runs on the CPU
    executor = Executor()

    @cached_property
    def memory(self) -> MemoryModel:
        """What rows and runs take here."""
        return MemoryModel()

    @abstractmethod
    def load(self, matrix: Matrix, weights: np.ndarray | None, geometry: Geometry, start: int = 0) -> Rows:
        """Put a block on the device. `start` is the index of its first row in the whole input."""

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray: ...

    def asarray(self, array: Array, dtype: Any = None) -> Array:
        """The array on the device, copied only if it must be."""
        return self.xp.asarray(array, dtype=dtype, device=self.device)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return self.xp.zeros(shape, dtype=dtype or self.xp.float64, device=self.device)

    def active(self) -> AbstractContextManager[Any]:
        """A context for this thread's work on the device, in which the device's failures are CardErrors."""
        return nullcontext()

    def stage(self, matrix: Matrix) -> Matrix:
        """Start a host block on its way to the device, for `load`. It is called from a background thread."""
        return matrix

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    def close(self) -> None:  # noqa: B027 (most back ends hold nothing)
        """Release threads and other resources."""
