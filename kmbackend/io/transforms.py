"""The arithmetic of preprocessing. It works alike on an array, a CSR array and shards that are read on demand."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from kmbackend.errors import InputError
from kmbackend.numerics.blas import one_blas_thread
from kmbackend.sources.budget import SMALL, require
from kmbackend.sources.shards import Shard, Shards

_BLOCK_VALUES = 1 << 20


def is_sparse(rows: Any) -> bool:
    return hasattr(rows, "nnz")


def column_counts(rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """The columns of sparse rows that hold an entry, in order, and the number of entries in each."""
    columns: np.ndarray = np.empty(0, np.int64)
    counts: np.ndarray = np.empty(0)
    for block in _blocks(rows):
        if block.shape[1] <= block.nnz:
            tally = np.bincount(block.indices)
            found = np.flatnonzero(tally)
            more = tally[found]
        else:
            found, more = np.unique(block.indices, return_counts=True)
        columns, places = np.unique(np.concatenate([columns, found]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts, more]))
    return columns, counts


def moments(rows: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, which is exactly 0 for a constant column."""
    n, width = rows.shape
    if not is_sparse(rows):
        origin = np.asarray(rows[:1][0], np.float64)
        mean = origin + sum((block - origin).sum(axis=0) for block in _finite_blocks(rows, name)) / n
        return mean, np.sqrt(sum(((block - mean) ** 2).sum(axis=0) for block in _blocks(rows)) / n)
    mean = sum(np.bincount(block.indices, block.data, width) for block in _blocks(rows)) / n
    squares = np.zeros(width)
    for block in _blocks(rows):
        zeros = block.shape[0] - np.bincount(block.indices, minlength=width)
        squares += np.bincount(block.indices, (block.data - mean[block.indices]) ** 2, width) + zeros * mean**2
    deviation = np.sqrt(squares / n)
    return mean, np.where(deviation > n * np.finfo(float).eps * np.abs(mean), deviation, 0)


def in_memory(rows: Any, purpose: str) -> Any:
    return rows.load(purpose) if isinstance(rows, Shards) else rows


def to_sparse(rows: Any) -> Any:
    from scipy.sparse import csr_array

    return rows if is_sparse(rows) else csr_array(in_memory(rows, "IDF on dense rows").astype(np.float64, copy=False))


def to_dense(rows: Any) -> Any:
    if not is_sparse(rows):
        return rows
    require(8 * rows.shape[0] * rows.shape[1], "centring sparse rows as the model's were", "give fewer rows at a time")
    return in_memory(rows, "centring").toarray()


def selected(rows: Any, columns: np.ndarray) -> Any:
    """Just these columns. For sparse rows they must be sorted, and may lie outside the rows."""
    from kmbackend.io.sparse import with_columns

    take = partial(with_columns, columns=columns) if is_sparse(rows) else partial(np.take, indices=columns, axis=1)
    return _mapped(rows, take, rows.dtype, len(columns))


def weighted(rows: Any, idf: np.ndarray, name: str) -> Any:
    """Counts times IDF, in rows of unit length. Worked in float64 and kept in float32."""
    return _mapped(rows, partial(_weigh, idf, name), np.float32)


def scaled(rows: Any, mean: np.ndarray | None, scale: np.ndarray) -> Any:
    """``(rows - mean) / scale``. A large memory map stays on disk, and is scaled as it is read."""
    if isinstance(rows, np.memmap) and rows.nbytes > SMALL:
        rows = Shards([Shard.of(rows)])
    return _mapped(rows, partial(_scale, mean, scale), _float_type(rows))


def projected(rows: Any, components: np.ndarray) -> np.ndarray:
    """``rows @ components.T``, summed in float64."""
    basis = np.ascontiguousarray(components.T, np.float64)
    dtype = _float_type(rows)
    require(rows.shape[0] * len(components) * dtype.itemsize, "the projection", "give fewer rows or a smaller --svd")
    result = np.empty((rows.shape[0], len(components)), dtype)
    at = 0
    with one_blas_thread():
        for block in _blocks(rows):
            result[at : at + block.shape[0]] = block @ basis
            at += block.shape[0]
    return result


def _float_type(rows: Any) -> np.dtype:
    return np.result_type(rows.dtype, np.float32)


def _mapped(rows: Any, function: Callable[[Any], Any], dtype: Any, width: int | None = None) -> Any:
    return rows.map(function, width, dtype) if isinstance(rows, Shards) else function(rows)


def _blocks(rows: Any) -> Iterator[Any]:
    """The rows in order. Dense blocks are small enough to be copied to float64."""
    for part in rows.blocks() if isinstance(rows, Shards) else [rows]:
        if is_sparse(part):
            yield part
        else:
            step = _BLOCK_VALUES // part.shape[1] + 1
            yield from (part[start : start + step] for start in range(0, len(part), step))


def _finite_blocks(rows: Any, name: str) -> Iterator[np.ndarray]:
    """One NaN would spread to its whole column, so it is named while its place is known."""
    at = 0
    for block in _blocks(rows):
        if not np.isfinite(block).all():
            row, column = np.argwhere(~np.isfinite(block))[0]
            raise InputError(f"{name}: row {at + row}, column {column} (counting from 0) is {block[row, column]}")
        yield block
        at += len(block)


def _weigh(idf: np.ndarray, name: str, rows: Any) -> Any:
    if not ((rows.data >= 0) & (rows.data < np.float64(1e100))).all():
        raise InputError(f"{name} holds values that are negative or too large to be counts; give --no-idf")
    row_of = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    values = rows.data * idf[rows.indices]
    norms = np.sqrt(np.bincount(row_of, values * values))
    result = rows.copy()
    result.data = (values / np.where(norms > 0, norms, 1)[row_of]).astype(np.float32)
    result.eliminate_zeros()
    return result


def _scale(mean: np.ndarray | None, scale: np.ndarray, rows: Any) -> Any:
    if is_sparse(rows):
        result = rows.copy()
        result.data /= scale[rows.indices]
        return result
    result = np.empty(rows.shape, _float_type(rows))
    at = 0
    for block in _blocks(rows):
        result[at : at + len(block)] = (block - mean) / scale
        at += len(block)
    return result
