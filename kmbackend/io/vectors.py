"""Dense rows in text files, and word vectors in text or binary form."""

from collections import Counter
from itertools import takewhile
from typing import Any

import numpy as np

from kmbackend.dataset import Dataset, numbered
from kmbackend.io import arrow, foreign
from kmbackend.io.file import File
from kmbackend.io.numbers import is_count, is_number, narrowed, parse_fields, parse_rows
from kmbackend.io.tables.cells import MISSING


def read_numbers(file: File, skip: int = 0) -> Dataset:
    """Rows of numbers parted by white space, as `numpy.savetxt` writes them. ``#`` starts a comment.

    With gaps, which become NaN, the rows are a table.
    """
    if found := _by_arrow(file, skip, words=False):
        return numbered(found[1], "vectors")
    parts = []
    width = 0
    for first, block in file.blocks(skip):
        if top := next(filter(None, map(_fields, block)), None):
            width = width or len(top)
            rows: Any = parse_rows(block, width, comments="#")
            if rows is None:
                lines = enumerate(map(_fields, block), first)
                rows = [_row(file, n, fields, width, gaps=MISSING) for n, fields in lines if fields]
            parts.append(rows)
    if not parts:
        raise file.error("there are no rows")
    matrix = np.concatenate(parts)
    return numbered(matrix, "table" if np.isnan(matrix).any() else "vectors")


def read_word_vectors(file: File) -> Dataset:
    """A word and its numbers on each line, after an optional ``count dimension`` line: word2vec, GloVe, fastText."""
    head = [line.split() for line in file.lines(20)]
    stated = _stated_shape(head[0])
    widths = Counter(len(list(takewhile(is_number, fields[:0:-1]))) for fields in head[bool(stated) :] if fields)
    width = widths.most_common(1)[0][0] if widths else 0
    if stated and stated[1] != width == 1:
        stated = None  # The first word is a numeral, and has one number like the others.
    if not width:
        raise file.error("no line holds a word followed by numbers")
    if stated and stated[1] != width:
        raise file.error(f"the header gives {stated[1]:,} numbers for each word, but the lines hold {width:,}", 1)

    found = _by_arrow(file, bool(stated), words=True)
    words, rows = found if found and found[1].shape[1] == width else _words_by_blocks(file, bool(stated), width)
    if stated and stated[0] != len(words):
        raise file.error(f"the header gives {stated[0]:,} words, but the file holds {len(words):,}", 1)
    return Dataset(narrowed(rows), "vectors", words)


def read_word2vec_binary(file: File) -> Dataset:
    """A ``count dimension`` line, then each word, a space and its float32 values."""
    data = file.bytes()
    at = data.find(b"\n", 0, 64) + 1
    stated = _stated_shape(data[:at].decode("latin-1").split())
    if not stated:
        missing = "word2vec's 'count dimension' line is missing; for a fastText model, read its .vec file"
        raise file.error(foreign.named(file.start) or missing)
    count = stated[0]
    size = 4 * stated[1]
    if not count or not size or count * (size + 1) > len(data):
        raise file.error(f"the header gives {count:,} x {stated[1]:,} values, but the file has {len(data):,} bytes")
    words = []
    rows = np.empty(stated, np.float32)
    for row in range(count):
        start = data.find(b" ", at) + 1
        if not start or start + size > len(data):
            raise file.error(f"the header gives {count:,} words, but the file ends within word {row + 1:,}")
        try:
            words.append(data[at : start - 1].lstrip(b"\n").decode(file.encoding))
        except UnicodeError as error:
            raise file.error(f"word {row + 1:,} is not {file.encoding}; name its encoding with --encoding") from error
        rows[row] = np.frombuffer(data, "<f4", stated[1], start)
        at = start + size
    if data[at:].strip():
        raise file.error(f"data follows the {count:,} words that the header gives; if it is text, give --format")
    return Dataset(rows, "vectors", words)


def _stated_shape(fields: list[str]) -> tuple[int, int] | None:
    return (int(fields[0]), int(fields[1])) if len(fields) == 2 and all(map(is_count, fields)) else None


def _by_arrow(file: File, skip: int, words: bool) -> tuple[list[str], np.ndarray] | None:
    """The words, if any, and the numbers of a file whose lines are all spaced as the first is."""
    data = arrow.content(file, skip)
    lines = file.lines(skip + 1)[skip:]
    if data is None or not lines:
        return None
    delimiter = "\t" if "\t" in lines[0] and not words else " "
    fields = lines[0].removesuffix("\n").split(delimiter)
    numeric = range(words, len(fields) - (not fields[-1]))  # fastText ends each line with a space
    found = arrow.read_columns(data, len(fields), numeric, delimiter) if numeric else None
    if not found:
        return None
    rows, cells = found
    names = cells.pop(0) if words else []
    return (names, rows) if all(names) and "\t" not in "".join(names) and not any(map(any, cells.values())) else None


def _words_by_blocks(file: File, skip: int, width: int) -> tuple[list[str], np.ndarray]:
    words: list[str] = []
    parts: list[Any] = [np.empty((0, width))]
    for first, block in file.blocks(skip):
        lines = {n: line.replace("\t", " ").lstrip(" ") for n, line in enumerate(block, first) if not line.isspace()}
        halves = [line.partition(" ") for line in lines.values()]
        rows = parse_rows([numbers for _, _, numbers in halves], width)
        if rows is not None and len(rows) == len(lines):
            words += [word for word, _, _ in halves]
            parts.append(rows)
            continue
        # Either a line is at fault or a word holds a space, as a few of GloVe's do.
        for n, (word, _, rest) in zip(lines, halves, strict=True):
            fields = rest.split()
            spare = fields[:-width] if len(fields) > width and not is_number(fields[-width - 1]) else []
            words.append(" ".join([word, *spare]))
            parts.append([_row(file, n, fields[len(spare) :], width, first_column=2)])
    return words, np.concatenate(parts)


def _fields(line: str) -> list[str]:
    return line.partition("#")[0].split()


def _row(file: File, line: int, fields: list[str], width: int, **options: Any) -> list[float]:
    values = parse_fields(file, line, fields, **options)
    if len(values) != width:
        raise file.error(f"expected {width:,} numbers, as on the other lines, but found {len(values):,}", line)
    return values
