"""Parquet, whose columns are read when they are needed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from kmbackend.dataset import Reading
from kmbackend.errors import InputError, quoted
from kmbackend.io.file import File, NoRowsError, damage_named
from kmbackend.io.limits import check_size
from kmbackend.io.tables.table import SAMPLE_ROWS
from kmbackend.io.tables.typed import TypedTable, filled, flattened, with_partition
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
            chunks = _chunks(parquet, range(len(self._sizes)))
            own = (chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(f"{name}."))
            size = sum(max(chunk.total_uncompressed_size, _CELL_BYTES * chunk.num_values) for chunk in own)
            check_size(size, what=f"column {quoted(name)} is")
            return flattened(with_partition(parquet.read([name]), self.file)).column(name)

    def _matrix(self, columns: list[int], width: int, dtype: Any, lists: bool) -> Shards:
        names = self._table.schema.names
        read = partial(_read_group, self.file, [names[column] for column in columns], width, np.dtype(dtype), lists)
        starts = np.cumsum([0, *self._sizes]).tolist()
        return Shards(
            Shard(self.file.name, (size, width), np.dtype(dtype), partial(read, group, starts[group], size))
            for group, size in enumerate(self._sizes)
        )


def _read_group(
    file: File, names: list[str], width: int, dtype: np.dtype, lists: bool, group: int, first_row: int, size: int
) -> np.ndarray:
    """Some columns of numbers, or one of lists. The arguments pickle, so that another machine can read a row group."""

    def error(row: int, column: int, cause: str) -> InputError:
        return InputError(f"{file.name}, row {first_row + row + 1}, column {quoted(names[column])}: {cause}")

    with _opened(file) as parquet:
        check_size(size * width * dtype.itemsize, what=f"row group {group + 1} is")
        if parquet.metadata.row_group(group).num_rows != size:
            raise file.error("the file has changed since it was opened")
        batches = parquet.iter_batches(_BATCH_VALUES // width + 1, [group], names)
        return filled(np.empty((size, width), dtype), (flattened(b).select(names) for b in batches), lists, error)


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
