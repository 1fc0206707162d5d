"""From whatever array a user holds to the two forms that back ends take: C-ordered dense, or canonical CSR."""

import sys
from typing import Any

import numpy as np

from kmbackend.backends.protocol import Matrix
from kmbackend.backends.reference import is_sparse
from kmbackend.errors import InputError

DLPACK_CUDA = (2, 13)  # device memory and managed memory
LARGEST = 1e140  # beyond this, sums of squares overflow float64


def gpu_index(X: Any) -> int | None:
    """The CUDA card that holds X, if one does."""
    values = X.data if hasattr(X, "tocsr") else X
    if hasattr(values, "__dlpack_device__"):
        kind, index = values.__dlpack_device__()
        if kind in DLPACK_CUDA:
            return int(index)
    return None


def stored_values(matrix: Matrix) -> int:
    return int(matrix.nnz + matrix.shape[0] if is_sparse(matrix) else matrix.size)


def as_table(X: Any) -> Any:
    """X as it is if it has a 2-D shape; otherwise as an array, or an error."""
    return X if len(getattr(X, "shape", ())) == 2 else as_matrix(X)


def as_matrix(X: Any, name: str = "X") -> Matrix:
    """X in canonical form, on the device where it is. It is copied only if it must be, and never changed."""
    if hasattr(X, "tocsr"):
        _check(X, name)
        return _as_csr(X)
    if gpu_index(X) is not None:
        from kmbackend.backends import cuda

        array = cuda.adopt(X)
    else:
        array = _as_numbers(X, name)
    _check(array, name)
    if array.dtype.kind == "b":
        array = array.view(np.uint8)
    elif array.dtype.itemsize > 8:
        array = array.astype(np.float64)
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def _as_numbers(X: Any, name: str) -> np.ndarray:
    if np.ma.is_masked(X):
        raise InputError(f"{name} has masked values; fill or drop them")
    try:
        if "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame) and X.isna().any(axis=None):
            return np.asarray(X.to_numpy(np.float64, na_value=np.nan))
        array = np.asarray(X)
        return array.astype(np.float64) if array.dtype.kind == "O" else array
    except ValueError as error:
        raise InputError(f"{name} must be a table of numbers with rows of one length: {error}") from None


def _check(X: Any, name: str) -> None:
    if X.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} must hold real numbers")
    if X.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not {'strings' if X.dtype.kind in 'SUT' else X.dtype}")
    if X.ndim != 2:
        raise InputError(
            f"{name} must be 2-D, with a row for each sample, but its shape is {X.shape}. Reshape your data: "
            "reshape(-1, 1) if it is one feature, or reshape(1, -1) if it is one sample."
        )
    for size, what, unit in zip(X.shape, ("rows", "columns"), ("sample", "feature"), strict=True):
        if size == 0:
            raise InputError(f"{name} has no {what}: 0 {unit}(s) (shape={X.shape}) while a minimum of 1 is required.")


def _as_csr(X: Any) -> Matrix:
    if X.dtype not in (np.float32, np.float64):
        # Before repeated entries are added up, which would overflow a small integer type.
        X = X.copy()
        X = X if X.format in ("coo", "csr", "csc") else X.tocoo()
        X.data = X.data.astype(np.float64)
    csr = X.tocsr()
    if csr.nnz and not 0 <= int(csr.indices[: csr.nnz].min()) <= int(csr.indices[: csr.nnz].max()) < csr.shape[1]:
        raise InputError(f"the sparse matrix has a column index outside its {csr.shape[1]} columns")
    if not csr.has_canonical_format or csr.data.size != csr.nnz:
        csr = csr.copy()
        csr.sum_duplicates()
    return csr


def drop_unused_columns(matrix: Matrix, keep: np.ndarray | None = None) -> tuple[Matrix, np.ndarray | None]:
    """A sparse matrix with only the columns that are in use or in `keep`, and their indices (None: all)."""
    if not is_sparse(matrix):
        return matrix, None
    xp = sys.modules[type(matrix.indices).__module__.partition(".")[0]]
    d, indices = matrix.shape[1], matrix.indices
    # Centres of another width are refused later, with both widths named.
    extra = xp.asarray([] if keep is None else keep[keep < d], dtype=xp.int64)
    if matrix.nnz + len(extra) == 0:
        extra = xp.zeros(1, dtype=xp.int64)
    if d > 4 * matrix.nnz:
        columns = xp.unique(xp.concatenate([indices, extra]))
        indices = xp.searchsorted(columns, indices).astype(xp.int32)
    else:
        used = xp.zeros(d, dtype=bool)
        used[indices] = used[extra] = True
        (columns,) = xp.nonzero(used)
        if len(columns) == d:
            return matrix, None
        indices = (xp.cumsum(used, dtype=xp.int32) - 1)[indices]
    narrow = type(matrix)((matrix.data, indices, matrix.indptr), shape=(matrix.shape[0], len(columns)))
    return narrow, to_host(columns)


def to_host(array: Any) -> Any:
    """A host copy of an array on a GPU; anything else as it is."""
    if gpu_index(array) is None:
        return array
    from kmbackend.backends import cuda

    return cuda.adopt(array).get()


def send_back(array: np.ndarray, gpu: int | None) -> Any:
    """A result in the library that the input came in."""
    if gpu is None:
        return array
    from kmbackend.backends import cuda

    return cuda.upload(array, gpu)


def as_weights(sample_weight: Any, n: int) -> np.ndarray | None:
    """Checked float64 weights on the host."""
    if sample_weight is None:
        return None
    weights = _as_numbers(to_host(sample_weight), "sample_weight")
    if weights.dtype.kind not in "biuf":
        raise InputError(f"sample_weight must hold real numbers, not {weights.dtype}")
    weights = np.full(n, float(weights)) if weights.ndim == 0 else np.array(weights, np.float64)
    if weights.shape != (n,):
        raise InputError(f"sample_weight has shape {weights.shape}, but X has {n} rows")
    bad = np.flatnonzero(~((weights >= 0) & (weights <= LARGEST)))
    if len(bad):
        raise InputError(
            f"sample_weight[{bad[0]}] is {weights[bad[0]]}; a weight must be finite and not negative (0 to {LARGEST:g})"
        )
    if not weights.any():
        raise InputError("every sample_weight is zero; at least one weight must be positive")
    return weights
