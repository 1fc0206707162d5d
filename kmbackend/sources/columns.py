"""Narrowing sparse rows to the columns in use, so that the others cost nothing."""

import sys
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from kmbackend.backends.protocol import Matrix
from kmbackend.sources.arrays import to_host


def used_columns(matrix: Matrix) -> np.ndarray:
    """The ascending columns in which a CSR matrix stores a value, on the host."""
    xp = _library(matrix)
    if _too_wide_for_a_table(matrix):
        used = xp.unique(matrix.indices)
    else:
        seen = xp.zeros(matrix.shape[1], dtype=bool)
        seen[matrix.indices] = True
        (used,) = xp.nonzero(seen)
    return np.asarray(to_host(used), np.int64)


def kept_columns(used: Iterable[np.ndarray], width: int, keep: np.ndarray | None) -> np.ndarray | None:
    """The columns that some block uses or `keep` names, and at least one. None stands for all."""
    columns = reduce(np.union1d, used)
    if keep is not None and len(columns) < width:
        # Centres of another width are refused later, with both widths named.
        columns = np.union1d(columns, keep[keep < width])
    if len(columns) == 0:
        columns = np.zeros(1, np.int64)
    return None if len(columns) == width else columns


def narrow(matrix: Matrix, columns: np.ndarray | None) -> Matrix:
    """A CSR matrix on `columns`, which include all that it uses. Its values are not copied."""
    if columns is None:
        return matrix
    xp = _library(matrix)
    if _too_wide_for_a_table(matrix):
        indices = xp.searchsorted(xp.asarray(columns), matrix.indices).astype(xp.int32)
    else:
        places = xp.zeros(matrix.shape[1], dtype=xp.int32)
        places[xp.asarray(columns)] = xp.arange(len(columns), dtype=xp.int32)
        indices = places.take(matrix.indices)
    indptr = matrix.indptr.astype(xp.int32, copy=False) if matrix.nnz < 2**31 else matrix.indptr
    return type(matrix)((matrix.data, indices, indptr), shape=(matrix.shape[0], len(columns)))


def _too_wide_for_a_table(matrix: Matrix) -> bool:
    return bool(matrix.shape[1] > 4 * matrix.nnz)


def _library(matrix: Matrix) -> Any:
    return sys.modules[type(matrix.indices).__module__.partition(".")[0]]
