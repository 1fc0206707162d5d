"""Column names that say what a column is for. Earlier names are preferred."""

import re

from kmbackend.dataset import Reading, name_key

_ROW_NUMBERS = ("index", "idx", "row", "rownames", "unnamed: 0", "unnamed: 0.1", "level_0", "__index_level_0__", "#")
ID_NAMES = ("id", "ids", "uuid", "guid", "word", "token", "name", *_ROW_NUMBERS)
CLASS_NAMES = ("label", "labels", "class", "classes", "category", "target", "species", "topic", "truth", "cluster")
BODY_NAMES = ("text", "body", "content", "message", "document", "sentence", "review")
"""A column with such a name is what its table is about."""
TEXT_NAMES = (*BODY_NAMES, "description", "subject", "title")

DATE_NAMES = ("year", "yr", "date", "datetime", "timestamp", "created_at", "updated_at")
"""Whole numbers under such a name say when a row was recorded."""

_ID_NAME = re.compile(
    r"(?:[ _.-](?i:id|uuid|no\.?|#)|[a-z]I[dD]|(?i:(?<![a-z])id[ _.-]?(?:#|nr|num|number)))$|^(?i:id[ _.-])"
)
_CODE_NAME = re.compile(
    r"(?:.* )?(?:(?:zip|post|postal|pin|bar)?code|zip5?|plz|cep|fips|sku|isbn|ean|upc|ssn|(?:tele)?phone|tel|fax)"
    r"|subject|participant|respondent|patient"
)
_SERIAL_NAME = re.compile(
    r"(?:.* )?(?:number|num|nr|no|key|ref|serial|account|mobile)|s ?no|(?:sl|id|seq) ?no|rownumber|obs"
)
_COUNT_NAME = re.compile(r"(?:n|num|number|count|has|is|lines) .*|.* of .*")
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


def is_id_name(name: str) -> bool:
    """Whether a name is like ``id``, ``ticket_id`` or ``customerId``."""
    return name_key(name) in ID_NAMES or _ID_NAME.search(name) is not None


def is_code_name(name: str) -> bool:
    """Whether a name is like ``zip``, ``PostalCode`` or ``store_code``, and not like ``lines_of_code``."""
    words = _words(name)
    return _CODE_NAME.fullmatch(words) is not None and not _COUNT_NAME.fullmatch(words)


def is_serial_name(name: str) -> bool:
    """Whether a name is like ``invoice number``, which means ids if no two rows share a value."""
    return _SERIAL_NAME.fullmatch(_words(name)) is not None


def is_row_number_name(name: str) -> bool:
    """Whether a name is one that R or pandas gives to the rows' numbers."""
    return name_key(name) in ("", *_ROW_NUMBERS)


def _words(name: str) -> str:
    return name_key(_WORD_BREAK.sub(" ", name))


def id_rank(name: str) -> int:
    """Lower for a better source of ids: ``id``, then ``ticket_id``, then ``name``, then a mere row number."""
    key = name_key(name)
    if key == "id":
        return 0
    if is_row_number_name(name):
        return 3
    return 2 if key == "name" else 1


def expected_names(*readings: Reading) -> set[str]:
    """Names whose presence shows that a row is the header."""
    asked = [name for r in readings for name in (r.id_column, r.label_column, *r.text_columns, *r.columns) if name]
    return {*ID_NAMES, *CLASS_NAMES, *TEXT_NAMES} | {name_key(n) for n in asked if not n.isdecimal()}
