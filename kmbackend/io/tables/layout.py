"""Where the data starts in a sheet or CSV file, and how its numbers are written."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, takewhile, zip_longest

from kmbackend.dataset import Reading, name_key
from kmbackend.errors import quoted
from kmbackend.io.file import File
from kmbackend.io.numbers import is_count
from kmbackend.io.tables.cells import MISSING, cell_number, is_numeric_column, looks_numeric
from kmbackend.io.tables.names import expected_names, is_id_name

Record = tuple[int, list[str]]
"""A row that is not blank: its line number and its cells."""

MAX_TITLE_ROWS = 30
MAX_NAME_WORDS = 4
MANY_STEPS = 8
SAMPLE_COLUMNS = 200
ENOUGH_VOTES = 600


@dataclass(frozen=True)
class Layout:
    start: int
    """The number of records above the data."""
    names: list[str]
    """One for each column; empty where the file gives none."""
    decimal: str
    remarks: list[str]


def find_layout(file: File, records: list[Record], asked: Reading, like: Reading, delimiter: str = "") -> Layout:
    """Judge the layout from the first records. Only comments, and a title that a header follows, are skipped."""
    if not records:
        raise file.error("there are no rows")
    rows = [cells for _, cells in records]
    width = _usual([len(cells) for cells in rows])
    start = 0 if asked.header is False else _header_end(records, expected_names(asked, like), bool(asked.header))
    if start == 1 and asked.header is None and _may_be_data(rows[0], rows[1:], like):
        cause = "these whole numbers could name the columns or be a row; give --header or --no-header"
        raise file.error(cause, records[0][0])
    names = _widened(rows[start - 1], rows[start:]) if start else [""] * width
    remarks = [f"header on line {records[start - 1][0]}" if start else "no header"]
    if start > 1:
        remarks.append("skipped the title above it")
    if not start:
        start = len(list(takewhile(lambda cells: cells[0].startswith("# ") and len(cells) < width, rows)))
        if start:
            remarks.append("skipped the comments at the top")
    if start == len(rows):
        raise file.error("there are no rows below the header")

    decimal = asked.decimal or _decimal_mark(file, records[start:], delimiter)
    if decimal == ",":
        remarks.append("decimal commas")
    return Layout(start, names, decimal, remarks)


def fitted(file: File, record: Record, width: int) -> list[str]:
    """A record's cells, one for each column. Only empty cells may lie beyond the last."""
    line, cells = record
    if len(cells) < width or "".join(cells[width:]).strip():
        cause = f"expected {width:,} fields, but found {len(cells):,}; check its quotes, or give --delimiter"
        raise file.error(cause, line)
    return cells[:width]


