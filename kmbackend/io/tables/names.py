"""Column names that say what a column is for. Earlier names are preferred."""

import re

from kmbackend.dataset import Reading, name_key

_ROW_NUMBERS = ("index", "idx", "row", "rownames", "unnamed: 0", "unnamed: 0.1", "level_0", "__index_level_0__", "#")
ID_NAMES = ("id", "ids", "uuid", "guid", "word", "token", "name", *_ROW_NUMBERS)
CLASS_NAMES = ("label", "labels", "class", "classes", "category", "target", "species", "topic", "truth", "cluster")
BODY_NAMES = ("text", "body", "content", "message", "document", "sentence", "review")
"""A column with such a name is what its table is about."""
TEXT_NAMES = (*BODY_NAMES, "description", "subject", "title")

_ID_SUFFIX = re.compile(r"(?:[ _.-](?i:id|uuid|no\.?|#)|[a-z]I[dD])$")


def is_id_name(name: str) -> bool:
    """Whether a name is like ``id``, ``ticket_id`` or ``customerId``."""
    return name_key(name) in ID_NAMES or _ID_SUFFIX.search(name) is not None


def id_rank(name: str) -> int:
    """Lower for a better source of ids: ``id``, then ``ticket_id``, then ``name``, then a mere row number."""
    key = name_key(name)
    if key == "id":
        return 0
    if key in ("", *_ROW_NUMBERS):
        return 3
    return 2 if key == "name" else 1


def expected_names(*readings: Reading) -> set[str]:
    """Names whose presence shows that a row is the header."""
    asked = [name for r in readings for name in (r.id_column, r.label_column, *r.text_columns, *r.columns) if name]
    return {*ID_NAMES, *CLASS_NAMES, *TEXT_NAMES} | {name_key(n) for n in asked if not n.isdecimal()}
