"""Numbers written as text: parsing them in bulk, finding the one at fault, and choosing their precision."""

import math
import re
from collections.abc import Container

import numpy as np

from kmbackend.errors import InputError, quoted
from kmbackend.io.file import File

_NUMBER = re.compile(r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|nan|inf(?:inity)?)", re.IGNORECASE)
_MOST_PLACES = 60  # beyond float32's range, either way
_POWERS_OF_TEN = 10.0 ** np.arange(-_MOST_PLACES, _MOST_PLACES)


def is_number(field: str) -> bool:
    """Whether a field is a number as programs write them, NaN and infinity included."""
    return _NUMBER.fullmatch(field) is not None


def is_count(field: str) -> bool:
    """Whether a field is a whole number, 0 or above, that fits 64 bits."""
    return field.isascii() and field.isdigit() and len(field) < 19


def parse_rows(lines: list[str], width: int, comments: str | None = None) -> np.ndarray | None:
    """One float64 row for each line that is not blank, or None unless each holds `width` finite numbers."""
    if not any(map(str.strip, lines)):
        return None
    try:
        rows = np.loadtxt(lines, comments=comments, ndmin=2)
    except ValueError:
        return None
    return rows if rows.shape[1] == width and np.isfinite(rows).all() else None


def parse_fields(
    file: File, line: int, fields: list[str], first_column: int = 1, gaps: Container[str] = ()
) -> list[float]:
    """Each field as a finite number, or as NaN if it is one of the `gaps`. The first that is neither is an error."""
    values = [float(field) if is_number(field) else math.nan for field in fields]
    for column, (field, value) in enumerate(zip(fields, values, strict=True), first_column):
        if not math.isfinite(value) and field.lower() not in gaps:
            raise InputError(f"{file.name}, line {line}, column {column}: {quoted(field)} is not a finite number")
    return values


def narrowed(values: np.ndarray) -> np.ndarray:
    """Embeddings as float32 if that keeps every digit that was written, and else as they are."""
    with np.errstate(all="ignore"):
        narrow = values.astype(np.float32)
        wide = values.reshape(-1)
        short = narrow.reshape(-1)
        step = 1 << 15
        kept = all(_digits_kept(wide[i : i + step], short[i : i + step]) for i in range(0, wide.size, step))
    return narrow if kept else values


def _digits_kept(written: np.ndarray, narrow: np.ndarray) -> bool:
    """Whether each narrow value, rounded to some number of significant digits, is the written value again."""
    lost = written != narrow
    if not lost.all():
        written = written[lost]
        narrow = narrow[lost]
    places = (_MOST_PLACES - np.floor(np.log10(np.abs(written)))).astype(np.intp)
    for digits in (6, 7, 8, 9):
        scale = _POWERS_OF_TEN[digits - 1 :].take(places, mode="clip")
        (lost,) = np.nonzero(~(np.abs(np.rint(narrow * scale) / (written * scale) - 1) < 1e-15))
        written = written[lost]
        narrow = narrow[lost]
        places = places[lost]
    return not len(written)
