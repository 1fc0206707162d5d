"""A table whose rows lie in several places and are read when they are needed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from kmbackend.backends.protocol import Matrix
from kmbackend.backends.transfer import to_host
from kmbackend.errors import InputError
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.sources.arrays import (
    as_matrix,
    as_numbers,
    canonical_dtype,
    check_table,
    copy_rows,
    is_canonical,
    is_mapped,
)
from kmbackend.sources.budget import require

BLOCK_BYTES = 32 << 20
TINY_BYTES = 4 << 20  # neighbours under this size share a block


@dataclass(frozen=True, eq=False)
class Shard:
    """Consecutive rows of a table. `read` returns them as an array or a sparse matrix, and must pickle."""

    name: str
    shape: tuple[int, int]
    dtype: Any
    read: Callable[[], Any]
    nnz: int | None = None  # None if the rows are dense
    storage: Literal["encoded", "mapped", "held"] = "encoded"  # encoded rows can only be read all at once
    direct: bool = False  # whether back ends can use what `read` returns without a copy
    span: range | None = None  # the rows that count, if not all
    steps: tuple[Callable[[Matrix], Any], ...] = ()  # applied to them in turn
    path: str | None = None  # the file that `read` maps

    @classmethod
    def of(cls, rows: Any, name: str = "X") -> "Shard":
        """Rows that are at hand. Of a whole, read-only memory map, only the place in its file is kept."""
        if isinstance(rows, np.memmap) and rows.mode == "r" and rows.filename and not isinstance(rows.base, np.ndarray):
            order: Literal["C", "F"] = "C" if rows.flags.c_contiguous else "F"
            reopen = partial(np.memmap, rows.filename, rows.dtype, "r", rows.offset, rows.shape, order)
            return replace(cls.holding(rows, name), read=reopen, storage="mapped", path=str(rows.filename))
        return cls.holding(rows, name)

    @classmethod
    def holding(cls, rows: Any, name: str = "X") -> "Shard":
        rows = as_numbers(rows, name)
        if len(rows.shape) != 2 or rows.shape[0]:
            check_table(rows, name)
        if is_sparse(rows):
            rows = as_matrix(rows, name) if rows.shape[0] else rows
            return cls(name, rows.shape, rows.dtype, partial(_itself, rows), rows.nnz, "held")
        return cls(name, rows.shape, rows.dtype, partial(_itself, rows), None, "held", is_canonical(rows))

    def __len__(self) -> int:
        return self.shape[0] if self.span is None else len(self.span)

    @property
    def paged(self) -> bool:
        """Whether the rows are in a mapped file."""
        return self.storage == "mapped" or (self.storage == "held" and is_mapped(self.read()))

    def part(self, start: int, stop: int) -> "Shard":
        return replace(self, span=(self.span or range(self.shape[0]))[start:stop])

    def rows(self, ids: np.ndarray | None = None) -> Any:
        """The rows, or the given ones, in any layout."""
        try:
            rows = as_numbers(self.read(), self.name)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"{self.name} cannot be read, and may be missing or truncated: {error}") from error
        if rows.shape != tuple(self.shape) or is_sparse(rows) != (self.nnz is not None):
            found = f"{'sparse' if is_sparse(rows) else 'dense'} rows of shape {rows.shape}"
            raise InputError(f"{self.name} was opened with shape {self.shape}, but now gives {found}")
        if self.nnz is not None and self.storage == "encoded":
            rows = as_matrix(rows, self.name)
        if ids is not None:
            rows = rows[ids + (self.span.start if self.span else 0)]
        elif len(self) < self.shape[0] and self.span:
            rows = rows[self.span.start : self.span.stop]
        for step in self.steps:
            rows = step(as_matrix(rows, self.name))
        return rows


def _itself(rows: Any) -> Any:
    return rows


class Shards:
    """Shards stacked into one lazy table, which can stand wherever X can."""

    ndim = 2

    def __init__(self, shards: Iterable[Shard], width: int | None = None, dtype: Any = None):
        given = list(shards)
        if not given:
            raise InputError("X has no rows: there is no shard")
        self.parts = [shard for shard in given if len(shard)]
        first = (self.parts or given)[0]
        self.sparse = first.nnz is not None
        for shard in self.parts:
            _check_alike(first, shard)
        self.ends = np.cumsum([0, *map(len, self.parts)])
        self.shape = (int(self.ends[-1]), int(first.shape[1] if width is None else width))
        if dtype is None:
            dtype = np.result_type(*{canonical_dtype(shard.dtype, self.sparse) for shard in self.parts or given})
        self.dtype = canonical_dtype(dtype, self.sparse)
        if self.sparse:
            self.nnz = sum((shard.nnz or 0) * len(shard) // shard.shape[0] for shard in self.parts)
        self.nbytes = sum(map(self._bytes, self.parts))

    @classmethod
    def of(cls, X: Any) -> "Shards":
        """Any table as shards, without a copy if it is an array or a memory map."""
        return X if isinstance(X, Shards) else Shards([Shard.holding(X)])

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{len(self.parts)} shards: {self.shape[0]} x {self.shape[1]} of {self.dtype}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.sparse:
            raise InputError("sparse shards are not made dense; load() gives them as one CSR matrix")
        return np.asarray(self.load(), dtype)

    def __getitem__(self, which: Any) -> Matrix:
        """A slice of the rows, or the rows with the given numbers, in memory."""
        ids = np.arange(*which.indices(len(self))) if isinstance(which, slice) else np.asarray(which)
        if isinstance(which, tuple) or ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise IndexError("shards take a slice or a 1-D array of row numbers")
        if ids.size and not -len(self) <= ids.min() <= ids.max() < len(self):
            raise IndexError(f"a row number is outside the {len(self)} rows")
        ascending, order = np.unique(np.where(ids < 0, ids + len(self), ids).astype(np.int64), return_inverse=True)
        owners = zip(self.parts, self.ends, pairwise(np.searchsorted(ascending, self.ends)), strict=False)
        found = (shard.rows(ascending[a:b] - first) for shard, first, (a, b) in owners if a < b)
        rows = self._join(found, len(ascending))
        return rows if np.array_equal(ids, ascending) else rows[order]

    @property
    def direct(self) -> bool:
        """Whether `load` copies nothing."""
        return len(self.parts) == 1 and self._direct(self.parts[0])

    def load(self, purpose: str = "loading every row") -> Matrix:
        """All the rows as one matrix, if there is memory for it."""
        if not self.direct:
            require(self.nbytes * (2 if self.sparse else 1), purpose, "it cannot work on streamed rows")
        if len(self.parts) == 1:
            return as_matrix(self.parts[0].rows(), self.parts[0].name).astype(self.dtype, copy=False)
        return self._join((shard.rows() for shard in self.parts), len(self))

    def blocks(self) -> Iterator[Matrix]:
        """The rows in order, a bounded block at a time."""
        return (block.load() for block in self.cut(BLOCK_BYTES))

    def map(self, function: Callable[[Matrix], Any], width: int | None = None, dtype: Any = None) -> "Shards":
        """The table that `function` makes of any run of rows, row for row. It is applied as they are read."""
        parts = (replace(shard, steps=(*shard.steps, function), direct=False) for shard in self.parts)
        return Shards(parts, self.shape[1] if width is None else width, self.dtype if dtype is None else dtype)

    def cut(self, size: float, direct_size: float | None = None, most_rows: float = np.inf) -> list["Shards"]:
        """Consecutive tables of at most about `size` bytes, or `direct_size` where loading copies nothing.

        An encoded shard stays whole, as each piece of it would decode it all.
        """
        groups: list[list[Shard]] = []
        tiny = min(size / 2, TINY_BYTES)
        filled = np.inf
        for shard in self.parts:
            count = self._bytes(shard)
            limit = (direct_size or size) if self._direct(shard) else size
            pieces = 1 if shard.storage == "encoded" else int(np.ceil(max(count / limit, len(shard) / most_rows)))
            if max(count, filled) < tiny and pieces == 1:
                groups[-1].append(shard)
                filled += count
            else:
                ends = np.unique(np.linspace(0, len(shard), pieces + 1).round().astype(np.int64)).tolist()
                groups += [[shard.part(start, stop)] for start, stop in pairwise(ends)]
                filled = count
        return [Shards(group, self.shape[1], self.dtype) for group in groups]

    def _direct(self, shard: Shard) -> bool:
        return shard.direct and shard.dtype == self.dtype

    def _bytes(self, shard: Shard) -> int:
        if shard.nnz is None:
            return len(shard) * self.shape[1] * self.dtype.itemsize
        return (shard.nnz * len(shard) // shard.shape[0] + len(shard)) * (self.dtype.itemsize + 4)

    def _join(self, parts: Iterator[Any], n: int) -> Matrix:
        parts = map(to_host, parts)
        if self.sparse:
            from scipy.sparse import csr_array

            return stack([as_matrix(part).astype(self.dtype) for part in parts] or [csr_array((0, self.shape[1]))])
        rows = np.empty((n, self.shape[1]), self.dtype)
        top = 0
        for part in parts:
            copy_rows(part, rows[top : top + len(part)])
            top += len(part)
        return rows


class ClusterShards(Shards):
    """Shards that jobs hand to the workers of a Dask client."""

    def __init__(self, table: Shards, client: Any):
        vars(self).update(vars(table))
        self.client = client


def _check_alike(first: Shard, shard: Shard) -> None:
    check_table(np.empty((1, min(shard.shape[1], 1)), shard.dtype), shard.name)
    if shard.shape[1] != first.shape[1]:
        raise InputError(f"{shard.name} has {shard.shape[1]} columns, but {first.name} has {first.shape[1]}")
    if (shard.nnz is None) != (first.nnz is None):
        dense, sparse = (shard, first) if shard.nnz is None else (first, shard)
        raise InputError(f"{dense.name} is dense, but {sparse.name} is sparse; shards must be of one kind")


def stack(parts: list[Matrix]) -> Matrix:
    """Canonical host matrices, one under another."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    from scipy.sparse import vstack

    return vstack(parts, format="csr")
