"""Tables whose columns have types, as Arrow holds them: Feather and Arrow files, data frames, and more."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kmbackend.dataset import Reading
from kmbackend.io import arrow
from kmbackend.io.file import File, NoRowsError, Origin, damage_named
from kmbackend.io.tables import spark
from kmbackend.io.tables.cells import cell_text
from kmbackend.io.tables.table import SAMPLE_ROWS, Table


class TypedTable(Table):
    """A pyarrow table. A nested field is the column ``outer.inner``."""

    def __init__(self, file: Origin, table: Any) -> None:
        from pyarrow.types import is_dictionary

        if not len(table):
            raise NoRowsError(f"{file.name}: there are no rows")
        index = (table.schema.pandas_metadata or {}).get("index_columns", ())
        self._table = flattened(table)
        self._types = self._table.schema.types
        super().__init__(file, self._table.schema.names)
        self.index = tuple(name for name in index if isinstance(name, str))
        self.categorical = {column for column, type_ in enumerate(self._types) if is_dictionary(type_)}

    def sample(self, column: int) -> list[Any]:
        return _cells(self._table.column(column)[:SAMPLE_ROWS])

    def cells(self, column: int) -> list[Any]:
        return _cells(self._array(column))

    def texts(self, column: int) -> list[str]:
        if str(self._types[column]) in ("string", "large_string"):
            return [cell or "" for cell in self.cells(column)]
        return super().texts(column)

    def coded(self, column: int) -> tuple[np.ndarray, list[str]]:
        from pyarrow import ArrowException, types

        array = self._array(column)
        try:
            plain = array.cast(array.type.value_type) if types.is_dictionary(array.type) else array
            coded = plain.dictionary_encode("encode").combine_chunks()
        except ArrowException:  # lists cannot be encoded
            return super().coded(column)
        return arrow.as_numpy(coded.indices), list(map(cell_text, _cells(coded.dictionary)))

    def holds_vectors(self, column: int) -> bool:
        type_ = self._types[column]
        if number_type(type_):
            return False
        return spark.is_vector(type_) or (item_type(type_) or "").startswith("f") or super().holds_vectors(column)

    def numbers(self, columns: list[int]) -> Any:
        types = [number_type(self._types[column]) for column in columns]
        if not all(types):
            return super().numbers(columns)
        return self._matrix(columns, len(columns), np.float32 if set(types) <= {"f2", "f4"} else np.float64, False)

    def vectors(self, column: int) -> Any:
        if spark.is_vector(self._types[column]):
            return spark.rows(self._array(column), lambda row, cause: self.error(row, column, cause))
        dtype = item_type(self._types[column])
        first = self._table.column(column)[0]
        if dtype and first.is_valid and len(first):
            return self._matrix([column], len(first), dtype, True)
        return super().vectors(column)

    def _array(self, column: int) -> Any:
        return self._table.column(column)

    def _matrix(self, columns: list[int], width: int, dtype: Any, lists: bool) -> Any:
        matrix = np.empty((len(self._table), width), dtype)
        batches = self._table.select(columns).to_batches()
        return filled(matrix, batches, lists, lambda row, column, cause: self.error(row, columns[column], cause))


def open_arrow(file: File, asked: Reading, like: Reading) -> Table:
    """Arrow's file format, which Feather is too, or its stream format, which Hugging Face writes."""
    from pyarrow import ipc

    with damage_named(file, "an Arrow or Feather file"):
        open_ = ipc.open_file if file.start.startswith(b"ARROW1") else ipc.open_stream
        table = open_(arrow.mapped(file) if file.mappable else arrow.copied([file.bytes()])).read_all()
        table.validate(full=True)
    return TypedTable(file, with_partition(table, file))


def with_partition(table: Any, file: File) -> Any:
    """The table with the columns that its folders give, as ``label=x/`` does."""
    import pyarrow as pa

    for name, value in file.partition.items():
        if name not in table.schema.names:
            table = table.append_column(name, pa.repeat(value, len(table)).dictionary_encode())
    return table


def flattened(table: Any) -> Any:
    import pyarrow as pa

    def leaves(name: str, array: Any) -> Iterator[tuple[str, Any]]:
        if pa.types.is_struct(array.type) and not spark.is_vector(array.type):
            for field, inner in zip(array.type, array.flatten(), strict=True):
                yield from leaves(f"{name}.{field.name}", inner)
        else:
            yield name, array

    if not any(map(pa.types.is_struct, table.schema.types)):
        return table
    columns = [leaf for pair in zip(table.schema.names, table.columns, strict=True) for leaf in leaves(*pair)]
    return type(table).from_arrays([array for _, array in columns], [name for name, _ in columns])


def number_type(type_: Any) -> str | None:
    """NumPy's code for an Arrow type of numbers, such as ``f4``."""
    from pyarrow import types

    if types.is_floating(type_):
        return f"f{type_.bit_width // 8}"
    return f"{str(type_)[0]}{type_.bit_width // 8}" if types.is_integer(type_) else None


def item_type(type_: Any) -> str | None:
    """The `number_type` of a list's items."""
    from pyarrow import types

    is_list = types.is_list(type_) or types.is_large_list(type_) or types.is_fixed_size_list(type_)
    return number_type(type_.value_type) if is_list else None


def filled(matrix: np.ndarray, batches: Any, lists: bool, error: Callable[[int, int, str], Exception]) -> np.ndarray:
    """The matrix, filled from columns of numbers or one of lists. `error` gets a fault's row, column and cause."""
    width = matrix.shape[1]
    at = 0
    for batch in filter(len, batches):
        if lists:
            odd = arrow.as_numpy(batch.column(0).value_lengths()) != width
            if odd.any():
                raise error(at + int(odd.argmax()), 0, f"the vector does not have {width:,} values")
            block = arrow.as_numpy(batch.column(0).flatten()).reshape(-1, width)
        else:
            block = np.array(list(map(arrow.as_numpy, batch.columns)), matrix.dtype).T
        if not np.isfinite(block).all():
            for row, column in np.argwhere(~np.isfinite(block) if lists else np.isinf(block))[:1].tolist():
                cause = "a value is missing or not finite" if lists else "the value is infinite"
                raise error(at + row, 0 if lists else column, cause)
        matrix[at : at + len(block)] = block
        at += len(block)
    return matrix


def _cells(array: Any) -> list[Any]:
    """Bytes that are not text, such as images, and maps count as empty: printed, they would pass for prose."""
    import pyarrow as pa

    if pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type):
        try:
            array = array.cast(pa.large_string())
        except pa.ArrowInvalid:
            return [None] * len(array)
    return [None] * len(array) if pa.types.is_map(array.type) else array.to_pylist()
