"""CSV, TSV and other text with a delimiter between the columns."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice

import numpy as np

from kmbackend.io.dataset import Reading
from kmbackend.io.file import File
from kmbackend.io.tables.cells import is_numeric_column, looks_numeric, name_key
from kmbackend.io.tables.layout import Record, find_layout, fitted
from kmbackend.io.tables.names import expected_names
from kmbackend.io.tables.table import SAMPLE_ROWS, Table

NO_DELIMITER = "\x1f"
"""Stands for the delimiter of a file with one column."""

_EXCEL_HINT = re.compile(r"sep=(.)\s*", re.IGNORECASE)
_SWAP_MARKS = str.maketrans(",.", ".,")
_BLOCK_ROWS = 4096


class DelimitedTable(Table):
    """The csv module defines what a file means. NumPy reads plain files of numbers, several times faster."""

    def __init__(self, file: File, asked: Reading, like: Reading) -> None:
        self.file, self._lines = file, file.lines()
        stated = _EXCEL_HINT.fullmatch(self._lines[0]) if self._lines else None
        if stated:
            self._lines[0] = "\n"
        self._delimiter = asked.delimiter or (stated[1] if stated else find_delimiter(self._lines, file.suffix))
        self._quoted = self._delimiter != "\t" or _tabs_are_quoted(self._lines)
        head = list(islice(self._records(), SAMPLE_ROWS))
        layout = find_layout(file, head, asked, like, self._delimiter)
        super().__init__(file, layout.names)
        self.decimal, self.remarks, self._start = layout.decimal, layout.remarks, layout.start
        self._first_line = head[layout.start][0]
        self._sample = [fitted(file, record, len(self.names)) for record in head[layout.start :]]
        self._loaded: dict[int, list[str]] = {}

    def sample(self, column: int) -> list[str]:
        return [cells[column] for cells in self._sample]

    def cells(self, column: int) -> Sequence[str]:
        return self._loaded[column] if column in self._loaded else self._all_columns[column]

    def texts(self, column: int) -> list[str]:
        return list(self.cells(column))

    def place(self, row: int) -> int:
        return next(islice(self._records(), self._start + row, None))[0]

    def numbers(self, columns: list[int]) -> np.ndarray:
        with suppress(ValueError):
            return self._plain_numbers(columns)
        return super().numbers(columns)

    def _records(self) -> Iterator[Record]:
        reader = _split(self._lines, self._delimiter, self._quoted)
        line = 1
        try:
            for cells in reader:
                # A lone "" is how an empty cell is written in a file of one column.
                if any(map(str.strip, cells)) or self._lines[line - 1].strip() == '""':
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise self.file.error(f"a quoted field does not end where it should ({error})", line) from error

    @cached_property
    def _all_columns(self) -> list[tuple[str, ...]]:
        rows = (fitted(self.file, record, len(self.names)) for record in islice(self._records(), self._start, None))
        return list(zip(*rows, strict=True))

    def _plain_numbers(self, columns: list[int]) -> np.ndarray:
        """Raises ValueError unless each row is one line and each number is plain. Keeps the other columns' text."""
        blank = self._delimiter + " \t\n"
        lines = [line for line in self._lines[self._first_line - 1 :] if line.lstrip(blank)]
        others = sorted(set(range(len(self.names))) - set(columns))
        if self.decimal == self._delimiter:
            raise ValueError("the numbers are quoted")
        # Lay the fields out so that the numbers of a row form one run in memory.
        order = {column: i for i, column in enumerate(columns)}
        matrix = np.empty((len(lines), len(columns)))
        loaded: dict[int, list[str]] = {column: [] for column in others}
        for at in range(0, len(lines), _BLOCK_ROWS):
            block = lines[at : at + _BLOCK_ROWS]
            if any(line.count('"') % 2 or ' "' in line for line in block if '"' in line):
                raise ValueError("a quoted field spans lines or follows a space")
            swapped = [line.translate(_SWAP_MARKS) for line in block] if self.decimal == "," else block
            fields = np.loadtxt(
                swapped,
                [(str(i), np.float64 if i in order else object) for i in range(len(self.names))],
                comments=None,
                delimiter=None if self._delimiter == " " else self._delimiter,
                quotechar='"' if self._quoted else None,
                ndmin=1,
            )
            for column, i in order.items():
                matrix[at : at + len(block), i] = fields[str(column)]
            for column in others:
                cells = fields[str(column)]
                loaded[column] += cells.tolist() if swapped is block else [c.translate(_SWAP_MARKS) for c in cells]
        if not np.isfinite(matrix).all():
            raise ValueError("a number is not finite")
        self._loaded = loaded
        return matrix


