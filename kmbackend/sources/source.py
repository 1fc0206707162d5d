"""What the engine knows of its input: blocks of rows that a function can be mapped over."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from functools import reduce
from operator import add, iadd
from typing import Any, TypeVar

import numpy as np

from kmbackend.backends.protocol import Backend, Geometry, LloydState, Matrix, Rows, Totals
from kmbackend.backends.transfer import Home, send_back, to_host
from kmbackend.errors import InputError
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.numerics.lazy import cached_property
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.numerics.summary import Summary
from kmbackend.sources.arrays import LARGEST, stored_values
from kmbackend.sources.batch import Batch
from kmbackend.sources.columns import narrow, widen
from kmbackend.sources.means import block_scatter, block_sum
from kmbackend.sources.memory import CENTERS_SHARE, PIECE_SHARE, RESULT_SHARE, TOTALS_COPIES, totals_bytes
from kmbackend.sources.probes import probe_ids, take_probes
from kmbackend.sources.results import ResultStore
from kmbackend.sources.spill import SpillFile
from kmbackend.sources.usable import Unusable, check_lengths, if_usable

T = TypeVar("T")

THREAD_WORK = 4e6  # values times centers; smaller runs spend their time in Python, where threads only take turns
KEPT_CENTERS = 128 << 20  # the most bytes of finished centers that stay in memory, even with no budget
TIGHT = 2.0**-20  # a spread under this share of the largest value is measured exactly
WIDTH_ROWS = 64
SPARSE_COPIES = 16  # bytes for each stored value: its screening copy, and the rows by column


class ByRow:
    """An argument of `map` with the rows on its last axis, or a list of such. Each block gets only its slice."""

    def __init__(self, values: Any):
        self._pieces = {0: values}  # by first row

    def part(self, start: int, n: int) -> Any:
        first = max(row for row in self._pieces if row <= start)
        values = self._pieces[first]
        span = slice(start - first, start - first + n)
        return [each[..., span] for each in values] if isinstance(values, list | tuple) else values[..., span]

    def only(self, spans: Iterable[tuple[int, int]]) -> "ByRow":
        """A lighter argument for the blocks within these (first row, row count) spans."""
        lighter = ByRow(None)
        lighter._pieces = {start: self.part(start, n) for start, n in spans}
        return lighter


def cut_arguments(args: tuple[Any, ...], start: int, n: int) -> list[Any]:
    return [arg.part(start, n) if isinstance(arg, ByRow) else arg for arg in args]


class Source(ABC):
    """All the rows of a job. Sparse input is narrowed to the columns in use, and so are centers inside a job."""

    backend: Backend  # where centers are kept and samples are loaded
    geometry: Geometry
    n: int
    d: int  # the columns in use
    n_features: int  # the columns of the input
    columns: np.ndarray | None  # which those are; None if all
    dtype: np.dtype
    sparse: bool
    sample_weight: np.ndarray | None
    home: Home | None = None  # where the input came from, and arrays go back to
    chunks: tuple[int, ...] | None = None  # the row chunks, if the input is a Dask array
    spare: float = math.inf  # the bytes that a caller may hold in gathered rows or per-row arrays
    most_gathered = sys.maxsize  # the rows for which `gather` is sure to find room
    shares_passes = True  # see `Executor.shares_passes`
    in_memory = False  # whether the rows are one loaded block, so that a pass reads and sends nothing
    notes: tuple[str, ...] = ()  # what the user should know about where the rows are

    @abstractmethod
    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        """`function(rows, *args)` for each non-empty block, in order.

        It must be a module-level function that changes nothing and returns host data. See also `ByRow`.
        """

    def fold(self, function: Callable[..., T], *args: Any) -> T:
        """The sum of what `map` would return. Streamed rows never hold it all."""
        return reduce(add, self.map(function, *args))

    @abstractmethod
    def stored(self, ids: np.ndarray) -> Matrix:
        """The given rows (ascending), as they are stored."""

    @abstractmethod
    def track(self, offsets: np.ndarray, brief: bool = False) -> LloydState:
        """The state of a batch of runs. A `brief` one will make only a pass or two, and has rough sums."""

    @abstractmethod
    def batch_share(self, k: int) -> float:
        """The share of a batch's memory that one run of `k` clusters takes."""

    def center_bytes(self, k: int) -> int:
        """The least memory that the centers and sums of one run take, in all their forms."""
        return TOTALS_COPIES * totals_bytes(k, self.d, self.exact_sum.limbs)

    def budget_needed(self, center_bytes: float) -> float:
        """A budget that has room for so many bytes of centers beside the rows."""
        return center_bytes

    def runs_at_once(self, k: int) -> int:
        """How many separate runs of `k` clusters are worth having on threads of their own."""
        return 1

    @property
    def working_bytes(self) -> float:
        """The memory for doing several parts of a job at once. Rows in blocks have spent their budget."""
        return 0

    @property
    def device(self) -> str:
        """Where the passes over the rows run."""
        return self.backend.name

    def gather(self, ids: np.ndarray | None = None) -> Rows:
        """The given rows (ascending; by default all) as one block on `backend`."""
        ids = np.arange(self.n) if ids is None else ids
        weights = None if self.sample_weight is None else self.sample_weight[ids]
        return self.backend.load(self.stored(ids), weights, self.geometry)

    def batch_totals(self, batch: Batch, function: Callable[..., Totals], *args: Any) -> Totals:
        """The sum of `function(rows, ids, *args)` over a batch's rows, on `backend`. It is as for `map`."""
        ids = batch.ids(0, self.n)
        row_bytes = self.width * (self.dtype.itemsize + 4 * self.sparse)
        most = min(self.most_gathered, self.spare * PIECE_SHARE / row_bytes)
        pieces = (self.gather(ids[part]) for part in spans(len(ids), 1, int(most)))
        return reduce(iadd, (function(rows, np.arange(rows.n), *args) for rows in pieces))

    def sample(self, ids: np.ndarray | None = None) -> Rows:
        """`gather`, for work that involves no other rows. If `backend` has no room, the block has another."""
        return self.gather(ids)

    def subset(self, ids: np.ndarray, weights: np.ndarray | None = None) -> "Source":
        """The given rows (ascending) with these weights, as a source in this process."""
        rows = self.backend.load(self._held(ids), weights, self.geometry)
        return MemorySource(rows, weights, self.n_features, self.columns, self.home, self.spare)

    def nearby(self) -> "Source":
        """The same rows, in this process if they are far away but small: for work that makes many short passes."""
        return self

    def _held(self, ids: np.ndarray) -> Matrix:
        """`stored`, with dense rows in a temporary file if they are more than is spare."""
        row_bytes = self.d * self.dtype.itemsize
        size = len(ids) * row_bytes
        spill = None if self.sparse or size <= self.spare else SpillFile.open(size)
        if spill is None:
            return self.stored(ids)
        with closing(spill):
            parts = (
                to_host(self.stored(ids[part])) for part in spans(len(ids), row_bytes, int(self.spare * PIECE_SHARE))
            )
            return spill.join(parts, (len(ids), self.d), self.dtype)

    def keep(self, array: np.ndarray) -> np.ndarray:
        """A per-row result that will be held for long: as it is, or in a temporary file if memory is tight."""
        if self.spare == math.inf:
            return array
        kept: np.ndarray = self._row_store.keep(array, self.spare * RESULT_SHARE)
        return kept

    def keep_centers(self, centers: Matrix) -> Matrix:
        """The same for what `widen` returns."""
        if self.spare == math.inf and not self.sparse:
            return centers
        return self._center_store.keep(centers)

    @cached_property
    def _row_store(self) -> ResultStore:
        return ResultStore(self.spare)

    @cached_property
    def _center_store(self) -> ResultStore:
        return ResultStore(min(self.spare * CENTERS_SHARE, KEPT_CENTERS if self.sparse else math.inf))

    def give_back(self, array: np.ndarray) -> Any:
        """A per-row result in the library that the input came in."""
        if self.chunks is None:
            return send_back(array, self.home)
        import dask.array

        return dask.array.from_array(array, chunks=(self.chunks, *array.shape[1:]), name=False)

    @cached_property
    def summary(self) -> Summary:
        """The result of one scan, which also does the work of `check`."""
        with np.errstate(all="ignore"):
            summary: Summary = reduce(add, self.map(_summarise, probe_ids(self.n, self.n_features), self.sparse))
        if not summary.column_peaks.max() <= LARGEST:
            self.check()
        return summary

    def check(self) -> None:
        """Refuse values that cannot be clustered, naming the first."""
        self.checked_map(_nothing)

    def checked_map(self, function: Callable[..., T], *args: Any) -> list[T]:
        """`check` and `map` in one pass."""
        results = self.map(if_usable, function, *args)
        for found in results:
            if isinstance(found, Unusable):
                row, column, value = found
                place = f"row {row}, column {column if self.columns is None else self.columns[column]} of X"
                if np.isfinite(value):
                    raise InputError(f"{place} is {value:g}; beyond {LARGEST:g}, squared distances overflow")
                raise InputError(f"{place} is {'NaN' if np.isnan(value) else 'infinity'}; fill or drop such values")
        return results

    @cached_property
    def width(self) -> int:
        """The values stored for a typical row, judged by the same few rows wherever they lie."""
        if not self.sparse:
            return self.d
        ids = np.unique(np.linspace(0, self.n - 1, WIDTH_ROWS, dtype=np.int64))
        return 1 + stored_values(self.stored(ids)) // len(ids)

    @cached_property
    def effective_rows(self) -> float:
        """Kish's effective sample size: so many rows of equal weight would give as steady a mean."""
        if self.sample_weight is None:
            return self.n
        weights = self.sample_weight / self.sample_weight.max()
        return float(weights.sum() ** 2 / np.square(weights).sum())

    @cached_property
    def exact_sum(self) -> ExactSum:
        return ExactSum.covering(self.summary, self.sample_weight, self.dtype.itemsize > 4)

    @cached_property
    def rough_sum(self) -> ExactSum:
        """For the search, which has no use for columns too faint to change a distance, as embeddings often have."""
        return ExactSum.covering(self.summary.without_faint_columns(), self.sample_weight, self.dtype.itemsize > 4)

    @property
    def unweighted_exact_sum(self) -> ExactSum:
        if self.sample_weight is None:
            return self.exact_sum
        return ExactSum.covering(self.summary, None, self.dtype.itemsize > 4)

    @cached_property
    def moments(self) -> Summary:
        """`summary`, with a mean and scatter that the search can be steered by, whatever the blocks.

        The scan's last digits depend on them. Where the rows differ only in their own last digits, that is too much.
        """
        summary = self.summary
        if summary.scatter >= self.n * self.d * (TIGHT * summary.column_peaks.max()) ** 2:
            return summary
        mean = self.fold(block_sum, self.unweighted_exact_sum).means()
        return replace(summary, mean=mean[0], scatter=self.fold(block_scatter, mean))

    def narrow(self, centers: Any) -> np.ndarray:
        """Full-width centers, dense or CSR, as a dense array on the columns in use."""
        if is_sparse(centers):
            centers = narrow(centers, self.columns)
        elif self.columns is not None:
            centers = centers[:, self.columns]
        return np.ascontiguousarray(centers.toarray() if is_sparse(centers) else centers, np.float64)

    def widen(self, centers: np.ndarray) -> Matrix:
        """The reverse of `narrow`, as a copy. Means of sparse rows have no more non-zeros than the rows."""
        return widen(centers, self.columns, self.n_features) if self.sparse else np.array(centers)


