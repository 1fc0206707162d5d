"""Which format a file is in: judged by its suffix, else its first bytes, else its first lines."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import takewhile
from pathlib import PurePath
from statistics import median

from kmbackend.dataset import Reading
from kmbackend.io.file import File, unzipped
from kmbackend.io.numbers import is_count, is_number
from kmbackend.io.tables.delimited import looks_delimited
from kmbackend.io.tables.jsonl import is_array_of_records

SUFFIXES = {
    "csv": (".csv", ".tsv", ".tab", ".psv"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "arff": (".arff",),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "npy": (".npy",),
    "npz": (".npz",),
    "hdf5": (".h5", ".hdf5"),
    "safetensors": (".safetensors",),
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
    "vector-files": (),
}
FORMATS = tuple(SUFFIXES)
_BY_SUFFIX = {suffix: name for name, suffixes in SUFFIXES.items() for suffix in suffixes}
ALIASES = {suffix[1:]: name for suffix, name in _BY_SUFFIX.items()} | {
    "glove": "word-vectors",
    "word2vec": "word-vectors",
    "fasttext": "word-vectors",
    "text": "lines",
}

SAMPLE_LINES = 200

_SIGNATURES = {
    "npy": rb"\x93NUMPY",
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1|\xff\xff\xff\xff...\0",
    "hdf5": rb"\x89HDF",
    "safetensors": rb'....\0\0\0\0\{"',
    "mtx": rb"%%MatrixMarket",
    "npz": rb"PK\x03\x04.{26}[^\0]*?\.npy",
    "excel": rb"\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_Types|_rels/|docProps/|xl/|mimetype)",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%s>%s)" % (k.encode(), v) for k, v in _SIGNATURES.items()), re.DOTALL)
_ARFF = re.compile(r"(\s*%.*\n)*+\s*@relation\s", re.IGNORECASE)
_JSON = re.compile(r'\s*(\{\s*"|\[\s*(\{|\[|$|-?[\d.e+-]+\s*,))')
_SVMLIGHT_PAIR = re.compile(r"(\d+|qid):[-+.\deE]+")
_GAPS = ("NA", "?")
_SELF_EVIDENT = ("arff", "jsonl", "svmlight", "cluto")
_CONFUSABLE = ("counts", "numbers", "word-vectors", "lines")
"""Formats with no mark of their own, which a few rows may not tell apart."""


def format_by_suffix(path: PurePath) -> str | None:
    return _BY_SUFFIX.get(unzipped(path).suffix.lower())


def marked_format(file: File) -> str | None:
    """The format that the suffix or the first bytes announce."""
    if file.suffix in _BY_SUFFIX:
        return _BY_SUFFIX[file.suffix]
    signature = _SIGNATURE.match(file.start)
    return signature and signature.lastgroup if file.suffix not in (".doc", ".docx", ".pptx", ".odt") else None


def is_zip_archive(file: File) -> bool:
    """Whether a file is a zip of other files, and not a format that is built on zip."""
    return file.start.startswith(b"PK") and (
        file.suffix == ".zip" or (not file.suffix and file.start[2:4] == b"\x03\x04" and not marked_format(file))
    )


def detect(file: File, asked: Reading, like: Reading) -> str:
    """The file's format. `like` says how a file of the same sort was read, which settles doubt."""
    earlier = like.format if like.suffix == file.suffix else None
    if marked := marked_format(file):
        return earlier if earlier and file.suffix in _BY_SUFFIX else marked
    if is_array_of_records(file) and _JSON.match(file.start.decode("utf-8-sig", "replace")):
        return "jsonl"
    found = _judge(file.lines(SAMPLE_LINES), file.suffix, asked, like)
    if found not in _SELF_EVIDENT:
        if earlier == "csv" or (like.format in _CONFUSABLE and (earlier or found != "csv")):
            return str(like.format)
        if like.format == "cluto":
            return found or "counts"
    if found is None:
        raise file.error("the lines could be 'term count' pairs or a matrix; give --format counts or --format numbers")
    return found


