"""The back end that runs the kernels, wherever their arrays live: on a card, or on the CPU in tests."""

from abc import abstractmethod
from typing import Any

import numpy as np

from kmbackend.backends.cuda.module import Kernels, Variant
from kmbackend.backends.cuda.rows import DenseKernelRows, SparseKernelRows
from kmbackend.backends.protocol import Array, Geometry, Matrix, Rows
from kmbackend.backends.reference import ReferenceBackend, is_sparse
from kmbackend.errors import DeviceError

MOST_ROWS = 2**31 - 1  # row numbers are 32 bits wide; places in the matrix are 64


class KernelBackend(ReferenceBackend):
    """A subclass supplies the array library and `function`."""

    stride = 4  # iterations queued between looks; those after a run's end cost only their launches

    @abstractmethod
    def function(self, variant: Variant, name: str) -> Any:
        """A compiled kernel, to call with a grid, a block and a tuple of arguments."""

    def load(self, matrix: Matrix, weights: np.ndarray | None, geometry: Geometry, start: int = 0) -> Rows:
        if max(matrix.shape) > MOST_ROWS:
            raise DeviceError(f"the GPU takes up to {MOST_ROWS:,} rows and columns at once; use device='cpu'")
        placed = super().load(matrix, None, geometry).matrix
        sparse = is_sparse(placed)
        # Integers and float16 are held as the narrowest float that keeps their values.
        dtype = np.promote_types(placed.dtype, np.float32)
        kernels = Kernels(Variant("float" if dtype == np.float32 else "double", sparse), self.function, self.xp.ndarray)
        values = self.contiguous(placed.data if sparse else placed, dtype)
        return (SparseKernelRows if sparse else DenseKernelRows)(
            self, placed, weights, geometry, start, kernels, values
        )

    def contiguous(self, array: Array | None, dtype: Any) -> Array | None:
        """An optional array as a kernel takes it."""
        return None if array is None else self.xp.ascontiguousarray(self.asarray(array, dtype))
