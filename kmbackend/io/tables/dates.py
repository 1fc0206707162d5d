"""Dates as tables hold them. They only describe clusters, so all that is needed is to know them and to order them."""

import re
from collections.abc import Sequence

import numpy as np

from kmbackend.io.numbers import is_number

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_FORMS = [
    re.compile(rf"{form}(?:[T ,].*)?", re.IGNORECASE)
    for form in (
        r"(?P<year>[12]\d{3})[-/](?P<month>[01]?\d)(?:[-/](?P<day>[0-3]?\d))?",
        r"(?P<day>[0-3]?\d)[-/.](?P<month>[0-3]?\d)[-/.](?P<year>\d{4}|\d\d)",
        rf"(?P<day>[0-3]?\d)[- ](?P<month>{_NAME})[- ](?P<year>\d{{4}}|\d\d)",
        rf"(?P<month>{_NAME})\.? (?:(?P<day>[0-3]?\d),? )?(?P<year>\d{{4}})",
        r"(?P<year>(?:19|20)\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>0[1-9]|[12]\d|3[01])",
    )
]
_UNIX_TIME = re.compile(r"(1\d{9})(?:\d{3}){0,3}")  # from 2001 to 2033, in seconds or their thousandths
_CLOCK = re.compile(r"[T ]\d\d?:\d\d.*")


def is_date(text: str) -> bool:
    return any(form.fullmatch(text) for form in (*_FORMS, _UNIX_TIME))


def day_of(text: str) -> str:
    """A date as it was written, less the time of day. A Unix time is spelt out."""
    if match := _UNIX_TIME.fullmatch(text):
        return str(np.datetime64(int(match[1]), "s").astype("datetime64[D]"))
    return _CLOCK.sub("", text)


def date_order(texts: Sequence[str]) -> np.ndarray:
    """Numbers that sort as the dates do, with NaN for what is no date. Bare years stand for themselves.

    03/04/2020 has its day first, unless another of the dates shows otherwise.
    """
    year, month, day = np.array(list(map(_parts, texts))).T
    if (month > 12).any():
        swapped = np.array([_FORMS[1].fullmatch(text) is not None for text in texts])
        month, day = np.where(swapped, [day, month], [month, day])
    return np.asarray((year * 100 + month) * 100 + day)


def _parts(text: str) -> tuple[float, float, float]:
    match = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if match is None:
        return float(text) if is_number(text) else np.nan, 0, 0
    year = int(match["year"])
    if year < 100:
        year += 2000 if year < 69 else 1900
    month = match["month"].lower()
    return year, int(month) if month.isdigit() else 1 + _MONTHS.index(month[:3]), int(match["day"] or 0)
