"""Which format a file is in: judged by its suffix, else its first bytes, else its first lines."""

import re
from collections import Counter
from collections.abc import Callable
from statistics import median

from kmbackend.io.dataset import Reading
from kmbackend.io.file import File
from kmbackend.io.numbers import is_count, is_number
from kmbackend.io.tables.delimited import looks_delimited

SUFFIXES = {
    "csv": (".csv", ".tsv", ".tab", ".psv"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "parquet": (".parquet", ".pq"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "npy": (".npy",),
    "npz": (".npz",),
    "fvecs": (".fvecs", ".ivecs", ".bvecs"),
    "mtx": (".mtx", ".mm"),
    "word-vectors": (".vec",),
    "word2vec-binary": (".bin",),
    "svmlight": (".svmlight", ".svm", ".libsvm"),
    "cluto": (),
    "counts": (),
    "numbers": (),
    "lines": (),
    "documents": (),
}
FORMATS = tuple(SUFFIXES)
ALIASES = {suffix[1:]: name for name, suffixes in SUFFIXES.items() for suffix in suffixes} | {
    "glove": "word-vectors",
    "word2vec": "word-vectors",
    "fasttext": "word-vectors",
    "text": "lines",
}

SAMPLE_LINES = 200

_MAGIC = {b"\x93NUMPY": "npy", b"PAR1": "parquet", b"%%MatrixMarket": "mtx", b"\xd0\xcf\x11\xe0": "excel"}
_JSON = re.compile(r'\s*(\{\s*"|\[\s*(\{|\[|$|-?[\d.e+-]+\s*,))')
_SVMLIGHT_PAIR = re.compile(r"(\d+|qid):[-+.\deE]+")
_UNMARKED = ("counts", "numbers", "word-vectors", "lines")
"""Formats with no mark of their own, which a few rows may not tell apart."""


def marked_format(file: File) -> str | None:
    """The format that the suffix or the first bytes announce."""
    if by_suffix := next((name for name, suffixes in SUFFIXES.items() if file.suffix in suffixes), None):
        return by_suffix
    start = file.bytes(256)
    if start.startswith(b"PK\x03\x04"):
        return "npz" if b".npy" in start else "excel"
    if start.startswith(b"MATLAB "):
        raise file.error("MATLAB files are not read; save the matrix as CSV or Matrix Market")
    return next((name for magic, name in _MAGIC.items() if start.startswith(magic)), None)


def detect(file: File, asked: Reading, like: Reading) -> str:
    """The file's format. `like` says how a file of the same sort was read, which settles doubt."""
    if marked := marked_format(file):
        return marked
    lines = file.lines(SAMPLE_LINES)
    found = _judge(lines, file.suffix, asked, like)
    if found in (None, *_UNMARKED) and like.format in _UNMARKED:
        return str(like.format)
    if found in (None, "numbers") and like.format == "cluto" and not like.columns:
        return found or "counts"
    if found is None:
        raise file.error(
            "these lines could be 'term count' pairs or a matrix; give --format counts or --format numbers"
        )
    return found


def _judge(lines: list[str], suffix: str, asked: Reading, like: Reading) -> str | None:
    """Go by most lines, so that a damaged line gets an error from the right reader and not another format."""
    rows = [line.split() for line in lines if line.strip() and not line.startswith("#")]
    if not rows:
        return "counts" if len(lines) == SAMPLE_LINES else "lines"
    head, body = rows[0], rows[1:] or rows

    def most(test: Callable[[list[str]], object]) -> bool:
        return 2 * sum(bool(test(fields)) for fields in body) >= len(body)

    if _JSON.match(" ".join(head)):
        return "jsonl"
    if most(lambda fields: len(fields) > 1 and all(map(_SVMLIGHT_PAIR.fullmatch, fields[1:3][: len(fields) - 2 or 1]))):
        return "svmlight"
    if asked.delimiter or asked.header or asked.id_column or asked.label_column or asked.text_columns or asked.columns:
        return "csv"
    if most(lambda fields: len(fields) > 1 and all(map(is_number, fields[1:9]))) or most(
        lambda f: is_number(" ".join(f))
    ):
        if not is_number(head[-1]) and len(rows) > 1:
            return "csv"
        if any(not is_number(fields[0]) for fields in rows) and len(body[0]) > 1 and _words_lead(rows):
            return "word-vectors"
        return _judge_numbers(rows, suffix, gaps=any(map(str.isspace, "".join(lines).strip().splitlines(True))))
    return "csv" if looks_delimited(lines, like) else "lines"


def _words_lead(rows: list[list[str]]) -> bool:
    """Whether the first fields are words, some of them numerals, and not numbers with a few slips among them."""
    words = sum(not is_number(fields[0]) for fields in rows)
    decimals = sum(is_number(fields[0]) and not fields[0].isdigit() for fields in rows)
    counts_follow = all(is_count(field) for fields in rows for field in fields[1:9])
    return words > decimals and (2 * words >= len(rows) - 1 or not counts_follow)


def _judge_numbers(rows: list[list[str]], suffix: str, gaps: bool) -> str | None:
    head, body = rows[0], rows[1:] or rows
    width, n_usual = Counter(map(len, body)).most_common(1)[0]
    paired = 2 * sum(map(_is_paired, body)) > len(body)
    if all(map(is_count, head)) and len(rows) > 1:
        if len(head) == 3 and paired:
            return "cluto"
        if len(head) == 2 and width > 2 and n_usual == len(body) <= int(head[0]) and width - int(head[1]) in (0, 1):
            return "cluto" if width == int(head[1]) else "word-vectors"
    if not paired:
        return "numbers"
    if sum(len(fields) == width for fields in rows) < 0.9 * len(rows):
        return "counts"
    # Equally long lines that all pass for pairs. Real counts are mostly small.
    if median(float(count) for fields in filter(_is_paired, body) for count in fields[1::2]) > 3:
        return "numbers"
    if width == 2:
        return "counts" if gaps and suffix == ".dat" else "numbers"
    return "counts" if gaps or suffix == ".dat" else None


def _is_paired(fields: list[str]) -> bool:
    """Whether a line starts like whole-number ids, each with a value above 0."""
    ids, values = fields[:40:2], fields[1:40:2]
    return len(fields) % 2 == 0 and all(map(is_count, ids)) and all(is_number(v) and float(v) > 0 for v in values)
