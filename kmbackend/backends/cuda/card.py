"""The back ends on a real card: everything that is particular to CuPy."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import array_api_compat.cupy
import cupy
import cupyx
import numpy as np

from kmbackend.backends.cuda.backend import KernelBackend
from kmbackend.backends.cuda.module import OPTIONS, Variant
from kmbackend.backends.lazy import cached_property
from kmbackend.backends.protocol import Array, Geometry, Matrix, Rows
from kmbackend.backends.reference import ReferenceBackend, is_sparse
from kmbackend.errors import CardError

PIECE = 16 << 20  # bytes that go through pinned memory at a time
COPIERS = 4  # one thread cannot fill pinned memory as fast as the card drains it
LARGEST_TILE = 1 << 26


class CupyBackend(ReferenceBackend):
    """The reference on CuPy. Its card is the current one until it is closed."""

    xp = array_api_compat.cupy

    def __init__(self, index: int):
        self.name, self.device = f"cuda:{index}", index
        self._before = cupy.cuda.runtime.getDevice()
        cupy.cuda.runtime.setDevice(index)
        # The reference holds several float64 tiles at once.
        self.tile = max(self.tile, min(LARGEST_TILE, self.room() // 256))

    def close(self) -> None:
        cupy.cuda.runtime.setDevice(self._before)

    def __exit__(self, *error: Any) -> None:
        self.close()
        _explain_memory(error[1], self.device)

    @property
    def csr(self) -> Any:
        from cupyx.scipy.sparse import csr_matrix

        return csr_matrix

    def load(self, matrix: Matrix, weights: np.ndarray | None, geometry: Geometry, start: int = 0) -> Rows:
        cupy.cuda.runtime.setDevice(self.device)  # the caller may be another thread than the one that opened it
        return super().load(matrix, weights, geometry, start)

    def asarray(self, array: Array, dtype: Any = None) -> Array:
        return to_card(array, self.device, dtype)

    def stage(self, matrix: Matrix) -> Matrix:
        with cupy.cuda.Device(self.device):
            if not is_sparse(matrix):
                return _copy_in(matrix, self.device)
            parts = tuple(_copy_in(part, self.device) for part in (matrix.data, matrix.indices, matrix.indptr))
            staged = self.csr(parts, shape=matrix.shape)
            cupy.cuda.get_current_stream().synchronize()  # the constructor may convert the indices
            return staged

    def to_host(self, array: Array) -> np.ndarray:
        return cupy.asnumpy(array)

    def room(self) -> int:
        with cupy.cuda.Device(self.device):
            pool = cupy.get_default_memory_pool()
            free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
            return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    @cached_property
    def _budget(self) -> int:
        return max(self.room() // 2, 1)

    def budget(self) -> int:
        """Half of what is free when the first wave is planned; the rest is for temporaries and sorted columns."""
        return self._budget


class CudaBackend(CupyBackend, KernelBackend):
    def function(self, variant: Variant, name: str) -> Any:
        return _function(variant, name, self.device)


@cache
def _function(variant: Variant, name: str, index: int) -> Any:
    """CuPy compiles a module once for each card, and keeps it on disk."""
    with cupy.cuda.Device(index):
        return cupy.RawModule(code=variant.source(), options=OPTIONS).get_function(name)


def to_card(array: Any, index: int, dtype: Any = None) -> Array:
    """`cupy.asarray`, on the current card, which is this one."""
    if isinstance(array, np.ndarray) and array.nbytes > PIECE and array.flags.c_contiguous:
        array = _copy_in(array, index)
    return cupy.asarray(array, dtype=dtype)


def _copy_in(host: np.ndarray, index: int) -> Array:
    """Copy an array to the current card, on a stream of its own so that kernels keep running.

    `cupy.asarray` would first copy all of it into pinned memory, which is slow to get and is never given back.
    """
    target = cupy.empty(host.shape, host.dtype)
    flat = np.ascontiguousarray(host).reshape(-1).view(np.uint8)
    stream = cupy.cuda.Stream(non_blocking=True)
    stream.wait_event(cupy.cuda.get_current_stream().record())  # queued kernels may still use the target's memory

    def copy(first: int) -> None:
        piece = flat[first : first + PIECE]
        with cupy.cuda.Device(index):
            pinned = cupyx.empty_pinned(PIECE, np.uint8)
            pinned[: len(piece)] = piece
            (target.data + first).copy_from_host_async(pinned.ctypes.data, len(piece), stream)
            stream.synchronize()

    with ThreadPoolExecutor(COPIERS) as pool:
        list(pool.map(copy, range(0, len(flat), PIECE)))
    return target


@contextmanager
def working_on(index: int) -> Iterator[None]:
    try:
        with cupy.cuda.Device(index):
            yield
    except (MemoryError, RuntimeError) as error:
        _explain_memory(error, index)
        raise


def _explain_memory(error: BaseException | None, index: int) -> None:
    """Raise a DeviceError if the error is the pool's, a sort's or the driver's way of running out of memory."""
    refusals = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
    if (
        isinstance(error, cupy.cuda.memory.OutOfMemoryError)
        or (isinstance(error, MemoryError) and "bad_alloc" in str(error))
        or (isinstance(error, refusals) and "out of memory" in str(error))
    ):
        raise CardError(
            f"cuda:{index} ran out of memory ({str(error).rstrip('.')})",
            "Free some, lower k, pass X from the host so that it can be streamed, or use device='cpu'",
        ) from None
