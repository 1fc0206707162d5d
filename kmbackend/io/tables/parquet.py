"""Parquet, through pyarrow, which is an optional dependency."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kmbackend.dataset import Reading
from kmbackend.errors import InputError, quoted
from kmbackend.io.arrow import as_matrix, as_numpy
from kmbackend.io.file import File, NoRowsError
from kmbackend.io.limits import check_size
from kmbackend.io.tables.table import SAMPLE_ROWS, Table
from kmbackend.sources.shards import Shard, Shards

_BATCH_VALUES = 1 << 20
_LABEL_BYTES = 4
_CELL_BYTES = 8  # the least that a value takes in a list


class ParquetTable(Table):
    """Gives numbers as one shard for each row group, to be read when needed and in the file's own precision."""

    unit = "row"

    def __init__(self, file: File, asked: Reading, like: Reading) -> None:
        with _opened(file) as parquet:
            self._sizes = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
            if not any(self._sizes):
                raise NoRowsError(f"{file.name}: there are no rows")
            check_size(_LABEL_BYTES * sum(self._sizes), what=f"one column of its {sum(self._sizes):,} rows is")
            first = next(group for group, size in enumerate(self._sizes) if size)
            sampled = min(SAMPLE_ROWS / self._sizes[first], 1)  # the rest of a column may never be read
            for chunk in _chunks(parquet, [first]):
                what = f"a part of column {quoted(chunk.path_in_schema)} is"
                check_size(sampled * chunk.total_uncompressed_size, what=what)
            self._head = next(parquet.iter_batches(SAMPLE_ROWS))
            index = (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", ())
        super().__init__(file, self._head.schema.names)
        self.index = tuple(name for name in index if isinstance(name, str))

    def place(self, row: int) -> int:
        return row + 1

    def sample(self, column: int) -> list[Any]:
        return self._head.column(column).to_pylist()

    def cells(self, column: int) -> list[Any]:
        name = self._head.schema.names[column]
        with _opened(self.file) as parquet:
            own = (
                chunk
                for chunk in _chunks(parquet, range(len(self._sizes)))
                if chunk.path_in_schema == name or chunk.path_in_schema.startswith(f"{name}.")
            )
            size = sum(max(chunk.total_uncompressed_size, _CELL_BYTES * chunk.num_values) for chunk in own)
            check_size(size, what=f"column {quoted(name)} is")
            return parquet.read([name]).column(0).to_pylist()

    def numbers(self, columns: list[int]) -> Any:
        types = {as_numpy(self._head.column(column)).dtype for column in columns}
        if any(dtype.kind not in "biuf" for dtype in types):
            return super().numbers(columns)
        single = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in types)
        return self._shards(columns, len(columns), np.dtype(np.float32 if single else np.float64), lists=False)

    def vectors(self, column: int) -> Any:
        head = self._head.column(column)
        if hasattr(head, "value_lengths") and head[0].is_valid and len(head[0]):
            dtype = as_numpy(head.flatten()).dtype
            if dtype.kind in "iuf":
                return self._shards([column], len(head[0]), dtype, lists=True)
        return super().vectors(column)

    def _shards(self, columns: list[int], width: int, dtype: np.dtype, lists: bool) -> Shards:
        source = _Numbers(self.file, [self._head.schema.names[column] for column in columns], width, dtype, lists)
        starts = np.cumsum([0, *self._sizes]).tolist()
        return Shards(
            Shard(self.file.name, (size, width), dtype, partial(source.read, group, starts[group], size))
            for group, size in enumerate(self._sizes)
        )


@dataclass(frozen=True)
class _Numbers:
    """Some columns of numbers, or one of lists. It pickles, so that another machine can read a row group."""

    file: File
    names: list[str]
    width: int
    dtype: np.dtype
    lists: bool

    def read(self, group: int, first_row: int, size: int) -> np.ndarray:
        with _opened(self.file) as parquet:
            check_size(size * self.width * self.dtype.itemsize, what=f"row group {group + 1} is")
            matrix = np.empty((size, self.width), self.dtype)
            at = 0
            for batch in parquet.iter_batches(_BATCH_VALUES // self.width + 1, [group], self.names):
                matrix[at : at + len(batch)] = self._block(batch.select(self.names), first_row + at)
                at += len(batch)
        return matrix[:at]

    def _block(self, batch: Any, first_row: int) -> np.ndarray:
        if self.lists:
            block = as_matrix(batch.column(0), self.width)
            if block is None:
                odd = np.argmax(as_numpy(batch.column(0).value_lengths()) != self.width)
                raise self._error(first_row + int(odd), 0, f"the vector does not have {self.width:,} values")
        else:
            block = np.array(list(map(as_numpy, batch.columns)), self.dtype).T
        if not np.isfinite(block).all():
            row, column = np.argwhere(~np.isfinite(block))[0]
            raise self._error(first_row + row, 0 if self.lists else column, "a value is missing or not finite")
        return block

    def _error(self, row: int, column: int, cause: str) -> InputError:
        return InputError(f"{self.file.name}, row {row + 1}, column {quoted(self.names[column])}: {cause}")


def _chunks(parquet: Any, groups: Iterable[int]) -> Iterator[Any]:
    """What the file states about each column of these row groups."""
    for group in map(parquet.metadata.row_group, groups):
        yield from map(group.column, range(group.num_columns))


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise file.error("reading Parquet needs pyarrow: pip install pyarrow") from error
    try:
        with file.open() as stream:
            source = str(file.location) if file.mappable else stream
            with pyarrow.parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False) as parquet:
                yield parquet
    except MemoryError:  # pyarrow's is also an ArrowException
        raise
    except (pyarrow.ArrowException, KeyError) as error:
        raise file.error(f"damaged, or not a Parquet file: {error}") from error
