"""Named columns of cells, whatever the file they came from."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kmbackend.dataset import name_key
from kmbackend.errors import InputError, listed, quoted
from kmbackend.io.file import File
from kmbackend.io.numbers import narrowed
from kmbackend.io.tables.cells import SWAP_MARKS, cell_number, cell_text, looks_numeric
from kmbackend.numerics.lazy import cached_property

SAMPLE_ROWS = 200
"""The rows from which the layout and each column's type are judged."""

# Lists as JSON, PostgreSQL and Python print them. In NumPy 2 the items are printed as np.float32(0.5).
_LIST_MARKS = re.compile(r"^\s*[\[{(]|,|[\]}]\s*$|np\.[a-z]+\d+\(|\)")


class Table:
    """Columns held in memory. Subclasses read theirs on demand, and more quickly."""

    unit = "line"
    decimal = "."
    index: tuple[str, ...] = ()
    """The columns that the file itself marks as naming its rows."""

    def __init__(self, file: File, names: list[str], columns: Sequence[Any] = (), places: Sequence[int] = ()) -> None:
        self.file = file
        self.given_names = [name.strip() for name in names]
        self.names = _distinct([name or f"column {i}" for i, name in enumerate(self.given_names, 1)])
        self.remarks: list[str] = []
        self._columns = columns
        self._places = places

    def cells(self, column: int) -> Sequence[Any]:
        return self._columns[column]

    def sample(self, column: int) -> Sequence[Any]:
        """The first cells of a column."""
        return self.cells(column)[:SAMPLE_ROWS]

    def place(self, row: int) -> int:
        """The line or row of the file on which a row of data starts."""
        return self._places[row]

    def texts(self, column: int) -> list[str]:
        return [cell_text(cell) for cell in self.cells(column)]

    def numbers(self, columns: list[int]) -> Any:
        """These columns as one matrix of finite numbers."""
        return np.stack([self.column_numbers(column) for column in columns]).T.copy()

    def column_numbers(self, column: int) -> np.ndarray:
        cells = self.cells(column)
        types = set(map(type, cells))
        joined = "\0".join(cells) if types == {str} else None
        with suppress(ValueError, OverflowError):
            if joined is not None and "_" not in joined:  # float() would take 1_0 for 10.
                plain = joined.translate(SWAP_MARKS).split("\0") if self.decimal == "," else cells
                values = np.array(plain, np.float64)
            else:
                values = np.array(cells if types <= {int, float, bool} else (), np.float64)
            if len(values) == len(cells) and np.isfinite(values).all():
                return values
        return np.array([self._number(row, column, text) for row, text in enumerate(self.texts(column))])

    def vectors(self, column: int) -> Any:
        """A column of equally long lists of numbers, or of their printed form, as a matrix."""
        rows: list[np.ndarray] = []
        for row, cell in enumerate(self.cells(column)):
            try:
                vector = np.asarray(list_items(cell) if isinstance(cell, str) else cell, np.float64)
            except (ValueError, TypeError, OverflowError) as error:
                text = cell_text(cell)
                cut = "; '...' stands for values that were not saved" if "..." in text else ""
                raise self.error(row, column, f"{quoted(text)} is not a list of numbers{cut}") from error
            if vector.ndim != 1 or not len(vector) or not np.isfinite(vector).all():
                raise self.error(row, column, "the vector is missing, or holds something other than finite numbers")
            if rows and len(vector) != len(rows[0]):
                raise self.error(
                    row, column, f"the vector has {len(vector):,} values, but the first has {len(rows[0]):,}"
                )
            rows.append(vector)
        return narrowed(np.array(rows))

    def find(self, name: str) -> int | None:
        """The column with this name, else this name in another letter case, else this number counted from 1."""
        if name in self._exact:
            return self._exact[name]
        if name_key(name) in self._loose:
            return self._loose[name_key(name)]
        return int(name) - 1 if name.isdecimal() and 0 < int(name) <= len(self.names) else None

    def require(self, name: str, option: str) -> int:
        if (column := self.find(name)) is None:
            raise self.file.error(f"there is no column {quoted(name)} ({option}); the columns are {listed(self.names)}")
        return column

    def error(self, row: int, column: int, cause: str) -> InputError:
        name = self.names[column]
        title = f"column {quoted(name)}" if self.given_names[column] else name
        return InputError(f"{self.file.name}, {self.unit} {self.place(row)}, {title}: {cause}")

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    @cached_property
    def _loose(self) -> dict[str, int]:
        keys = Counter(map(name_key, self.names))
        return {name_key(name): i for i, name in enumerate(self.names) if keys[name_key(name)] == 1}

    def _number(self, row: int, column: int, text: str) -> float:
        value = cell_number(text, self.decimal)
        if value is not None and math.isfinite(value):
            return value
        if value is None and looks_numeric(text):
            raise self.error(
                row, column, f"{quoted(text)} does not fit the decimal mark {self.decimal!r}; see --decimal"
            )
        cause = f"{quoted(text)} is not a finite number" if text.strip() else "the cell is empty"
        header = " give --header if this row names the columns," if row == 0 and not any(self.given_names) else ""
        raise self.error(row, column, f"{cause}; mend it,{header} or leave the column out with --columns")


def list_items(text: str) -> list[str]:
    """The items of a printed list."""
    return _LIST_MARKS.sub(" ", text).split()


def _distinct(names: list[str]) -> list[str]:
    """Number the repeats of a name, so that each column can be asked for."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct
