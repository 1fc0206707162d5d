"""The complete, plain back end, written once on the array API.

It runs on any such library, is the oracle and the base of the tuned back ends, and needs no compiling.
"""

from typing import Any

import numpy as np

from kmbackend.backends.array_api.dense import DenseRows
from kmbackend.backends.array_api.namespace import ExactNamespace, checked_device, standard_namespace
from kmbackend.backends.array_api.sparse import SparseRows
from kmbackend.backends.libraries import download, exportable
from kmbackend.backends.protocol import Array, Backend, Geometry, Matrix, Rows
from kmbackend.errors import DeviceError
from kmbackend.numerics.sparsity import is_sparse


class ArrayBackend(Backend):
    """The complete back end on an array library, such as `numpy`, `torch`, `cupy` or `array_api_strict`.

    `device` is one of that library's, by default its own choice. A device without float64 is a DeviceError, and so
    is a library whose arrays are immutable. The array API has no sparse arrays, so only NumPy takes sparse rows,
    through SciPy; with any other library, a job on sparse rows runs on the CPU.
    """

    name = "cpu"
    dense_rows: type[DenseRows] = DenseRows  # a subclass may put in its own

    def __init__(self, xp: Any = np, device: Any = None):
        if xp is np and device is None:
            return
        xp = standard_namespace(xp)
        checked = checked_device(xp, device)
        library = xp.__name__.rpartition(".")[2]
        if library != "numpy":
            self.name = library if device is None else f"{library}:{device}"
            self.xp = ExactNamespace(xp)
            self.device = checked
            self.takes_sparse = False

    def load(self, matrix: Matrix, weights: np.ndarray | None, geometry: Geometry, start: int = 0) -> Rows:
        if is_sparse(matrix):
            if not self.takes_sparse:
                raise DeviceError(f"{self.name} takes no sparse rows; use device='cpu'")
            parts = (self.asarray(part) for part in (matrix.data, matrix.indices, matrix.indptr))
            return SparseRows(self, self.csr(tuple(parts), shape=matrix.shape), weights, geometry, start)
        return self.dense_rows(self, self.asarray(self._in_known_type(matrix)), weights, geometry, start)

    def _in_known_type(self, matrix: Matrix) -> Matrix:
        """Host rows in a wider type, if the library cannot compute in theirs."""
        if self.xp is np or not isinstance(matrix, np.ndarray):
            return matrix
        if matrix.dtype == np.float16 and hasattr(self.xp, "float16"):  # common, though not in the standard
            return matrix
        known = self.xp.__array_namespace_info__().dtypes(device=self.device)
        candidates = (matrix.dtype.name, "int32", "float32")
        fitting = (name for name in candidates if name in known and np.can_cast(matrix.dtype, name))
        return matrix.astype(next(fitting, "float64"), copy=False)

    def asarray(self, array: Array, dtype: Any = None) -> Array:
        if self.xp is not np and (isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__")):
            array = exportable(array)
        return self.xp.asarray(array, dtype=dtype, device=self.device)

    @property
    def csr(self) -> Any:
        """The library's CSR class."""
        from scipy.sparse import csr_array

        return csr_array

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array) if self.xp is np else download(array)
