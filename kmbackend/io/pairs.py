"""Sparse rows written as pairs of a column id and a value: term counts, CLUTO and svmlight."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from kmbackend.dataset import Dataset, class_array, numbered
from kmbackend.errors import quoted
from kmbackend.io.file import File
from kmbackend.io.numbers import is_count, is_number, parse_fields, parse_rows
from kmbackend.io.vectors import read_numbers

MAX_ID = 2**53 - 1
"""The largest id that is exact as a float64."""

_TARGET_AND_QUERY = re.compile(r"([^\s:]++(?!:))?\s*(?:qid:\S*\s*)?")
_COLON_PAIRS = re.compile(r"(?:[^ \t:]++:[^ \t:]++[ \t]*+)*+")


def read_counts(file: File) -> Dataset:
    """A document on each line, as ``term count`` pairs. A blank line is an empty document."""
    ids, values, lengths = _parse(file, file.blocks())
    used = np.trim_zeros(lengths, "b")
    remarks = (f"skipped {len(lengths) - len(used):,} blank lines at the end",) if len(used) < len(lengths) else ()
    return replace(_dataset(ids, values, used), remarks=remarks)


def read_cluto(file: File) -> Dataset:
    """CLUTO's matrix: ``rows columns non-zeros`` and then 1-based pairs, or ``rows columns`` and then dense rows."""
    header = file.lines(1)[0].split()
    if len(header) not in (2, 3) or not all(map(is_count, header)):
        raise file.error("a CLUTO file starts with 'rows columns non-zeros'; without that, give --format counts", 1)
    n, width, *stated = map(int, header)
    if not stated:
        dense = read_numbers(file, skip=1)
        if dense.rows.shape != (n, width):
            raise file.error(f"the header gives the shape {(n, width)}, but the file holds {dense.rows.shape}", 1)
        return dense
    ids, values, lengths = _parse(file, file.blocks(skip=1))
    if len(lengths) < n or lengths[n:].any():
        raise file.error(f"the header gives {n:,} rows, but the file holds {len(lengths):,}", 1)
    if stated[0] != len(ids):
        raise file.error(f"the header gives {stated[0]:,} non-zeros, but the file holds {len(ids):,}", 1)
    outside = np.flatnonzero((ids < 1) | (ids > width))
    if outside.size:
        line = int(np.searchsorted(lengths.cumsum(), outside[0], side="right")) + 2
        raise file.error(f"column {ids[outside[0]]} is outside the header's 1 to {width}", line)
    return _dataset(ids, values, lengths[:n], width)


def read_svmlight(file: File) -> Dataset:
    """A target and then ``column:value`` pairs on each line. Whole-number targets are the classes."""
    targets: list[str] = []
    kept: list[bool] = []

    def bare_pairs() -> Iterator[tuple[int, list[str]]]:
        for first, block in file.blocks():
            lines = []
            for n, line in enumerate(block, first):
                text = line.partition("#")[0].strip()
                _, target, pairs = _TARGET_AND_QUERY.split(text, 1)
                if not _COLON_PAIRS.fullmatch(pairs):
                    field = next((field for field in pairs.split() if not _COLON_PAIRS.fullmatch(field)), pairs)
                    raise file.error(f"{quoted(field)} is not a column:value pair", n)
                kept.append(bool(text))
                if text:
                    targets.append(target or "")
                lines.append(pairs.replace(":", " ") + "\n")
            yield first, lines

    ids, values, lengths = _parse(file, bare_pairs())
    dataset = replace(_dataset(ids, values, lengths[np.array(kept, bool)]), kind="vectors")
    distinct = set(targets)
    if len(distinct) < 2 or "" in distinct or any(is_number(t) and not float(t).is_integer() for t in distinct):
        return replace(dataset, remarks=("the targets are not classes",))
    # +1, 1 and 1.0 are one class, which goes by its first spelling.
    spelling: dict[float | str, str] = {}
    classes = [spelling.setdefault(float(t) if is_number(t) else t, t) for t in targets]
    return replace(dataset, classes=class_array(classes), remarks=("classes from the targets",))


def _parse(file: File, blocks: Iterable[tuple[int, list[str]]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every id, every value, and the number of pairs on each line."""
    parts = [_parse_block("".join(lines)) or _parse_checked(file, first, lines) for first, lines in blocks]
    if not any(len(ids) for ids, _, _ in parts):
        raise file.error("there are no pairs of a term and a value")
    ids, values, lengths = (np.concatenate(column) for column in zip(*parts, strict=True))
    return ids, values, lengths


def _parse_block(text: str) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Parse all lines in one library call and count each line's fields apart. None if anything is unusual."""
    data = text.removesuffix("\n").encode() + b"\n"
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero((codes[:-1] > 32) & (codes[1:] <= 32))
    fields = np.diff(np.searchsorted(ends, np.flatnonzero(codes == 10)), prepend=0)
    if not len(ends) or (fields % 2).any():
        return None
    if data.translate(None, b"0123456789 \t\n"):
        numbers = parse_rows([text.replace("\n", " ")], len(ends))
    else:
        numbers = np.fromstring(data, np.int64, sep=" ")  # Thrice as fast; saturates on overflow.
    if numbers is None:
        return None
    ids, values = numbers.reshape(-1, 2).T
    if ids.min() < 0 or numbers.max() > MAX_ID or ((whole := ids.astype(np.int64)) != ids).any():
        return None
    return whole, values.astype(np.float64), fields // 2


def _parse_checked(file: File, first: int, lines: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Parse line by line, to name the one at fault."""
    numbers: list[float] = []
    lengths = []
    for n, line in enumerate(lines, first):
        fields = line.split()
        numbers += parse_fields(file, n, fields)
        if len(fields) % 2:
            raise file.error(f"{len(fields):,} numbers do not make pairs of a term and a value; see --format", n)
        for term in fields[::2]:
            if not float(term).is_integer() or not 0 <= float(term) <= MAX_ID:
                raise file.error(f"the term id {quoted(term)} is not a whole number from 0 to {MAX_ID:,}", n)
        lengths.append(len(fields) // 2)
    return np.array(numbers[::2], np.int64), np.array(numbers[1::2], np.float64), np.array(lengths)


def _dataset(ids: np.ndarray, values: np.ndarray, lengths: np.ndarray, width: int | None = None) -> Dataset:
    """Ids count from 1, unless a 0 shows that they count from 0."""
    from kmbackend.numerics.csr import from_rows

    first = min(int(ids.min()), 1)
    rows = from_rows(values, ids - first, lengths, width or int(ids.max()) + 1 - first)
    return numbered(rows, "counts", first_column=first)
