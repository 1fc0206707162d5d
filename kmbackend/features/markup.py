"""Text as its reader saw it, without the HTML that exports and scrapers leave in it."""

import html
import re
from html.entities import html5

_ELEMENTS = (
    "a|abbr|article|aside|b|big|blockquote|body|br|button|caption|center|cite|code|col|dd|del|div|dl|dt|em|figcaption"
    "|figure|font|footer|form|h[1-6]|head|header|hr|html|i|iframe|img|input|ins|kbd|label|li|link|main|mark|meta|nav"
    "|nobr|o:p|ol|p|pre|s|section|small|span|strike|strong|sub|sup|table|tbody|td|tfoot|th|thead|title|tr|tt|u|ul"
)
# A closing tag, an element of HTML, or any with a quoted attribute. So List<String> and "a < b" stay.
_TAG = re.compile(
    rf"</[a-z][\w:-]*\s*>|<(?:{_ELEMENTS})\s*/?>|<(?:{_ELEMENTS})\s[^<>=]*=[^<>]*>|<[a-z][\w:-]*\s+[\w:-]+=[\"'][^<>]*>|<!doctype[^<>]*>",
    re.IGNORECASE,
)
_UNSEEN = re.compile(
    r"<(script|style)\b[^<>]*>(?:(?!<\1).)*?</\1\s*>|<!--(?:(?!<!--).)*?-->", re.IGNORECASE | re.DOTALL
)
_ENTITY = re.compile(r"&(#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,30});")
# Some feeds turn each ampersand into a space: "couldn #39;t".
_BROKEN_ENTITY = re.compile(
    r"(?: |^)(#(?:3[3-9]|1[3-6][0-9]|82[0-9]{2})|(?<![0-9] )amp|gt|lt|nbsp|quot);", re.MULTILINE
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_TIMES_ESCAPED = 3


def plain_text(text: str) -> str:
    """Entities become their characters, and tags spaces. Text that has neither is returned as it is."""
    if ";" in text:
        for _ in range(_TIMES_ESCAPED):
            text = _ENTITY.sub(_character, text)
        text = _BROKEN_ENTITY.sub(_mended, text)
    if "<" in text:
        text = _TAG.sub(" ", _UNSEEN.sub(" ", text))
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _character(entity: re.Match[str]) -> str:
    name = entity[1]
    return html.unescape(entity[0]) if name[0] == "#" else html5.get(f"{name};", entity[0])


def _mended(entity: re.Match[str]) -> str:
    character = html.unescape(f"&{entity[1]};")
    return character if character in "'\u2019" else f" {character}"
