"""Named columns of cells, whatever the file they came from."""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kmbackend.dataset import name_key
from kmbackend.errors import InputError, listed, quoted
from kmbackend.io.file import Origin
from kmbackend.io.numbers import is_number, narrowed
from kmbackend.io.tables.cells import MISSING, SWAP_MARKS, cell_number, cell_text, is_numeric_column, looks_numeric
from kmbackend.io.tables.printed import is_printed_vector, list_items

SAMPLE_ROWS = 200
"""The rows from which the layout and each column's type are judged."""


class Table:
    """Columns held in memory. Subclasses read theirs on demand, and more quickly."""

    unit = "row"
    """What `place` counts."""
    decimal = "."
    index: tuple[str, ...] = ()
    """The columns that the file itself marks as naming its rows."""

    def __init__(self, file: Origin, names: list[str], columns: Sequence[Any] = (), places: Sequence[int] = ()) -> None:
        self.file = file
        self.given_names = [name.strip() for name in names]
        self.names = distinct_names([name or f"column {i}" for i, name in enumerate(self.given_names, 1)])
        self.remarks: list[str] = []
        self.categorical: set[int] = set()  # the columns that the file itself types as categories
        self._columns = columns
        self._places = places or range(1, sys.maxsize)
        self._by_key: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            self._by_key.setdefault(name_key(name), []).append(column)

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

    def coded(self, column: int) -> tuple[np.ndarray, list[str]]:
        """A code for each row, and the text that each code stands for."""
        texts = self.texts(column)
        codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
        return np.fromiter(map(codes.__getitem__, texts), np.int32, len(texts)), list(codes)

    def holds_vectors(self, column: int) -> bool:
        """Whether the first filled cell is a list of numbers, or the printed form of one."""
        cells = self.sample(column)
        for cell in cells:
            if isinstance(cell, list | np.ndarray):
                if len(self.names) > 1 and _are_lists_of_ids(cells):
                    return False
                nested = len(self.names) == 1 and len(cell) > 0 and isinstance(cell[0], list)  # an error, not prose
                return nested or is_numeric_column(map(cell_text, cell[:8]))
            if cell_text(cell).strip().lower() not in MISSING:
                return isinstance(cell, str) and not is_number(cell) and is_printed_vector(cell.strip())
        return False

    def numbers(self, columns: list[int]) -> Any:
        """These columns as one matrix of finite numbers, with NaN for each gap."""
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
                values = np.array(cells if types <= {int, float, bool, type(None)} else (), np.float64)
            if len(values) == len(cells) and not np.isinf(values).any():
                return values
        codes, texts = self.coded(column)
        numbers = [math.nan if text.strip().lower() in MISSING else cell_number(text, self.decimal) for text in texts]
        faulty = np.array([number is None or math.isinf(number) for number in numbers])[codes]
        if faulty.any():
            row = int(faulty.argmax())
            raise self._no_number(row, column, texts[codes[row]])
        return np.array(numbers)[codes]

    def vectors(self, column: int) -> Any:
        """A column of equally long lists of numbers, or of their printed form, as a matrix."""
        rows: list[np.ndarray] = []
        for row, cell in enumerate(self.cells(column)):
            try:
                items = (list_items(cell) or cell.strip() or ()) if isinstance(cell, str) else cell
                vector = np.asarray(items, np.float64)
            except (ValueError, TypeError, OverflowError) as error:
                text = cell_text(cell)
                cut = "; '...' stands for values that were not saved" if "..." in text else ""
                raise self.error(row, column, f"{quoted(text)} is not a list of numbers{cut}") from error
            if vector.ndim != 1 or not len(vector) or not np.isfinite(vector).all():
                raise self.error(row, column, "the vector is missing, or is not a flat list of finite numbers")
            if rows and len(vector) != len(rows[0]):
                raise self.error(
                    row, column, f"the vector has {len(vector):,} values, but the first has {len(rows[0]):,}"
                )
            rows.append(vector)
        return narrowed(np.array(rows))

    def find(self, name: str) -> int | None:
        """The column with this name, else this name in another letter case, else this number counted from 1."""
        alike = self._by_key.get(name_key(name), [])
        for column in alike:
            if self.names[column] == name or len(alike) == 1:
                return column
        return int(name) - 1 if name.isdecimal() and 0 < int(name) <= len(self.names) else None

    def require(self, name: str, option: str) -> int:
        if (column := self.find(name)) is None:
            raise self.file.error(f"there is no column {quoted(name)} ({option}); the columns are {listed(self.names)}")
        return column

    def error(self, row: int, column: int, cause: str) -> InputError:
        name = self.names[column]
        title = f"column {quoted(name)}" if self.given_names[column] else name
        return InputError(f"{self.file.name}, {self.unit} {self.place(row)}, {title}: {cause}")

    def _no_number(self, row: int, column: int, text: str) -> InputError:
        if cell_number(text, self.decimal) is None and looks_numeric(text):
            cause = f"does not fit the decimal mark {self.decimal!r}; see --decimal"
        else:
            header = " give --header if this row names the columns," if row == 0 and not any(self.given_names) else ""
            cause = f"is not a finite number; mend it,{header} or leave the column out with --exclude"
        return self.error(row, column, f"{quoted(text)} {cause}")


def _are_lists_of_ids(cells: Sequence[Any]) -> bool:
    """Whole numbers in lists of many lengths, such as tokens or tags. A vector that is cut short leaves two lengths."""
    lists = [cell for cell in cells if isinstance(cell, list)]
    return len(set(map(len, lists))) > 2 and all(type(item) is int for cell in lists for item in cell)


def distinct_names(names: list[str]) -> list[str]:
    """Number the repeats of a name, so that each column can be asked for."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct
