"""What one cell of a table holds."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from kmbackend.io.numbers import is_number

MISSING = frozenset(
    [
        *("", "na", "n/a", "n.a.", "nan", "null", "none", "<na>", "nat", "\\n", "missing"),
        *("-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", ".", ".."),
        *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    ]
)
"""How a gap is written, in lower case."""
TRUTH_VALUES = {"true": 1.0, "false": 0.0}
ANSWERS = {"yes": 1.0, "no": 0.0}
"""These are numbers only in a column that is asked for. Otherwise they are categories."""

SWAP_MARKS = str.maketrans(",.", ".,")
"""Turns numbers with decimal commas into numbers with decimal points."""

_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([, '][0-9]{3})+(\.[0-9]*)?")
_PLAIN_NUMBERS = re.compile(r"(?:-?[0-9]++(?:[.,][0-9]++)?+(?:e[-+][0-9]++)?+\0)++")
_CURRENCY = r"(?:[A-Z]{0,2}\$|[\xa2-\xa5\u20a0-\u20bf]|USD|EUR|GBP|CHF)"
_AMOUNT = re.compile(rf"([+-]?){_CURRENCY} *(.+)|([+-]?)(.+?) ?(?:%|{_CURRENCY})")
_UNGROUP = str.maketrans("", "", ", '")


def cell_text(cell: Any) -> str:
    """A cell as text. Spreadsheets hold 7 as 7.0, and JSON can hold half a surrogate pair, which cannot be written."""
    if isinstance(cell, str):
        return cell if cell.isascii() else cell.encode(errors="replace").decode()
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    return "" if cell is None else str(cell)


def cell_number(text: str, decimal: str) -> float | None:
    """The number that a person would read in `text`, given the decimal mark, or None.

    An amount of money or a percentage is the number as written, and True and False are 1 and 0.
    """
    text = (text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")).strip()
    if decimal == ",":
        text = text.translate(SWAP_MARKS)
    if (value := _bare_number(text)) is not None:
        return value
    owed = text.startswith("(") and text.endswith(")")  # as accountants write a negative amount
    if len(text) < 64 and (amount := _AMOUNT.fullmatch(text[1:-1] if owed else text)):
        return _bare_number("-" * owed + "".join(filter(None, amount.groups())))
    return TRUTH_VALUES.get(text.lower(), ANSWERS.get(text.lower()))


def _bare_number(text: str) -> float | None:
    if is_number(text):
        return float(text)
    return float(text.translate(_UNGROUP)) if _GROUPED.fullmatch(text) else None


def looks_numeric(text: str) -> bool:
    """Whether `text` is a number under either decimal mark."""
    if text.strip().lower() in ANSWERS:
        return False
    return cell_number(text, ".") is not None or cell_number(text, ",") is not None


def are_plain_numbers(cells: Sequence[Any]) -> bool:
    """A quick test that spares wide tables a look at each cell. It passes only the commonest spellings."""
    types = set(map(type, cells))
    if types == {str}:
        return _PLAIN_NUMBERS.fullmatch("\0".join(cells) + "\0") is not None
    return bool(types) and types <= {int, float} and all(cell == cell for cell in cells)


def is_numeric_column(cells: Iterable[str]) -> bool:
    """Whether half the filled cells are numbers. The others then get an error; they never cost the column its place."""
    cells = list(cells)
    if are_plain_numbers(cells):
        return True
    votes = [is_number(cell) or looks_numeric(cell) for cell in cells if cell.strip().lower() not in MISSING]
    return bool(votes) and 2 * sum(votes) >= len(votes)
