"""What the engine knows of its input: blocks of rows that a function can be mapped over."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np

from kmbackend.backends.grid import Grid
from kmbackend.backends.protocol import Backend, Geometry, Rows, Tracker
from kmbackend.backends.reference import is_sparse
from kmbackend.backends.summary import Summary
from kmbackend.errors import InputError
from kmbackend.sources.arrays import LARGEST

T = TypeVar("T")


class Source(ABC):
    """All the rows of a job. Sparse input is narrowed to the columns in use, and so are centres inside a job."""

    backend: Backend  # where centres are kept and samples are loaded
    geometry: Geometry
    n: int
    d: int  # the columns in use
    n_features: int  # the columns of the input
    columns: np.ndarray | None  # which those are; None if all
    dtype: np.dtype
    sample_weight: np.ndarray | None
    gpu: int | None = None  # the card that the input came on, to which arrays go back

    @abstractmethod
    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        """`function(rows, *args)` for each non-empty block, in order. It must return host data."""

    @abstractmethod
    def subset(self, ids: np.ndarray, weights: np.ndarray | None = None) -> "Source":
        """The given rows (ascending) with these weights, as a source in memory."""

    @abstractmethod
    def gather(self, ids: np.ndarray | None = None) -> Rows:
        """The given rows (ascending; by default all) as one block on `backend`."""

    @abstractmethod
    def track(self, offsets: np.ndarray) -> Tracker: ...

    @abstractmethod
    def wave_share(self, k: int) -> float:
        """The share of a wave's memory that one run of `k` clusters takes."""

    @cached_property
    def summary(self) -> Summary:
        """The result of one scan, which also does the work of `check`."""
        with np.errstate(all="ignore"):
            summary: Summary = reduce(add, self.map(_summarise))
        if not summary.column_peaks.max() <= LARGEST:
            self.check()
        return summary

    def check(self) -> None:
        """Refuse values that cannot be clustered, naming the first."""
        with np.errstate(all="ignore"):
            found = next(filter(None, self.map(_first_unusable)), None)
        if found:
            row, column, value = found
            place = f"row {row}, column {column if self.columns is None else self.columns[column]} of X"
            if np.isfinite(value):
                raise InputError(f"{place} is {value:g}; beyond {LARGEST:g}, squared distances overflow")
            raise InputError(f"{place} is {'NaN' if np.isnan(value) else 'infinity'}; fill or drop such values")

    @cached_property
    def grid(self) -> Grid:
        return Grid.covering(self.summary, self.sample_weight, self.dtype.itemsize > 4)

    def narrow(self, centres: Any) -> np.ndarray:
        """Full-width centres, dense or CSR, as a dense array on the columns in use."""
        if self.columns is not None and is_sparse(centres):
            parts = (centres.data, np.searchsorted(self.columns, centres.indices), centres.indptr)
            centres = type(centres)(parts, shape=(centres.shape[0], self.d))
        elif self.columns is not None:
            centres = centres[:, self.columns]
        return np.ascontiguousarray(centres.toarray() if is_sparse(centres) else centres, np.float64)


def _summarise(rows: Rows) -> Summary:
    return rows.summary()


def _first_unusable(rows: Rows) -> tuple[int, int, float] | None:
    if rows.within(LARGEST):
        return None
    xp, matrix, sparse = rows.xp, rows.matrix, is_sparse(rows.matrix)
    values, step = matrix.data if sparse else xp.reshape(matrix, (-1,)), rows.backend.tile
    for first in range(0, values.shape[0], step):
        part = rows.backend.to_host(values[first : min(first + step, values.shape[0])]).astype(np.float64)
        bad = np.flatnonzero(~(np.abs(part) <= LARGEST))
        if len(bad):
            at = first + int(bad[0])
            if sparse:
                row, column = int(xp.sum(matrix.indptr <= at)) - 1, int(matrix.indices[at])
            else:
                row, column = divmod(at, rows.d)
            return rows.start + row, column, float(part[bad[0]])
    return None
