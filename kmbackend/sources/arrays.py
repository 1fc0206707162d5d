"""From whatever array a user holds to the two forms that back ends take: C-ordered dense, or canonical CSR."""

import mmap
import sys
from typing import Any

import numpy as np

from kmbackend.backends.protocol import Backend, Matrix
from kmbackend.backends.transfer import adopt, gpu_index, to_host
from kmbackend.errors import InputError
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.sparsity import is_sparse

LARGEST = 1e140  # beyond this, sums of squares overflow float64
COPY_VALUES = 1 << 21  # for a thread at a time
TILE_ROWS, TILE_COLUMNS = 511, 128  # of a transposed copy; an odd height keeps columns in different cache sets
SEE_CLUSTER = "; kmbackend.cluster prepares text and mixed tables"


def stored_values(table: Any) -> int:
    n, d = table.shape
    return int(table.nnz + n if is_sparse(table) else n * d)


def stored_bytes(table: Any) -> int:
    """About what a table takes in canonical form."""
    if is_sparse(table):
        return stored_values(table) * (8 if table.dtype == np.float32 else 12)
    return int(stored_values(table) * table.dtype.itemsize)


def unlabelled(X: Any) -> Any:
    """The array that an xarray DataArray wraps. The wrapper passes for a Dask collection, whatever it holds."""
    xarray = sys.modules.get("xarray")
    return X.data if xarray and isinstance(X, xarray.DataArray | xarray.Variable) else X


def as_table(X: Any) -> Any:
    """X as it is if it has a 2-D shape; otherwise as an array, or an error. A Dask DataFrame becomes a Dask array."""
    X = unlabelled(X)
    X = X.to_dask_array() if hasattr(type(X), "to_dask_array") else X
    if len(getattr(X, "shape", ())) == 2:
        return X
    if hasattr(X, "__dask_graph__"):
        check_table(X)  # before it is computed
    return as_matrix(X)


def as_matrix(X: Any, name: str = "X", backend: Backend | None = None) -> Matrix:
    """X in canonical form, on the device where it is. It is copied only if it must be, and never changed.

    A back end lends its threads to the copy.
    """
    X = as_numbers(X, name)
    check_table(X, name)
    if is_sparse(X):
        return _as_csr(X, name)
    if is_canonical(X):
        return X
    if X.dtype.kind == "b" and X.flags.c_contiguous:
        return X.view(np.uint8)
    dtype = canonical_dtype(X.dtype)
    if not isinstance(X, np.ndarray):
        return X.astype(dtype, order="C", copy=False)
    copy = np.empty(X.shape, dtype)
    parts = list(spans(len(X), X.shape[1], COPY_VALUES))
    if backend is None or len(parts) == 1:
        copy_rows(X, copy)
    else:
        backend.executor.map(lambda part: copy_rows(X[part], copy[part]), parts, len(parts))
    return copy


def canonical_dtype(dtype: Any, sparse: bool = False) -> np.dtype:
    """The type in which back ends get values of this one."""
    native: np.dtype = np.dtype(dtype).newbyteorder("=")
    if native.itemsize > 8 or (sparse and native != np.float32):
        return np.dtype(np.float64)
    return np.dtype(np.uint8) if native.kind == "b" else native


def is_canonical(X: Any) -> bool:
    """Whether back ends can read this dense array where it lies."""
    dtype = X.dtype
    flags = X.flags
    usable = dtype.kind in "fiu" and dtype.isnative and dtype.itemsize <= 8
    return bool(usable and flags.c_contiguous and getattr(flags, "aligned", True))


def is_mapped(X: Any) -> bool:
    """Whether X is a view of a mapped file."""
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap.mmap)


def copy_rows(X: np.ndarray, out: np.ndarray) -> None:
    """`out[:] = X`. A wide array stored by columns is turned tile by tile, inside the cache."""
    n, d = X.shape
    if d < TILE_COLUMNS // 2 or abs(X.strides[0]) >= abs(X.strides[1]):
        out[...] = X
        return
    scratch = np.empty((TILE_ROWS, TILE_COLUMNS), X.dtype, order="F")
    for top in range(0, n, TILE_ROWS):
        for left in range(0, d, TILE_COLUMNS):
            place = np.s_[top : top + TILE_ROWS, left : left + TILE_COLUMNS]
            tile = scratch[: n - top, : d - left]
            tile[...] = X[place]
            out[place] = tile


