"""CuPy's side of a card: the reference back end on it, copies to and from it, and its failures."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import array_api_compat.cupy
import cupy
import cupyx
import numpy as np

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.cuda import memory
from kmbackend.backends.cuda.detection import gist
from kmbackend.backends.memory import MemoryModel
from kmbackend.backends.protocol import Array, Backend, Geometry, Matrix, Rows
from kmbackend.errors import CardError
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.sparsity import is_sparse

PIECE = 16 << 20  # bytes that go through pinned memory at a time
SMALL_RESULT = 1 << 22  # bytes that come back through pinned memory, which holds up the host only once
COPIERS = 4  # one thread cannot fill pinned memory as fast as the card drains it
HOST_PRODUCTS = 1 << 20  # NumPy is done with these in about the time that loading them takes
SMALLEST_TILE = 1 << 12
LARGEST_TILE = 1 << 26

in_job: ContextVar[bool] = ContextVar("in_job", default=False)  # whether this thread is working on a card


class CupyMemory(MemoryModel):
    def __init__(self, index: int):
        self._index = index
        free = self.free()
        self.tile = min(max(free // 256, SMALLEST_TILE), LARGEST_TILE)  # several float64 tiles are held at once
        self.working_bytes = max(free // 4, 1)  # rows take up to half, and the rest is for temporaries

    def free(self) -> int:
        with cupy.cuda.Device(self._index):
            return memory.room()


class CupyBackend(ArrayBackend):
    """The reference on CuPy. Its card is the current one until it is closed."""

    xp = array_api_compat.cupy
    memory_model = CupyMemory

    def __init__(self, index: int):
        self.name = f"cuda:{index}"
        self.device = index
        with explaining_failures(index):
            self.memory = self.memory_model(index)
            self._before = cupy.cuda.runtime.getDevice()
            cupy.cuda.runtime.setDevice(index)
            self._stream = cupy.cuda.get_current_stream()
            self._stream.wait_event(cupy.cuda.Stream.null.record())  # where Dask's threads compute chunks

    @contextmanager
    def active(self) -> Iterator[None]:
        """Every thread of a job queues its work on the stream of the one that opened the back end."""
        with working_on(self.device), self._stream:
            yield

    def close(self) -> None:
        memory.give_back(self.device)
        with suppress(cupy.cuda.runtime.CUDARuntimeError):  # from a card that has failed, and has said so
            cupy.cuda.runtime.setDevice(self._before)

    @property
    def csr(self) -> Any:
        from cupyx.scipy.sparse import csr_matrix

        return csr_matrix

    def load(self, matrix: Matrix, weights: np.ndarray | None, geometry: Geometry, start: int = 0) -> Rows:
        return super().load(self.placed(matrix), weights, geometry, start)

    def placed(self, matrix: Matrix) -> Matrix:
        """A block on the card, as it is stored."""
        cupy.cuda.runtime.setDevice(self.device)  # the caller may be another thread than the one that opened it
        if not is_sparse(matrix):
            return self.asarray(matrix)
        parts = (self.asarray(part, dtype) for part, dtype in _csr_parts(matrix))
        return self.csr(tuple(parts), shape=matrix.shape)

    def asarray(self, array: Array, dtype: Any = None) -> Array:
        return to_card(array, self.device, dtype)

    def stage(self, matrix: Matrix) -> Matrix:
        with self.active():
            if not is_sparse(matrix):
                return _copy_in(matrix, self.device, matrix.dtype)
            parts = (_copy_in(part, self.device, dtype) for part, dtype in _csr_parts(matrix))
            return self.csr(tuple(parts), shape=matrix.shape)

    def to_host(self, array: Array) -> np.ndarray:
        return self.fetch(array)[0]

    def fetch(self, *arrays: Array) -> list[np.ndarray]:
        """Small arrays are queued on their way to pinned memory, so that the host waits once for them all."""
        small = [_is_small(array, self.device) for array in arrays]
        with cupy.cuda.Device(self.device):
            pinned = {
                place: array.get(out=cupyx.empty_pinned(array.shape, array.dtype), blocking=False)
                for place, array in enumerate(arrays)
                if small[place]
            }
            if pinned:
                cupy.cuda.get_current_stream().synchronize()
        return [np.array(pinned[place]) if small[place] else cupy.asnumpy(array) for place, array in enumerate(arrays)]

    def write_rows(self, array: Array, ids: np.ndarray, values: np.ndarray) -> None:
        array[self.asarray(ids)] = self.asarray(values)

    def for_work(self, products: float) -> Backend:
        return self if products > HOST_PRODUCTS else ArrayBackend()


def _is_small(array: Any, index: int) -> bool:
    """Whether it is a small result on that card, which CuPy will copy from as it lies."""
    own = isinstance(array, cupy.ndarray) and array.device.id == index
    return bool(own and array.flags.c_contiguous and 0 < array.nbytes <= SMALL_RESULT)


def _csr_parts(matrix: Matrix) -> list[tuple[Array, Any]]:
    """A CSR matrix's arrays, each with the type in which it goes to the card."""
    index = np.int32 if max(matrix.nnz, *matrix.shape) < 2**31 else np.int64
    return [(matrix.data, matrix.dtype), (matrix.indices, index), (matrix.indptr, index)]


