"""pyarrow's parsers only save time: the plain readers are the oracle, for results and for errors."""

import gzip
import math
import os
import random
import sys

import numpy as np
import pytest

from kmbackend.errors import InputError
from kmbackend.io import arrow, read
from kmbackend.io.tables import jsonl

NOISE = [
    '"',
    '""',
    ' "',
    '" ',
    ",",
    ";",
    "\t",
    " ",
    "\n",
    "\r",
    "\r\n",
    "\n\n",
    ",,",
    "é",
    "#",
    "+",
    "e",
    "x",
    "nan",
    "\0",
]
X = np.random.default_rng(0).normal(size=(30, 3)) * [1, 1e-9, 1e17]


def lines(template, header=""):
    return header + "".join(template.format(*row, i=i, c="ab"[i % 2]) + "\n" for i, row in enumerate(X.tolist()))


FILES = {
    "numbers.csv": lines("{},{},{}"),
    "table.csv": lines('"r""{i}",{},{},{}, {c}', "Title\n\nid,x,y,z,label\n"),
    "european.csv": lines("r{i};{};{};{}", "sep=;\nid;x;y;z\n").replace(".", ","),
    "table.tsv": lines('"r{i}\t{}\t{}', "id\tx\ty\n"),
    "text.csv": lines('{i}," one, ""two""\n{c}", three {c}', "id,title,body\n"),
    "one-column.csv": lines('"some words, {i}"', "text\n"),
    "numbers.txt": lines("{} {} {}"),
    "spaced.csv": lines("  r{i}   {}  {} {} ", "id x y z\n"),
    "gaps.csv": lines("r{i},{},NA,{}\ns{i},,1,?", "id,x,y,z\n").partition("r15")[0],
    "records.jsonl": lines('{{"id": "2020-01-{i:02}", "at": {{"v": [{}, {}]}}, "label": "{c}"}}'),
    "words.vec": lines("w{i} {:.4f} {:.4g} {:.4g} ", "30 3\n"),
}


@pytest.fixture
def both(monkeypatch):
    """What the plain reader and pyarrow make of a file, and whether pyarrow gave any rows."""
    served = []
    parse = arrow.read_columns
    monkeypatch.setattr(arrow, "read_columns", lambda *args: served.append(parse(*args)) or served[-1])
    parse_json = jsonl._by_arrow
    monkeypatch.setattr(jsonl, "_by_arrow", lambda data: served.append(parse_json(data)) or served[-1])
    monkeypatch.setattr(arrow, "BLOCK_BYTES", 256)
    monkeypatch.setattr(arrow, "BLOCK_BYTES_A_COLUMN", 1)

    def outcome(path, least, options):
        monkeypatch.setattr(arrow, "LEAST_BYTES", least)
        served.clear()
        try:
            data = read(path, **options)
        except InputError as error:
            return str(error)
        rows = data.rows if data.kind == "text" else (data.rows.dtype, repr(data.rows.tolist()))
        return rows, list(data.ids), np.asarray(data.classes).tolist(), data.description

    return lambda path, **options: (outcome(path, math.inf, options), outcome(path, 0, options), any(served))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("form", ["plain", "windows", "gzip", "utf-16"])
def test_regular_files_go_through_pyarrow(both, write, name, form):
    text = FILES[name]
    content = {
        "plain": text,
        "windows": "\ufeff" + text.replace("\n", "\r\n"),
        "gzip": gzip.compress(text.encode()),
        "utf-16": text.encode("utf-16"),
    }[form]
    plain, fast, served = both(write(name, content), encoding="utf-16" if form == "utf-16" else None)
    assert served
    assert fast == plain
    assert len(plain[1]) == len(X)


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_means_the_same_to_both(both, write, name):
    rng = random.Random(0)
    text = FILES[name]
    for _ in range(60):
        at = rng.choice([rng.randrange(len(text)), text.index("\n", rng.randrange(len(text))) + rng.randrange(2)])
        damaged = text[:at] + rng.choice(NOISE) + text[at + rng.randrange(2) :]
        plain, fast, _ = both(write(name, damaged))
        assert fast == plain, damaged


@pytest.mark.parametrize("name", FILES)
def test_bytes_that_are_not_utf8_are_named_past_the_sample(both, write, name):
    text = FILES[name].replace("30 3\n", "")
    last = text[text.rindex("\n", 0, -1 if name != "text.csv" else -15) + 1 :].encode()
    plain, fast, _ = both(write(name, text.encode() + last * 2000 + last[:2] + b"\xe9" + last[2:]))
    assert "--encoding" in fast
    assert fast == plain


@pytest.mark.parametrize("name", ["table.csv", "words.vec"])
def test_a_byte_order_mark_after_the_header_is_text_to_both(both, write, name):
    text = FILES[name].replace("30 3\n", "30 3\n\ufeff").replace('"r""0"', "\ufeffr0")
    plain, fast, _ = both(write(name, text))
    assert fast[1][0].startswith("\ufeff")
    assert fast == plain


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_goes_through_pyarrow(both, write):
    _, fast, served = both(write(os.fsdecode(b"caf\xe9.csv"), FILES["numbers.csv"]))
    assert served
    assert fast[0][1] == repr(X.tolist())