def _judge(lines: list[str], suffix: str, asked: Reading, like: Reading) -> str | None:
    """Go by most lines, so that a damaged line gets an error from the right reader and not another format."""
    rows = [line.split() for line in lines if line.strip() and not line.startswith("#")]
    if not rows:
        return "counts" if len(lines) == SAMPLE_LINES else "lines"
    if _ARFF.match("".join(lines)):
        return "arff"
    if _JSON.match(" ".join(rows[0])):
        return "jsonl"
    if _most(rows, _is_svmlight):
        return "svmlight"
    if asked.delimiter or asked.header or asked.names_columns:
        return "csv"
    rows = [["nan" if field in _GAPS else field for field in fields] for fields in rows]
    if not _most(rows[1:] or rows, _ends_in_numbers):
        return "csv" if looks_delimited(lines, like) else "lines"
    if not any(map(is_number, rows[0][-2:])):
        return "csv"
    if _words_lead([fields for fields in rows if _ends_in_numbers(fields)]):
        return "word-vectors"
    return _judge_numbers(rows, suffix, gaps=any(map(str.isspace, "".join(lines).strip().splitlines(True))))


def _most(rows: list[list[str]], test: Callable[[list[str]], object]) -> bool:
    return 2 * sum(bool(test(fields)) for fields in rows) >= len(rows)


def _is_svmlight(fields: list[str]) -> bool:
    """Whether a line starts with pairs, perhaps after a target."""
    start = list(takewhile(lambda field: field[0] != "#", fields[1:3] or fields))
    return bool(start) and all(map(_SVMLIGHT_PAIR.fullmatch, start))


def _ends_in_numbers(fields: list[str]) -> bool:
    """Whether a line is numbers, perhaps after a word. In ``a, 1`` the comma parts the fields, not the space."""
    return all(map(is_number, fields[1:][-8:] or fields)) and not (len(fields) == 2 and fields[0][1:].endswith(","))


def _words_lead(rows: list[list[str]]) -> bool:
    """Whether the first fields are words, some of them numerals, and not numbers with a few slips among them."""
    words = sum(not is_number(fields[0]) for fields in rows)
    decimals = sum(is_number(fields[0]) and "." in fields[0] for fields in rows)
    counts_follow = all(is_count(field) for fields in rows for field in fields[1:9])
    return words > decimals and (2 * words >= len(rows) - 1 or not counts_follow)


def _judge_numbers(rows: list[list[str]], suffix: str, gaps: bool) -> str | None:
    head = rows[0]
    body = rows[1:] or rows
    width, n_usual = Counter(map(len, body)).most_common(1)[0]
    paired = _most(body, _is_paired)
    if all(map(is_count, head)) and len(rows) > 1:
        if len(head) == 3 and paired:
            return "cluto"
        if (
            len(head) == 2
            and n_usual == len(body)
            and (width > 2 or suffix == ".mat")
            and width - int(head[1]) in (0, 1)
        ):
            return "cluto" if width == int(head[1]) else "word-vectors"
    if not paired:
        return "numbers"
    if n_usual + (len(head) == width) < 0.9 * len(rows):
        return "counts"
    # The lines are equally long. A term is named once on a line, and most counts are small.
    if not all(_is_paired(fields) and len(set(fields[::2])) == len(fields) // 2 for fields in rows):
        return "numbers"
    small = median(float(count) for fields in rows for count in fields[1:40:2]) <= 3
    signs = small + gaps + (suffix == ".dat")
    if width == 2:
        return "counts" if signs == 3 else "numbers"
    if signs >= 2:
        return "counts"
    return None if small or gaps else "numbers"


def _is_paired(fields: list[str]) -> bool:
    """Whether a line starts like whole-number ids, each with a value above 0."""
    ids = fields[:40:2]
    values = fields[1:40:2]
    return len(fields) % 2 == 0 and all(map(is_count, ids)) and all(is_number(v) and float(v) > 0 for v in values)
