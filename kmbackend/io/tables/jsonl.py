"""JSON Lines, or one JSON array of the same records."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from kmbackend.dataset import Reading
from kmbackend.io import arrow
from kmbackend.io.file import File
from kmbackend.io.numbers import narrowed
from kmbackend.io.tables.table import SAMPLE_ROWS, Table
from kmbackend.io.tables.typed import TypedTable, flattened

_ARRAY_OF_RECORDS = re.compile(rb'(\xef\xbb\xbf)?\s*\[\s*[\[{"]')
_INDENTED_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{\r?\n")
_ONE_OBJECT = "this is one object, not a record for each row; from pandas, save with orient='records'"


def open_jsonl(file: File, asked: Reading, like: Reading) -> Table:
    """Each key is a column, and a nested key is named ``outer.inner``. A bare list or string is a row too."""
    if _INDENTED_OBJECT.match(file.start):
        raise file.error(_ONE_OBJECT)
    is_array = is_array_of_records(file)
    if not is_array and (regular := _by_arrow(arrow.content(file))) is not None:
        return _RegularRecords(file, regular)
    places = []
    records = []
    for place, value in enumerate(_parse(file, file.text(long_lines=True), 1), 1) if is_array else _lines(file):
        places.append(place)
        records.append(dict(_fields(value if isinstance(value, dict) else {"value": value})))
    if len(records) == 1 and not like.columns and _is_whole_table(value):
        raise file.error(_ONE_OBJECT)
    names = list(dict.fromkeys(name for record in records for name in record))
    if not names:
        raise file.error("there are no rows")
    table = _Records(file, names, records, places)
    table.unit = "record" if is_array else "line"
    return table


def is_array_of_records(file: File) -> bool:
    """Whether the file is one JSON array, which programs write on a single line of any length."""
    return _ARRAY_OF_RECORDS.match(file.start) is not None


class _Records(Table):
    """Builds only the columns in use, since records with many different keys would make a huge table."""

    def __init__(self, file: File, keys: list[str], records: list[dict[str, Any]], places: list[int]) -> None:
        super().__init__(file, keys, places=places)
        self._keys = keys
        self._records = records

    def cells(self, column: int) -> list[Any]:
        return [record.get(self._keys[column]) for record in self._records]

    def sample(self, column: int) -> list[Any]:
        return [record.get(self._keys[column]) for record in self._records[:SAMPLE_ROWS]]


class _RegularRecords(TypedTable):
    unit = "line"
    file: File

    def place(self, row: int) -> int:
        return next(islice(_lines(self.file), row, None))[0]

    def vectors(self, column: int) -> Any:
        rows = super().vectors(column)
        return narrowed(rows.astype(np.float64, copy=False)) if isinstance(rows, np.ndarray) else rows


def _by_arrow(data: Any) -> Any:
    """The table, if all records fit the keys and types of the first ones, and most of those keys are in use."""
    ends = data and [match.end() for match in islice(re.finditer(b"\n", memoryview(data)), SAMPLE_ROWS)]
    if not ends or len(ends) < 2 or bytes(data[:1]) != b"{":
        return None
    import pyarrow as pa
    import pyarrow.json

    def as_written(field: Any) -> Any:
        """pyarrow would take some strings for times."""
        if pa.types.is_struct(field.type):
            return field.with_type(pa.struct(map(as_written, field.type)))
        is_text = pa.types.is_timestamp(field.type) or pa.types.is_null(field.type)
        return field.with_type(pa.string()) if is_text else field

    try:
        head = pyarrow.json.read_json(data[: ends[-1]])
        columns = flattened(head).columns
        if sum(column.null_count for column in columns) > len(head) * (len(columns) / 2 + 20):
            return None
        options = pyarrow.json.ParseOptions(pa.schema(map(as_written, head.schema)), unexpected_field_behavior="error")
        table = flattened(pyarrow.json.read_json(data, parse_options=options))
        table.validate(full=True)
    except pa.ArrowException:
        return None
    floats = (chunk for column in table.columns if column.type == pa.float64() for chunk in column.chunks)
    rounded = any((np.abs(arrow.as_numpy(chunk)) >= 2**53).any() for chunk in floats)  # long ids become floats
    shared_lines = len(table) > len(arrow.places(data, "\n")) + (bytes(data[-1:]) != b"\n")
    return None if rounded or shared_lines or not table.num_columns else table


def _is_whole_table(value: Any) -> bool:
    """Whether an object holds a table under its only key, or by columns, by index or split, as pandas writes one."""
    if not isinstance(value, dict):
        return False
    if len(value) == 1 and isinstance(inner := next(iter(value.values())), list):
        return all(isinstance(record, dict) for record in inner)
    keys = {tuple(inner) if isinstance(inner, dict) else () for inner in value.values()}
    return set(value) == {"columns", "index", "data"} or (len(keys) == 1 and len(value) > 1 and len(keys.pop()) > 1)


def _lines(file: File) -> Iterator[tuple[int, Any]]:
    for first, block in file.blocks():
        yield from ((n, _parse(file, line.rstrip(), n)) for n, line in enumerate(block, first) if not line.isspace())


def _parse(file: File, text: str, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise file.error(f"not JSON at character {error.colno}: {error.msg}", line + error.lineno - 1) from error
    except (ValueError, RecursionError) as error:
        raise file.error(f"not usable JSON: {error}", line) from error


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{key}.")
            continue
        if isinstance(value, list) and value and isinstance(value[0], float):
            with suppress(ValueError, TypeError, OverflowError):
                value = np.array(value, np.float64)  # A quarter of the list's size.
        yield prefix + key, value
