"""The back end that runs the kernels on a card."""

import copy
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np

from kmbackend.backends.cuda.card import CupyBackend, CupyMemory
from kmbackend.backends.cuda.kernel_rows import KernelBackend
from kmbackend.backends.cuda.layouts import CudaDenseRows, CudaSparseRows
from kmbackend.backends.cuda.module import OPTIONS, PANEL, Kernels, SearchVariant, Variant
from kmbackend.backends.cuda.proof import prove
from kmbackend.backends.cuda.rows import CudaRows
from kmbackend.backends.cuda.search import SearchKernels
from kmbackend.backends.cuda.search_proof import prove_search
from kmbackend.backends.cuda.tensor_trial import distrust
from kmbackend.backends.memory import BlockBytes
from kmbackend.backends.protocol import Array, Averages, Geometry, Matrix, MoveRule, Rows, Totals
from kmbackend.errors import CardError, ScreenError
from kmbackend.numerics.metrics import Cost
from kmbackend.numerics.sparsity import is_sparse

MOST_ROWS = 2**31 - 1  # row numbers are 32 bits wide; places in the matrix are 64
ROW_BYTES = 64  # 36 kept, and the rest for one run or for the scan that comes before it
ORDER_BYTES = 4  # for each value of a sorted column
SORTING_BYTES = 48  # for each value while it is sorted: its key and place, and Thrust's copies of both
SCALED_BYTES = 8  # the float64 copy of a sparse value, for the operations that have no kernel
SMALL_ARRAYS = 32 * 512  # the pool rounds each up

_proved: set[tuple[int, Variant, Geometry | None]] = set()


class CudaMemory(CupyMemory):
    def block(self, table: Any, medians: bool = False) -> BlockBytes:
        n, d = table.shape
        rows = n * (ROW_BYTES + medians * SORTING_BYTES)  # dense columns are sorted a few at a time, and at least one
        if is_sparse(table):
            return BlockBytes(rows, int(table.nnz) * (SORTING_BYTES if medians else SCALED_BYTES))
        held = _float_type(table.dtype)
        each = (held != table.dtype) * held.itemsize + medians * ORDER_BYTES
        return BlockBytes(rows, n * d * each)

    def fixed(self, d: int) -> int:
        return 8 * PANEL * d + SMALL_ARRAYS  # centers are padded to whole panels, in each form that screens read

    def run(self, rows: Any, k: int, limbs: int) -> int:
        # For each row: a label, a key, a verdict, a runner-up, and a place in two lists. For each coordinate: the
        # center, its start, its successor, its float32 and float16 copies, and limbs of sums or of a median's weights.
        if rows.geometry.center == "median":
            limbs *= 2
        return int(24 * rows.n + k * rows.d * (30 + 8 * limbs))


class CudaBackend(CupyBackend, KernelBackend):
    memory_model = CudaMemory

    def __init__(self, index: int):
        super().__init__(index)
        self._loaded: weakref.WeakValueDictionary[int, CudaRows] = weakref.WeakValueDictionary()  # by their matrix
        self._misproved: dict[int, Array] = {}  # by thread, so that one which only copies never waits for kernels

    @property
    def misproved(self) -> Array:
        """A flag for kernels to set if they find that the tensor screen proved a wrong label."""
        thread = threading.get_ident()
        if thread not in self._misproved:
            self._misproved[thread] = self.zeros(1, np.bool_)
        return self._misproved[thread]

    @contextmanager
    def active(self) -> Iterator[None]:
        with super().active():
            yield
            if self._misproved.pop(threading.get_ident(), False):
                distrust(self.device)
                raise ScreenError(f"{self.name} gave a wrong label on its tensor cores", "Set KMB_TENSOR_CORES=0")

    def function(self, variant: Variant, name: str) -> Any:
        """A compiled kernel, to call with a grid, a block and a tuple of arguments."""
        return _function(variant, name, self.device)

    def _search(self) -> SearchKernels:
        variant = SearchVariant()
        search = SearchKernels(self, Kernels(variant, self.function, cupy.ndarray))
        if (kind := (self.device, variant, None)) not in _proved:
            prove_search(search)
            _proved.add(kind)
        return search

    def greedy(
        self, rows: Rows, weights: Array, borrowed: Array | None, uniform: np.ndarray, tie: float
    ) -> tuple[Array, Array]:
        return self._search().greedy(rows, weights, borrowed, uniform, tie)

    def batch_table(self, n: int, stride: int, offsets: np.ndarray) -> Array:
        return self._search().batch_table(n, stride, offsets)

    def blend(self, averages: Averages, totals: Totals, cosine: bool) -> bool:
        self._search().blend(averages, totals, cosine)
        return True

    def move_centers(self, metric: Cost, averages: Averages, rule: MoveRule) -> bool:
        return self._search().move_centers(metric, averages, rule)

    def load(self, matrix: Matrix, weights: np.ndarray | None, geometry: Geometry, start: int = 0) -> Rows:
        if max(matrix.shape) > MOST_ROWS:
            raise CardError(f"the GPU takes up to {MOST_ROWS:,} rows and columns at once", "Use device='cpu'")
        if (kind := (self.device, _variant(matrix), geometry)) not in _proved:
            trial = copy.copy(self)
            trial.memory = copy.copy(self.memory)  # the job's own allowance stays whole
            trial.memory.allow(0)
            trial.unscreened_products = 0
            prove(trial._load, self.name, _float_type(matrix.dtype), is_sparse(matrix), geometry)
            _proved.add(kind)
        return self._load(matrix, weights, geometry, start)

    def _load(self, matrix: Matrix, weights: np.ndarray | None, geometry: Geometry, start: int = 0) -> Rows:
        placed = self.placed(matrix)
        sparse = is_sparse(matrix)
        # Rows that are loaded again, for another metric, share their widened copy.
        same = self._loaded.get(id(placed))
        values = same.floats if same else self.contiguous(placed.data if sparse else placed, _float_type(placed.dtype))
        kernels = Kernels(_variant(placed), self.function, cupy.ndarray)
        rows = (CudaSparseRows if sparse else CudaDenseRows)(self, placed, weights, geometry, start, kernels, values)
        self._loaded.setdefault(id(placed), rows)
        return rows

    def contiguous(self, array: Array | None, dtype: Any) -> Array | None:
        """An optional array as a kernel takes it."""
        return None if array is None else cupy.ascontiguousarray(self.asarray(array, dtype))

    def unset(self, shape: tuple[int, ...], dtype: Any) -> Array:
        array = cupy.empty(shape, dtype)
        array.data.memset_async(0xFF, array.nbytes)
        return array


def _float_type(dtype: Any) -> np.dtype:
    """Integers are held as float32 if that keeps their values, and else as float64."""
    if dtype == np.float16:
        return np.dtype(np.float16)
    return np.dtype(np.float32 if np.promote_types(dtype, np.float32) == np.float32 else np.float64)


def _variant(matrix: Matrix) -> Variant:
    return Variant({2: "float16", 4: "float", 8: "double"}[_float_type(matrix.dtype).itemsize], is_sparse(matrix))


@cache
def _function(variant: Variant, name: str, index: int) -> Any:
    """CuPy compiles a module once for each card, and keeps it on disk."""
    with cupy.cuda.Device(index):
        return cupy.RawModule(code=variant.source(), options=OPTIONS).get_function(name)
