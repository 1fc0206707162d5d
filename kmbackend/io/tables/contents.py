"""What one column of a table holds, judged from its name and its first cells."""

import re
from typing import Literal

import numpy as np

from kmbackend.dataset import name_key
from kmbackend.features.terms import count_words
from kmbackend.io.foreign import not_words
from kmbackend.io.numbers import is_count
from kmbackend.io.tables import names
from kmbackend.io.tables.cells import MISSING, TRUTH_VALUES, are_plain_numbers, cell_text, is_numeric_column
from kmbackend.io.tables.dates import is_date
from kmbackend.io.tables.table import Table
from kmbackend.numerics.lazy import cached_property

PROSE_WORDS = 4
"""A column is prose when its cells hold this many words on average."""
VOTERS = 50
"""A column holds numbers when half of this many filled cells do."""
FEWEST_ROWS = 10
"""With fewer, numbers could look like a counter or like dates by chance."""
MOST_CATEGORIES = 20
"""Phrases or numbers with more distinct values than this are taken for prose or measurements."""

_CODE = re.compile(r"0\d+|\d{16,}")
_PADDED = re.compile(r"0\d{3,}")
_BIN = re.compile(r"\d+ ?(\+|or more|(-|\N{EN DASH}|to) ?\d+)|[<>]=? ?\d+")


Content = Literal["numbers", "vectors", "prose", "words", "codes", "dates", "nothing"]
"""Codes are digits that name a thing and measure nothing."""


class Column:
    """What a column's name and first cells suggest. The name is empty if the file gives none."""

    def __init__(self, table: Table, index: int) -> None:
        has_vectors = table.holds_vectors(index)
        self.index = index
        self.name = table.given_names[index]
        self.sample = () if has_vectors else table.sample(index)
        self.holds: Content = "vectors" if has_vectors else _content(table, self)

    @cached_property
    def cells(self) -> list[str]:
        return [cell_text(cell).strip() for cell in self.sample]

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.lower() not in MISSING]

    @property
    def unique(self) -> bool:
        return all(self.cells) and len(set(self.cells)) == len(self.cells) > 0 and not self.has_lists

    @property
    def has_lists(self) -> bool:
        return any(isinstance(cell, list) for cell in self.sample)

    @property
    def repetitive(self) -> bool:
        return len(set(self.cells)) < 0.7 * len(self.cells)

    @property
    def has_few_values(self) -> bool:
        return len(set(self.filled)) <= min(MOST_CATEGORIES, len(self.filled) / 3)

    @property
    def is_nominal(self) -> bool:
        """Of prose: whether it only names things, as a survey's set answers do, or "S01" under ``subject``."""
        bare = all(cell.isascii() and len(cell.split()) == 1 for cell in self.filled)
        return name_key(self.name) not in names.BODY_NAMES and (self.has_few_values or bare)

    @property
    def is_flag(self) -> bool:
        return all(cell.lower() in TRUTH_VALUES for cell in self.filled)


def describe(table: Table) -> list[Column]:
    return [Column(table, index) for index in range(len(table.names))]


def _content(table: Table, column: Column) -> Content:
    if not are_plain_numbers(column.sample[: VOTERS // 2]) and not is_numeric_column(column.filled[:VOTERS]):
        return _text_content(column) if column.filled else "nothing"
    if column.index in table.categorical or _are_bins(column):
        return "words"
    if any("." in cell or "," in cell for cell in map(cell_text, column.sample)):
        return "numbers"
    named_as_dates = name_key(column.name) in names.DATE_NAMES and min(map(len, column.filled)) >= 4
    if named_as_dates or (len(column.filled) >= FEWEST_ROWS and all(map(is_date, column.filled))):
        return "dates"
    after_row_names = column.index == 1 and bool(column.name) and names.is_row_number_name(table.given_names[0])
    return "codes" if _are_codes(column, column.index == 0 or after_row_names) else "numbers"


def _text_content(column: Column) -> Content:
    if all(map(is_date, column.filled[:VOTERS])):
        return "dates"
    text = "\n".join(column.filled)
    is_wordy = count_words(text) >= PROSE_WORDS * len(column.filled) and not not_words(text)
    return "prose" if (is_wordy or name_key(column.name) in names.TEXT_NAMES) and not column.has_lists else "words"


def _are_bins(column: Column) -> bool:
    """Whether a few numbers stand beside spans of them, as in 0, 1, 2 and 3+."""
    return not are_plain_numbers(column.sample) and column.has_few_values and any(map(_BIN.fullmatch, column.filled))


def _are_codes(column: Column, first: bool) -> bool:
    """Of a column of whole numbers."""
    if names.is_code_name(column.name) and not set(column.filled) <= {"0", "1"} and not column.is_flag:
        return True
    if not column.unique:
        return any(map(_PADDED.fullmatch, column.filled))
    if names.is_serial_name(column.name) and len(column.cells) >= FEWEST_ROWS:
        return True
    # As numbers, 007 and 9007199254740993 would lose digits.
    loses_digits = not isinstance(column.sample[0], float) and any(map(_CODE.fullmatch, column.cells))
    return loses_digits or (first and _counts_rows(column))


def _counts_rows(column: Column) -> bool:
    """Whether it counts up from 0 or 1. Without a name it may start anywhere, and skip rows that were deleted."""
    if len(column.cells) < FEWEST_ROWS or not all(map(is_count, column.cells)):
        return False
    numbers = np.array(column.cells, np.int64)
    steps = np.diff(numbers)
    if column.name:
        return bool(numbers[0] <= 1 and (steps == 1).all())
    return bool((steps > 0).all() and np.median(steps) == 1)
