"""Narrowing sparse rows to the columns in use, so that the others cost nothing."""

import sys
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from kmbackend.backends.protocol import Matrix
from kmbackend.backends.transfer import to_host


def used_columns(matrix: Matrix) -> np.ndarray:
    """The ascending columns in which a CSR matrix stores a value, or a dense host array has a non-zero."""
    if isinstance(matrix, np.ndarray):
        return np.flatnonzero(matrix.any(axis=0))
    return _distinct(matrix.indices, matrix.shape[1])


def columns_in_use(blocks: Iterable[Matrix], width: int) -> np.ndarray:
    """The ascending columns that any block uses. Once that is all of them, no more blocks are read."""
    return _union(map(used_columns, blocks), width)


def _union(used: Iterable[np.ndarray], width: int) -> np.ndarray:
    columns = np.zeros(0, np.int64)
    for more in used:
        columns = _distinct(np.concatenate([columns, more]), width) if len(columns) else more
        if len(columns) == width:
            break
    return columns


def _distinct(indices: Any, width: int) -> np.ndarray:
    xp = _library(indices)
    if _too_wide_for_a_table(indices, width):
        used = xp.unique(indices)
    else:
        seen = xp.zeros(width, dtype=bool)
        seen[indices] = True
        (used,) = xp.nonzero(seen)
    return np.asarray(to_host(used), np.int64)


def kept_columns(used: Iterable[np.ndarray], width: int, keep: np.ndarray | None) -> np.ndarray | None:
    """The columns that some block uses or `keep` names, and at least one. None stands for all."""
    if keep is not None:
        # Centers of another width are refused later, with both widths named.
        used = chain([_distinct(keep[keep < width], width)], used)
    columns = _union(used, width)
    if len(columns) == 0:
        columns = np.zeros(1, np.int64)
    return None if len(columns) == width else columns


def narrow(matrix: Matrix, columns: np.ndarray | None) -> Matrix:
    """A CSR matrix on `columns`, which include all that it uses. Its values are not copied."""
    if columns is None:
        return matrix
    xp = _library(matrix.indices)
    if _too_wide_for_a_table(matrix.indices, matrix.shape[1]):
        indices = xp.searchsorted(xp.asarray(columns), matrix.indices).astype(xp.int32)
    else:
        places = xp.zeros(matrix.shape[1], dtype=xp.int32)
        places[xp.asarray(columns)] = xp.arange(len(columns), dtype=xp.int32)
        indices = places.take(matrix.indices)
    indptr = matrix.indptr.astype(xp.int32, copy=False) if matrix.nnz < 2**31 else matrix.indptr
    return type(matrix)((matrix.data, indices, indptr), shape=(matrix.shape[0], len(columns)))


def widen(centers: np.ndarray, columns: np.ndarray | None, width: int) -> Matrix:
    """A copy of dense rows on `columns`, at the full width: CSR, unless a dense array is no larger."""
    from scipy.sparse import csr_array

    k, d = centers.shape
    places = np.flatnonzero(centers != 0)
    if columns is None and 3 * len(places) >= 2 * k * d:
        return centers.copy()
    index_type = np.int32 if max(width, len(places)) < 2**31 else np.int64
    values = centers.take(places)
    starts = np.searchsorted(places, np.arange(k + 1) * d)
    places -= np.repeat(np.arange(k) * d, np.diff(starts))
    indices = places if columns is None else columns.take(places)
    return csr_array((values, indices.astype(index_type), starts.astype(index_type)), shape=(k, width))


def _too_wide_for_a_table(indices: Any, width: int) -> bool:
    return bool(width > 8 * indices.shape[0])


def _library(array: Any) -> Any:
    return sys.modules[type(array).__module__.partition(".")[0]]
