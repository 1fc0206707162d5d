"""Parquet, through pyarrow, which is an optional dependency."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kmbackend.io.dataset import Reading
from kmbackend.io.file import File
from kmbackend.io.tables.table import SAMPLE_ROWS, Table

_BATCH_ROWS = 8192


class ParquetTable(Table):
    """Reads only the columns in use, batch by batch, straight into the matrix and in the file's own precision."""

    unit = "row"

    def __init__(self, file: File, asked: Reading, like: Reading) -> None:
        try:
            import pyarrow.parquet
        except ImportError as error:
            raise file.error("reading Parquet needs pyarrow: pip install 'kmbackend[parquet]'") from error
        self._arrow, self.file = pyarrow, file
        self._head = next(self._batches(None, SAMPLE_ROWS), None)
        if self._head is None:
            raise file.error("there are no rows")
        super().__init__(file, self._head.schema.names)

    def place(self, row: int) -> int:
        return row + 1

    def sample(self, column: int) -> list[Any]:
        return self._head.column(column).to_pylist()

    def cells(self, column: int) -> list[Any]:
        return [cell for batch in self._batches([column]) for cell in batch.column(0).to_pylist()]

    def numbers(self, columns: list[int]) -> np.ndarray:
        types, kinds = self._arrow.types, [self._head.schema.types[column] for column in columns]
        if not all(types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind) for kind in kinds):
            return super().numbers(columns)
        dtype = np.float32 if all(map(types.is_float32, kinds)) else np.float64
        matrix, at = np.empty((self._n_rows, len(columns)), dtype), 0
        for batch in self._batches(columns):
            block = np.array([values.to_numpy(zero_copy_only=False) for values in batch.columns], dtype).T
            if not np.isfinite(block).all():
                row, i = np.argwhere(~np.isfinite(block))[0]
                raise self.error(at + row, columns[i], "the value is missing or not finite; see --columns")
            matrix[at : at + len(block)] = block
            at += len(block)
        return matrix

    def vectors(self, column: int) -> np.ndarray:
        first = self._head.column(column)
        if not hasattr(first, "value_lengths") or not first[0].is_valid or not len(first[0]):
            return super().vectors(column)
        width, dtype = len(first[0]), first.flatten().to_numpy(zero_copy_only=False).dtype
        if dtype.kind not in "iuf":
            return super().vectors(column)
        matrix, at = np.empty((self._n_rows, width), dtype), 0
        for batch in self._batches([column]):
            lists = batch.column(0)
            if (odd := np.flatnonzero(lists.value_lengths().to_numpy(zero_copy_only=False) != width)).size:
                raise self.error(at + odd[0], column, f"the vector does not have {width:,} values, as the first does")
            block = lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
            if (bad := np.flatnonzero(~np.isfinite(block).all(axis=1))).size:
                raise self.error(at + bad[0], column, "the vector holds a value that is missing or not finite")
            matrix[at : at + len(block)] = block
            at += len(block)
        return matrix

    def _batches(self, columns: list[int] | None, size: int = _BATCH_ROWS) -> Iterator[Any]:
        names = None if columns is None else [self._head.schema.names[column] for column in columns]
        try:
            with self.file.open() as stream:
                source = str(self.file.path) if self.file.mappable else stream
                with self._arrow.parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False) as parquet:
                    self._n_rows = parquet.metadata.num_rows
                    for batch in parquet.iter_batches(size, columns=names):
                        yield batch if names is None else batch.select(names)
        except (self._arrow.ArrowException, KeyError) as error:
            raise self.file.error(f"damaged, or not a Parquet file: {error}") from error
