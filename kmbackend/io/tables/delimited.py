"""CSV, TSV and other text with a delimiter between the columns."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from kmbackend.dataset import Reading, name_key
from kmbackend.io import arrow
from kmbackend.io.file import File
from kmbackend.io.tables.cells import MISSING, is_numeric_column, looks_numeric
from kmbackend.io.tables.layout import SAMPLE_COLUMNS, Record, find_layout, fitted
from kmbackend.io.tables.names import expected_names, is_id_name
from kmbackend.io.tables.printed import is_printed_vector, list_items
from kmbackend.io.tables.table import SAMPLE_ROWS, Table
from kmbackend.numerics.lazy import cached_property

NO_DELIMITER = "\x1f"
"""Stands for the delimiter of a file with one column."""

_EXCEL_HINT = re.compile(r"sep=(.)\s*", re.IGNORECASE)
_JUDGED_NAMES = 50
_GAPS = {spell(gap) for gap in MISSING - {"-", "--"} for spell in (str.lower, str.upper, str.title)}
"""For pyarrow, which a dash among them would slow at every negative number."""


class DelimitedTable(Table):
    """The csv module defines what a file means, and names its faults. pyarrow only saves time on large ones."""

    unit = "line"
    file: File

    def __init__(self, file: File, asked: Reading, like: Reading) -> None:
        self.file = file
        lines = file.lines(SAMPLE_ROWS)
        stated = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
        self._skipped = int(bool(stated))
        self._delimiter = asked.delimiter or (stated[1] if stated else find_delimiter(lines, file.suffix))
        self._quoted = self._delimiter != "\t" or (
            b'"' in file.bytes() and _tabs_are_quoted(file.lines()[self._skipped :])
        )
        self._first_line = sys.maxsize
        head = list(islice(self._records(), SAMPLE_ROWS))
        layout = find_layout(file, head, asked, like, self._delimiter)
        super().__init__(file, layout.names)
        self.decimal = layout.decimal
        self.remarks = layout.remarks
        self._start = layout.start
        self._first_line = head[layout.start][0]
        rows = [fitted(file, record, len(self.names)) for record in head[layout.start :]]
        self._sample = list(zip(*rows, strict=True))
        self._loaded: dict[int, list[str]] = {}

    def sample(self, column: int) -> Sequence[str]:
        return self._sample[column]

    def cells(self, column: int) -> Sequence[str]:
        if column not in self._loaded:
            found = self._by_arrow([])
            self._loaded = found[1] if found else self._by_csv()
        return self._loaded[column]

    def texts(self, column: int) -> list[str]:
        return list(self.cells(column))

    def place(self, row: int) -> int:
        return next(islice(self._records(), self._start + row, None))[0]

    def numbers(self, columns: list[int]) -> np.ndarray:
        found = self._by_arrow(columns)
        if found is None:
            return super().numbers(columns)
        matrix, self._loaded = found
        return matrix

    @cached_property
    def _keeps_empty_rows(self) -> bool:
        """Among bare numbers, a row of empty cells is a row of gaps. Beside ids or words it is only a spacer."""
        has_ids = any(map(is_id_name, self.given_names)) or (any(self.given_names) and not self.given_names[0])
        return not has_ids and all(map(is_numeric_column, self._sample[:SAMPLE_COLUMNS]))

    def _records(self) -> Iterator[Record]:
        line = 1 + self._skipped
        last = ""
        empty: list[Record] = []  # kept only if a row follows
        with self.file.open_text() as stream:
            lines = ((last := text) for text in islice(stream, self._skipped, None))
            reader = _split(lines, self._delimiter, self._quoted)
            try:
                for cells in reader:
                    # A bare "" is how an empty cell is written in a file of one column.
                    if (cells and cells[-1].strip()) or any(map(str.strip, cells)) or last.strip() == '""':
                        if empty:
                            yield from empty
                            empty.clear()
                        yield line, cells
                    elif line > self._first_line and len(cells) == len(self.names) > 1 and self._keeps_empty_rows:
                        empty.append((line, cells))
                    line = 1 + self._skipped + reader.line_num
            except csv.Error as error:
                raise self.file.error(f"a quoted field does not end where it should ({error})", line) from error

    def _by_csv(self) -> dict[int, list[str]]:
        width = len(self.names)
        flat: list[str] = []
        for record in islice(self._records(), self._start, None):
            flat += record[1] if len(record[1]) == width else fitted(self.file, record, width)
        if self._quoted:  # spaces in front go within quotes too
            flat = [cell.lstrip(" ") for cell in flat]
        return {column: flat[column::width] for column in range(width)}

    def _by_arrow(self, numeric: list[int]) -> tuple[np.ndarray, dict[int, list[str]]] | None:
        data = arrow.content(self.file, self._first_line - 1, sooner=16)
        if self._delimiter == " ":
            data = arrow.single_spaced(data)
        return arrow.read_columns(data, len(self.names), numeric, self._delimiter, self.decimal, self._quoted, _GAPS)


def find_delimiter(lines: list[str], suffix: str = "") -> str:
    """The delimiter that parts the most lines into equally many fields. Commas lose ties, since text holds them too."""
    head = [line for line in lines[:SAMPLE_ROWS] if line.strip()] or [""]
    if _is_bare_vector(head[-1].strip()):
        return NO_DELIMITER
    text = "".join(head)
    occurs = {mark: mark in text or (mark == " " and "\t" in text) for mark in "\t;| ,"}
    rows = {mark: _loosely_split(head, mark) if occurs[mark] else [[""]] for mark in occurs}
    misquoted = {mark for mark in rows if '"' in text and occurs[mark] and not _count_records(head, mark)}
    scores = {mark: _regularity(split) * (0.9 if mark in misquoted else 1) for mark, split in rows.items()}
    scores["\t"] = _regularity(rows["\t"])
    # Spaces count only beside numbers, and in full only between them.
    spaced = list(zip(*rows[" "][len(rows[" "]) // 2 :], strict=False))
    numeric = [is_numeric_column(cells) and not cells[0].endswith(",") for cells in spaced]
    if scores[" "] < 0.8 or not any(numeric):
        scores[" "] = 0
    elif not all(numeric):
        scores[" "] *= 0.6
    # A header with a well-known name outweighs rows whose text holds other marks.
    known = expected_names()
    for mark in "\t;|,":
        first = rows[mark][0]
        if len(first) > 1 and _is_names(first) and any(name_key(cell) in known for cell in first):
            scores[mark] += 1
    best = max(scores, key=scores.__getitem__)
    # One name above values that hold a comma, with no other header in sight, is one column of text or decimals.
    if best in ", " and len(rows[best][0]) == 1:
        later = [cells for cells in rows[best][:10] if len(cells) > 1] or [[]]
        header = next(filter(_is_names, later), [])
        titled = bool(header) and (
            any(name_key(cell) in known for cell in header) or any(map(looks_numeric, later[-1]))
        )
        if not titled and (scores[best] < 0.8 or name_key(rows[best][0][0]) in known):
            scores[best] = 0
    if scores[best] >= 0.5:
        return best
    return "\t" if suffix == ".tsv" else NO_DELIMITER


def looks_delimited(lines: list[str], like: Reading) -> bool:
    """Whether lines with no telling suffix are a table. Prose has commas too, so commas alone are not enough."""
    delimiter = find_delimiter(lines)
    rows = _loosely_split([line for line in lines if line.strip()], delimiter)
    if any(name_key(cell) in expected_names(like) for cell in rows[0]) and like.format != "lines":
        return len(rows[0]) > 1 or bool(like.text_columns)
    if delimiter == NO_DELIMITER:
        return is_numeric_column(cells[0] for cells in rows) or _is_bare_vector(rows[-1][0].strip())
    numeric = [is_numeric_column(column) for column in zip(*rows[len(rows) // 2 :], strict=False)]
    if delimiter == " ":
        return 2 * sum(numeric) >= len(numeric)
    return _regularity(rows) > 0.7 and (delimiter == "\t" or any(numeric))


def _is_bare_vector(line: str) -> bool:
    """Whether a line is one printed list, whose commas and spaces part no columns."""
    return "[" in line and bool(list_items(line)) and is_printed_vector(line)


def _split(lines: Iterable[str], delimiter: str, quoted: bool, strict: bool = True) -> "csv._reader":  # type: ignore[name-defined]
    csv.field_size_limit(2**31 - 1)
    return csv.reader(
        (line.strip().replace("\t", " ") + "\n" for line in lines) if delimiter == " " else lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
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
    return all(len(cell.split()) <= 2 and not looks_numeric(cell) for cell in cells[:_JUDGED_NAMES])


def _tabs_are_quoted(lines: list[str]) -> bool:
    """Spreadsheets quote fields in TSV, but most programs do not, and then a quotation mark is only text."""
    if not any('"' in line for line in lines):
        return False
    n_records = _count_records(lines, "\t")
    if n_records in (0, len(lines)):
        return n_records > 0
    # Quotes would join lines. They do not if each line is a whole row already.
    return len({line.count("\t") for line in lines if line.strip()}) > 1 or "\t" not in lines[0]


def _count_records(lines: list[str], delimiter: str) -> int:
    """The number of records if quotes enclose fields, or 0 if they cannot."""
    try:
        return sum(1 for _ in _split(lines, delimiter, quoted=True))
    except csv.Error:
        return 0