def as_numbers(X: Any, name: str = "X") -> Any:
    """X as a NumPy or CuPy array or a sparse matrix, of any layout. Arrays and memory maps are not copied."""
    if type(X) is np.ndarray and X.dtype.kind == "f":
        return X
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(X, pandas.DataFrame):
        return _frame_values(X, name)
    if pandas and isinstance(X, pandas.Series):  # its labels pass for attributes, and one may be "nnz"
        X = np.asarray(X)
    X = adopt(X)
    if is_sparse(X) or gpu_index(X) is not None:
        return X
    if isinstance(X, np.ndarray) and hasattr(X, "mask") and np.ma.is_masked(X):
        raise InputError(f"{name} has masked values; fill or drop them")
    try:
        array = np.asarray(X)
        return array.astype(np.float64) if array.dtype.kind == "O" else array
    except InputError:
        raise
    except (ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a table of numbers with rows of one length: {error}") from None


def _frame_values(frame: Any, name: str) -> Any:
    """A DataFrame's numbers in one type, with NaN where one is missing. A sparse frame stays sparse."""
    dtypes = frame.dtypes.tolist()
    kinds = set(dtypes)
    if kinds and all(getattr(kind, "fill_value", None) == 0 for kind in kinds):
        return frame.sparse.to_coo()
    if all(isinstance(kind, np.dtype) and kind.kind in "biufc" for kind in kinds):
        return frame.to_numpy(np.result_type(*kinds) if kinds else None)
    single = all(getattr(kind, "numpy_dtype", kind) == np.float32 for kind in kinds)
    values = np.empty(frame.shape, np.float32 if single else np.float64, order="F")
    for place, (label, column) in enumerate(frame.items()):
        try:
            if column.dtype.kind not in "biuf" and not (column.dtype == object or column.isna().all()):
                raise TypeError(f"its type is {column.dtype}")
            values[:, place] = column.to_numpy(values.dtype, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"column {label!r} of {name} must hold numbers: {error}{SEE_CLUSTER}") from None
    return values


def check_table(X: Any, name: str = "X") -> None:
    """Refuse anything but real numbers in at least one row and one column."""
    if X.dtype.kind not in "fiub":
        if X.dtype.kind == "c":
            raise InputError(f"Complex data not supported: {name} must hold real numbers")
        held = f"strings{SEE_CLUSTER}" if X.dtype.kind in "SUT" else X.dtype
        raise InputError(f"{name} must hold numbers, not {held}")
    if len(X.shape) != 2:
        raise InputError(
            f"{name} must be 2-D, with a row for each sample, but its shape is {X.shape}. Reshape your data: "
            "reshape(-1, 1) if it is one feature, or reshape(1, -1) if it is one sample."
        )
    if 0 in X.shape:
        what, unit = ("columns", "feature") if X.shape[0] else ("rows", "sample")
        raise InputError(f"{name} has no {what}: 0 {unit}(s) (shape={X.shape}) while a minimum of 1 is required.")


def _as_csr(X: Any, name: str) -> Matrix:
    if X.format in ("csr", "csc"):
        _check_indices(X, name)
    elif X.format != "coo":
        X = X.tocoo()
    dtype = canonical_dtype(X.dtype, sparse=True)
    if X.dtype.kind == "b":
        X = X.tocsr().copy()
        X.sum_duplicates()  # True twice is True
    if X.dtype != dtype:
        # Before repeated entries are added up, which would overflow a small integer type.
        X = X.copy()
        X.data = X.data.astype(dtype)
    X = X.tocsr()
    # A new matrix on the same arrays, as the caller's may remember that it was canonical before an edit.
    parts = (part if part.flags.c_contiguous else part.copy() for part in (X.data, X.indices, X.indptr))
    csr = type(X)(tuple(parts), shape=X.shape)
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    return csr


def _check_indices(X: Any, name: str) -> None:
    """SciPy builds compressed matrices without this check, and kernels would read out of bounds."""
    size, what = (X.shape[1], "column") if X.format == "csr" else (X.shape[0], "row")
    if (X.indptr[1:] < X.indptr[:-1]).any():
        raise InputError(f"{name} is a damaged sparse matrix: its indptr goes down")
    indices = X.indices[: X.nnz]
    if indices.size and int(indices.view(f"u{indices.itemsize}").max()) >= size:  # negative ones wrap round
        raise InputError(f"{name} is a damaged sparse matrix: it has a {what} index outside its {size} {what}s")


def as_weights(sample_weight: Any, n: int) -> np.ndarray | None:
    """Checked float64 weights on the host."""
    if sample_weight is None:
        return None
    weights = to_host(as_numbers(sample_weight, "sample_weight"))
    if not isinstance(weights, np.ndarray) or weights.dtype.kind not in "biuf":
        raise InputError(f"sample_weight must be a dense array of real numbers, not {weights.dtype} in that form")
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
