"""Numbers, scores and users' text as the terminal and the page show them."""

import math
import re
from typing import Any

from kmbackend.glossary import UNBOUNDED
from kmbackend.report.explanations import Feature, Trait

# Control characters, line separators, marks that reorder the text after them, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: Any) -> str:
    """The text on one line, with anything that a terminal would obey spelled out as an escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def excerpt(text: Any, length: int) -> str:
    """The start of a text, printable, with white space closed up."""
    text = str(text).strip()
    start = printable(" ".join(text[: 4 * length].split()))
    if len(start) <= length and len(text) <= 4 * length:
        return start
    whole_words = start[: length - 2].rpartition(" ")[0]
    kept = whole_words if len(whole_words) > max(length - 16, length // 2) else start[: length - 3]
    return kept.rstrip(" .,") + "..."


def sentence(line: str) -> str:
    return (line if line.startswith("k=") else line[:1].upper() + line[1:]).removesuffix(".") + "."


def quote(name: str) -> str:
    return f"\u201c{name}\u201d"


def number(value: float | None, digits: int = 4) -> str:
    """A number with about that many significant digits, and no exponent unless it is extreme."""
    if value is None:
        return "-"
    if not 1e-3 <= abs(value) < 1e12:
        return f"{value:.{digits - 1}e}" if value else "0"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def score(name: str, value: float | None, places: int = 3) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if value is None or name in UNBOUNDED:
        return number(value, 6 if name == "objective" else 4)
    return f"{value:z.{places}f}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def percent(share: float) -> str:
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def prevalence(trait: Trait) -> str:
    return f"{percent(trait.share)} {excerpt(trait.value, 44)}, against {percent(trait.overall)} overall"


def contrast(feature: Feature) -> tuple[str, str]:
    """A column's mean in a cluster and elsewhere, with enough digits to tell them apart."""
    size = max(abs(feature.mean), abs(feature.elsewhere))
    digits = 3 + max(0, int(math.log10(size / (abs(feature.mean - feature.elsewhere) or size or 1) or 1)))
    return number(feature.mean, digits), number(feature.elsewhere, digits)
