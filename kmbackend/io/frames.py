"""Data in memory, read as a file of the same table would be."""

import sys
from typing import Any

import numpy as np

from kmbackend.dataset import Dataset, Reading, numbered
from kmbackend.io.file import Origin
from kmbackend.io.tables.cells import cell_text
from kmbackend.io.tables.roles import to_dataset
from kmbackend.io.tables.typed import TypedTable

ORIGIN = Origin("the data")

_TYPES = {"pandas": ("DataFrame", "Series"), "polars": ("DataFrame", "Series"), "pyarrow": ("Table", "RecordBatch")}


def is_frame(data: Any) -> bool:
    """Whether `data` is a pandas, Polars or Arrow frame, a Series, or a list of strings."""
    return library_of(data) is not None or _are_texts(data)


def frame_dataset(data: Any, asked: Reading, like: Reading) -> Dataset:
    library = library_of(data)
    if library is None:
        if not _are_texts(data):
            raise ORIGIN.error(f"expected a data frame, a Series or a list of strings, not {type(data).__name__}")
        return numbered([cell_text(text) if text == text else "" for text in data], "text", reading=asked)
    if hasattr(data, "to_frame"):  # a Series is the one column that is meant, whatever its name
        name = next(iter(like.text_columns or like.columns), "value" if data.name in (None, "") else data.name)
        table = _table(data.to_frame(name), library)
        texts = any(isinstance(cell, str) for cell in table.sample(0)) and not table.holds_vectors(0)
        only = (table.names[0],)
        like = Reading(text_columns=only) if texts and not like.columns else Reading(columns=only)
    else:
        table = _table(data, library)
    return to_dataset(table, asked, like)


def library_of(data: Any) -> str | None:
    """The library whose frame or Series `data` is. A library is looked at only if it is imported already."""
    for library, names in _TYPES.items():
        module = sys.modules.get(library)
        if module and isinstance(data, tuple(getattr(module, name) for name in names)):
            return library
    return None


def _are_texts(data: Any) -> bool:
    """Strings, perhaps with None or NaN for missing ones."""
    if not (isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.dtype.kind in "OUT")):
        return False
    filled = (cell for cell in data if cell is not None and not (isinstance(cell, float) and cell != cell))
    return isinstance(next(filled, None), str) and all(isinstance(cell, str) for cell in filled)


def _table(frame: Any, library: str) -> TypedTable:
    import pyarrow as pa

    if library != "pandas":
        return TypedTable(ORIGIN, frame.to_arrow() if library == "polars" else pa.table(frame))
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    arrays = [_array(column) for _, column in frame.items()]
    index = frame.index
    has_ids = index.name is not None or not index.equals(sys.modules["pandas"].RangeIndex(len(index)))
    if has_ids:
        name = "index" if index.name is None else str(index.name)
        names.append("__index_level_0__" if name in names else name)
        arrays.append(_array(index.to_flat_index().map(str) if index.nlevels > 1 else index))
    table = TypedTable(ORIGIN, pa.Table.from_arrays(arrays, names))
    table.index = (names[-1],) if has_ids else ()
    return table


def _array(column: Any) -> Any:
    """A pandas column as Arrow's. One of mixed types becomes text, as it would in a CSV file."""
    import pyarrow as pa

    try:
        array = pa.array(np.asarray(column) if hasattr(column, "sparse") else column, from_pandas=True)
        if not isinstance(array.type, pa.BaseExtensionType):  # periods and intervals
            return array
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        pass
    cells = (cell.tolist() if hasattr(cell, "tolist") else cell for cell in column)
    return pa.array(list(map(cell_text, cells)), pa.large_string(), mask=np.asarray(column.isna()))