def _usual(values: list[int]) -> int:
    """The commonest value in the later half, which is past any title. Ties go to the largest."""
    counts = Counter(values[len(values) // 2 :])
    return max(counts, key=lambda value: (counts[value], value))


def _header_end(records: list[Record], known: set[str], certain: bool) -> int:
    """The number of records up to and with the header, or 0 if there is none."""
    rows = [cells for _, cells in records]
    extents = [next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 1) for cells in rows]
    usual = _usual(extents)
    top = next((i for i, extent in enumerate(extents[:MAX_TITLE_ROWS]) if extent >= usual), 0)
    # The first full row is the likeliest. Else the header is short of a field, or a title as wide is above it.
    short = [i for i in range(top) if extents[i] > 1 and all(map(_is_name, rows[i]))]
    after_gap = [
        i
        for i in range(top + 1, min(len(rows) - 1, top + 6))
        if records[i][0] > records[i - 1][0] + 1 and any(map(looks_numeric, rows[i + 1]))
    ]
    for i in (top, *reversed(short), *after_gap):
        if _is_header(_widened(rows[i], rows[i + 1 :]), rows[i + 1 :], known):
            return i + 1
    return top + 1 if certain else 0


def _widened(names: list[str], body: list[list[str]]) -> list[str]:
    """R's write.table gives its column of row names no field in the header."""
    has_row_names = all(len(cells) == len(names) + 1 for cells in body) and any(cells[-1].strip() for cells in body)
    return ["", *names] if has_row_names and not is_id_name(names[0]) and all(map(_is_name, names)) else names


def _is_name(cell: str) -> bool:
    return len(cell.split()) <= MAX_NAME_WORDS and not looks_numeric(cell)


def _is_header(row: list[str], body: list[list[str]], known: set[str]) -> bool:
    """Whether a row is unlike the rows below it in the way that names are unlike values."""
    top = [[cell.strip() for cell in cells[:SAMPLE_COLUMNS]] for cells in (row, *body[:50])]
    columns = [(cell, below) for cell, *below in zip_longest(*top, fillvalue="")]
    has_fractions = any(looks_numeric(cell) and not cell.isdigit() for cell in top[0])
    if not has_fractions and any(name_key(cell) in known and cell not in below for cell, below in columns):
        return True
    if not columns[0][0] and all(cell == str(i) for i, (cell, _) in enumerate(columns[1:])) and len(columns) > 1:
        return True  # pandas, with its index and no names.
    corner, index = columns[0]
    named_after = all(cell and _is_name(cell) and cell not in below for cell, below in columns[1:])
    if not corner and index and all(map(is_count, index)) and named_after and len(columns) > 1:
        return True  # R and pandas, which leave their row numbers unnamed.
    if numeric := [(cell, below) for cell, below in columns if is_numeric_column(below)]:
        named = sum(not looks_numeric(cell) and cell.lower() not in MISSING for cell, _ in numeric)
        return 2 * named > len(numeric) or _counts_columns(numeric)
    filled = [(cell, below) for cell, below in columns if cell]
    if any(not _is_name(cell) or cell in below for cell, below in filled):
        return False
    return any(
        len(set(below)) < 0.8 * len(below) or len(" ".join(below).split()) > 2 * len(cell.split()) * len(below) > 0
        for cell, below in filled
    )


def _counts_columns(numeric: list[tuple[str, list[str]]]) -> bool:
    """Whether the cells are 0, 1, 2..., as pandas names unnamed columns, or are years, or steps such as wavelengths."""
    if not numeric[0][0] or not looks_numeric(numeric[0][0]):
        numeric = numeric[1:]
    if len(numeric) < 2 or not all(is_count(cell) for cell, _ in numeric):
        return False
    first = int(numeric[0][0])
    rising = all(int(left) < int(right) for (left, _), (right, _) in pairwise(numeric))
    values = [value for _, below in numeric for value in below]
    if rising and len(numeric) >= 3 and len(numeric[0][1]) >= 5 and not any(v.lstrip("-").isdigit() for v in values):
        return True
    if not (first == 0 or 1800 < first < 2200) or any(int(cell) != i for i, (cell, _) in enumerate(numeric, first)):
        return False
    return (first == 0 and len(numeric) >= 8) or not any(
        is_count(value) and (first == 0 or abs(int(value) - first) < 100) for value in values
    )


def _may_be_data(row: list[str], body: list[list[str]], like: Reading) -> bool:
    """Whether a header of rising whole numbers is neither pandas' 0, 1, 2..., long and even, nor far from the data."""
    if not all(is_count(cell.strip()) for cell in row) or tuple(row) == like.columns:
        return False
    names = list(map(int, row))
    steps = {right - left for left, right in pairwise(names)}
    if (steps == {1} and (names[0] == 0 or names[0] > 1800)) or (len(steps) == 1 and len(names) >= MANY_STEPS):
        return False
    values = [abs(cell_number(cell.replace(",", "."), ".") or 0) for cells in body for cell in cells[:SAMPLE_COLUMNS]]
    return names[0] <= 2 * max(values, default=0) or names[-1] < 10


def _decimal_mark(file: File, records: list[Record], delimiter: str) -> str:
    """The mark that most numbers need. 1,234 and 1.234 fit both, and then only a telling delimiter decides."""
    if delimiter == "," and not any("," in "".join(cells[:SAMPLE_COLUMNS]) for _, cells in records):
        return "."
    votes: Counter[str] = Counter()
    doubtful: tuple[int, str] | None = None
    for line, cells in records:
        if votes.total() >= ENOUGH_VOTES:
            break
        for cell in cells[:SAMPLE_COLUMNS]:
            if len(cell) < 40 and ("," in cell or "." in cell):
                point = cell_number(cell, ".")
                comma = cell_number(cell, ",")
                if (point is None) != (comma is None):
                    votes["," if point is None else "."] += 1
                elif point is not None and ("." if delimiter == ";" else ",") in cell:
                    doubtful = doubtful or (line, cell)
                elif point is not None:
                    votes["," if delimiter == ";" else "."] += 0
    if doubtful and not votes.total():
        cause = f"the mark in {quoted(doubtful[1])} could part thousands or decimals; give --decimal . or --decimal ,"
        raise file.error(cause, doubtful[0])
    return max(votes, key=votes.__getitem__, default=".")