def to_card(array: Any, index: int, dtype: Any = None) -> Array:
    """`cupy.asarray`, on the current card, which is this one."""
    if isinstance(array, np.ndarray) and array.nbytes > PIECE and array.flags.c_contiguous:
        return _copy_in(array, index, dtype or array.dtype)
    if isinstance(array, cupy.ndarray) and array.device.id != index:
        # CuPy's copy between cards does not wait for the work that fills its source.
        return to_card(from_card(array), index, dtype)
    if isinstance(array, np.ndarray):
        array = np.asarray(array, dtype)  # on the card, each conversion is a kernel to compile
    return cupy.asarray(array, dtype=dtype)


def _copy_in(host: np.ndarray, index: int, dtype: Any) -> Array:
    """Copy an array to the current card, on a stream of its own so that kernels keep running.

    `cupy.asarray` would first copy all of it into pinned memory, which is slow to get and is never given back.
    """
    target = cupy.empty(host.shape, dtype)
    flat = np.ascontiguousarray(host).reshape(-1)
    step = PIECE // target.itemsize
    stream = cupy.cuda.Stream(non_blocking=True)
    stream.wait_event(cupy.cuda.get_current_stream().record())  # queued kernels may still use the target's memory

    def copy(first: int) -> None:
        piece = flat[first : first + step]
        with cupy.cuda.Device(index):
            pinned = cupyx.empty_pinned(step, target.dtype)[: len(piece)]
            pinned[:] = piece
            (target.data + first * target.itemsize).copy_from_host_async(pinned.ctypes.data, pinned.nbytes, stream)
            stream.synchronize()

    with ThreadPoolExecutor(COPIERS) as pool:
        list(pool.map(copy, range(0, len(flat), step)))
    return target


def from_card(array: Any) -> Any:
    """A host copy of a CuPy array or sparse matrix, which asks next to no memory of its card."""
    sparse = not isinstance(array, cupy.ndarray)
    with working_on((array.data if sparse else array).device.id):
        if sparse:
            return array.get()
        if array.flags.forc:
            return array.get(order="A")
        host = np.empty(array.shape, array.dtype)
        for part in spans(len(host), host[0].nbytes, min(PIECE, memory.room() // 4)):
            host[part] = array[part].get()
        return host


@contextmanager
def working_on(index: int) -> Iterator[None]:
    """A context in which this thread works on that card, in our own memory pool."""
    token = in_job.set(True)
    try:
        with explaining_failures(index), cupy.cuda.Device(index), memory.for_the_job():
            yield
    finally:
        in_job.reset(token)


@contextmanager
def explaining_failures(index: int) -> Iterator[None]:
    """Turn the errors of CuPy's pool, compiler, driver and libraries into a CardError."""
    try:
        yield
    except Exception as error:
        from_cupy = type(error).__module__.startswith("cupy")
        from_sort = isinstance(error, MemoryError) and "bad_alloc" in str(error)
        if not (from_cupy or from_sort):
            raise
        if isinstance(error, MemoryError) or "out of memory" in str(error) or "ALLOC_FAILED" in str(error):
            raise CardError.out_of_memory(f"cuda:{index}", gist(error)) from error
        raise CardError(
            f"cuda:{index} failed ({gist(error)})", "Check it with nvidia-smi, or use device='cpu'"
        ) from error
