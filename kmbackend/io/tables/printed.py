"""Vectors that were saved as their printed form, in a cell of a table."""

import re

from kmbackend.io.numbers import is_number

_SCALAR = re.compile(r"(?:np\.[a-z]+\d+|tensor)\(([^()\[\]]*)\)")
# The brackets of JSON, PostgreSQL and Python, perhaps within a call such as tensor([...], device='cuda:0').
_LIST = re.compile(r"\s*(?:[A-Za-z][\w.]*(?=\())?[\[{(\s]*+([^\[\]{}()]*+)[\]})\s]*+(?:,\s*[a-z_]+=.*)?", re.DOTALL)
_SEPARATORS = str.maketrans(",;|", "   ")
_NESTED = re.compile(r"(?:[A-Za-z][\w.]*(?=\())?[\[(][-+\d\s.,:e\[\]{}()]+")


def list_items(text: str) -> list[str]:
    """The items of a printed list, or none if the text is not one flat list."""
    match = _LIST.fullmatch(_SCALAR.sub(r"\1", text) if "(" in text else text)
    return match[1].translate(_SEPARATORS).split() if match else []


def is_printed_vector(cell: str) -> bool:
    """Numbers in brackets. Bare ones could be a date or a telephone number, unless they are three or more decimals.

    Nested lists count, though they cannot be read: they get an error, and are not taken for prose.
    """
    items = list_items(cell)
    bracketed = "[" in cell or "{" in cell
    if not items:
        return bracketed and _NESTED.fullmatch(cell) is not None and any(map(str.isdigit, cell))
    if not is_number(items[0]) or not all(is_number(item) or item == "..." for item in items):
        return False
    decimals = sum("." in item for item in items)
    return decimals >= 3 or (bracketed and (len(items) > 1 or decimals > 0))  # [1] is a footnote