def find_delimiter(lines: list[str], suffix: str = "") -> str:
    """The delimiter that parts the most lines into equally many fields.

    Commas come last, since text and decimal numbers hold them too. Spaces count only between numbers.
    """
    head = [line for line in lines[:SAMPLE_ROWS] if line.strip()]
    rows = {delimiter: _loosely_split(head, delimiter) for delimiter in "\t;|, "}
    if not any(map(is_numeric_column, zip(*rows[" "][len(head) // 2 :], strict=False))) or _regularity(rows[" "]) < 0.8:
        del rows[" "]
    best = max(rows, key=lambda delimiter: _regularity(rows[delimiter]) * (0.6 if delimiter == " " else 1))
    # One name above values that often hold a comma is one column of text or of decimal numbers.
    lone_name = all(len(cells) == 1 or not _is_names(cells) for cells in rows[best][:10]) and len(rows[best][0]) == 1
    if lone_name and best in ", " and (_regularity(rows[best]) < 0.8 or name_key(head[0]) in expected_names()):
        best = NO_DELIMITER
    if best == NO_DELIMITER or _regularity(rows[best]) < 0.5:
        return "\t" if suffix == ".tsv" else NO_DELIMITER
    return best


def looks_delimited(lines: list[str], like: Reading) -> bool:
    """Whether lines with no telling suffix are a table. Prose has commas too, so commas alone are not enough."""
    delimiter = find_delimiter(lines)
    rows = _loosely_split([line for line in lines if line.strip()], delimiter)
    if any(name_key(cell) in expected_names(like) for cell in rows[0]) and like.format != "lines":
        return len(rows[0]) > 1 or bool(like.text_columns)
    if delimiter == NO_DELIMITER:
        return is_numeric_column(cells[0] for cells in rows)
    numeric = [is_numeric_column(column) for column in zip(*rows[len(rows) // 2 :], strict=False)]
    if delimiter == " ":
        return 2 * sum(numeric) >= len(numeric)
    return _regularity(rows) > 0.7 and (delimiter == "\t" or any(numeric))


def _split(lines: list[str], delimiter: str, quoted: bool, strict: bool = True) -> "csv._reader":  # type: ignore[name-defined]
    csv.field_size_limit(2**31 - 1)
    return csv.reader(
        (line.strip().replace("\t", " ") + "\n" for line in lines) if delimiter == " " else lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict and delimiter != NO_DELIMITER,
    )


def _loosely_split(lines: list[str], delimiter: str) -> list[list[str]]:
    return list(_split(lines, delimiter, quoted=delimiter != "\t" or _tabs_are_quoted(lines), strict=False)) or [[""]]


def _regularity(rows: list[list[str]]) -> float:
    """The share of rows that have the usual number of fields, if that is above one."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    first = next((i for i, cells in enumerate(rows) if len(cells) > 1), 0)
    titles = first if first < 10 and _is_names(rows[first]) and len(rows) > first + 1 else 0
    return max(widths.values(), default=0) / (len(rows) - titles)


def _is_names(cells: list[str]) -> bool:
    return all(len(cell.split()) <= 2 and not looks_numeric(cell) for cell in cells)


def _tabs_are_quoted(lines: list[str]) -> bool:
    """Spreadsheets quote fields in TSV, but most programs do not, and then a quotation mark is only text."""
    if not any('"' in line for line in lines):
        return False
    try:
        n_records = sum(1 for _ in _split(lines, "\t", quoted=True))
    except csv.Error:
        return False
    return (
        n_records == len(lines) or len({line.count("\t") for line in lines if line.strip()}) > 1 or "\t" not in lines[0]
    )
