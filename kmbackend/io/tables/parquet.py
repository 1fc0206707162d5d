"""Parquet, whose columns are read when they are needed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kmbackend.dataset import Reading
from kmbackend.errors import InputError, quoted
from kmbackend.io.file import File, NoRowsError, damage_named
from kmbackend.io.limits import check_size
from kmbackend.io.tables.table import SAMPLE_ROWS
from kmbackend.io.tables.typed import TypedTable, fill, flattened, with_partition
from kmbackend.sources.shards import Shard, Shards

_BATCH_VALUES = 1 << 20
_LABEL_BYTES = 4
_CELL_BYTES = 8  # the least that a value takes in a list


class ParquetTable(TypedTable):
    """Holds only its first rows. Gives numbers as one shard for each row group, in the file's own precision."""

    file: File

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
            head = next(parquet.iter_batches(SAMPLE_ROWS))
        super().__init__(file, with_partition(head, file))

    def _array(self, column: int) -> Any:
        name = self._table.schema.names[column]
        with _opened(self.file) as parquet:
            own = (
                chunk
                for chunk in _chunks(parquet, range(len(self._sizes)))
                if chunk.path_in_schema == name or chunk.path_in_schema.startswith(f"{name}.")
            )
            size = sum(max(chunk.total_uncompressed_size, _CELL_BYTES * chunk.num_values) for chunk in own)
            check_size(size, what=f"column {quoted(name)} is")
            return flattened(with_partition(parquet.read([name]), self.file)).column(name)

    def _matrix(self, columns: list[int], width: int, dtype: Any, lists: bool) -> Shards:
        names = self._table.schema.names
        source = _Numbers(self.file, [names[column] for column in columns], width, np.dtype(dtype), lists)
        starts = np.cumsum([0, *self._sizes]).tolist()
        return Shards(
            Shard(self.file.name, (size, width), source.dtype, partial(source.read, group, starts[group], size))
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
            if parquet.metadata.row_group(group).num_rows != size:
                raise self.file.error("the file has changed since it was opened")
            matrix = np.empty((size, self.width), self.dtype)
            batches = parquet.iter_batches(_BATCH_VALUES // self.width + 1, [group], self.names)
            fault = fill(matrix, (flattened(batch).select(self.names) for batch in batches), self.lists)
        if fault:
            row, column, cause = fault
            raise InputError(
                f"{self.file.name}, row {first_row + row + 1}, column {quoted(self.names[column])}: {cause}"
            )
        return matrix


def _chunks(parquet: Any, groups: Iterable[int]) -> Iterator[Any]:
    """What the file states about each column of these row groups."""
    for group in map(parquet.metadata.row_group, groups):
        yield from map(group.column, range(group.num_columns))


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    with file.open() as stream, damage_named(file, "a Parquet file"):
        source = str(file.location) if file.mappable else stream
        with ParquetFile(source, buffer_size=1 << 20, pre_buffer=False) as parquet:
            yield parquet