class MemorySource(Source):
    """Rows that fit on their device: one block."""

    in_memory = True

    def __init__(
        self,
        rows: Rows,
        sample_weight: np.ndarray | None,
        n_features: int,
        columns: np.ndarray | None = None,
        home: Home | None = None,
        spare: float = math.inf,
    ):
        self.rows = rows
        self.sample_weight = sample_weight
        self.backend = rows.backend
        self.geometry = rows.geometry
        self.n = rows.n
        self.d = rows.d
        self.n_features = n_features
        self.columns = columns
        self.home = home
        self.spare = spare
        dtype = rows.matrix.dtype
        self.sparse = is_sparse(rows.matrix)
        self.shares_passes = self.backend.executor.shares_passes(self.sparse)
        self.dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(str(dtype).rpartition(".")[2])

    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        return [function(self.rows, *cut_arguments(args, 0, self.n))]

    def stored(self, ids: np.ndarray) -> Matrix:
        return self.rows.subset(ids)

    def gather(self, ids: np.ndarray | None = None) -> Rows:
        return self.rows if ids is None else super().gather(ids)

    def track(self, offsets: np.ndarray, brief: bool = False) -> LloydState:
        return self.rows.track_briefly(offsets, self.rough_sum) if brief else self.rows.track(offsets, self.exact_sum)

    def batch_share(self, k: int) -> float:
        return self._run_bytes(k) / min(self.backend.memory.batch(self.rows), self.spare)

    def center_bytes(self, k: int) -> int:
        return totals_bytes(k, self.d, self.exact_sum.limbs + 1)

    def budget_needed(self, center_bytes: float) -> float:
        if not self.sparse:
            return center_bytes
        return center_bytes + int(self.rows.matrix.nnz) * (self.dtype.itemsize + 4 + SPARSE_COPIES)

    @property
    def working_bytes(self) -> float:
        return min(self.backend.memory.working_bytes, self.spare)

    def runs_at_once(self, k: int) -> int:
        if self.n * self.rows.width * k < THREAD_WORK:
            return 1
        return max(1, int(self.working_bytes // self._run_bytes(k)))

    def _run_bytes(self, k: int) -> int:
        return self.backend.memory.run(self.rows, k, self.exact_sum.limbs)


def _summarise(rows: Rows, probes: np.ndarray, sparse: bool) -> Summary:
    with np.errstate(all="ignore"):
        check_lengths(rows)
        return rows.summary().with_probes(take_probes(rows, probes, sparse))


def _nothing(rows: Rows) -> None:
    return None
