"""The complete, plain back end, written once on the array API.

It runs on NumPy and CuPy, is the oracle and the base of the tuned back ends, and needs no compiling.
"""

from typing import Any

import numpy as np

from kmbackend.backends.array_api.dense import DenseRows
from kmbackend.backends.array_api.sparse import SparseRows
from kmbackend.backends.backend import Backend
from kmbackend.backends.protocol import Array, Geometry, Matrix, Rows
from kmbackend.numerics.sparsity import is_sparse


class ArrayBackend(Backend):
    """The reference on NumPy and SciPy. For another library, override `xp`, `csr` and `to_host`."""

    name = "cpu"

    def load(self, matrix: Matrix, weights: np.ndarray | None, geometry: Geometry, start: int = 0) -> Rows:
        if is_sparse(matrix):
            parts = (self.asarray(part) for part in (matrix.data, matrix.indices, matrix.indptr))
            return SparseRows(self, self.csr(tuple(parts), shape=matrix.shape), weights, geometry, start)
        return DenseRows(self, self.asarray(matrix), weights, geometry, start)

    @property
    def csr(self) -> Any:
        """The library's CSR class."""
        from scipy.sparse import csr_array

        return csr_array

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)
