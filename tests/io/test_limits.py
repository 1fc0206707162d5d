import gzip
import io
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from kmbackend.errors import InputError
from kmbackend.io import limits, read

LINES = {
    "x.csv": "1,2\n",
    "x.tsv": "1\t2\n",
    "x.jsonl": '{"a": 1}\n',
    "x.svm": "1 1:2\n",
    "x.vec": "word 1 2\n",
    "x.txt": "one plain sentence\n",
    "x": "1.5 2.5\n",
}


@pytest.fixture
def short_lines(monkeypatch):
    monkeypatch.setattr(limits, "LONGEST_LINE", 1000)


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(limits, "SMALL", 0)
    monkeypatch.setattr(limits, "free_memory", lambda: 100_000)


def saved(save, *args):
    buffer = io.BytesIO()
    save(buffer, *args)
    return buffer.getvalue()


@pytest.mark.parametrize("name", LINES)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("before", [0, 300])
def test_a_long_line_is_refused_in_every_text_format(write, short_lines, name, pack, before):
    head = LINES[name] * before
    path = write(name, pack((head + LINES[name].replace("\n", " ") * 300 + "\n" + LINES[name]).encode()))
    with pytest.raises(InputError, match=f"{name}: the line that starts at byte {len(head):,} .* limit of 1 kB"):
        read(path)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_limit_on_a_line_is_exact(write, short_lines, end):
    lines = ["a" * length for length in (700, 1000, 999, 1000)]
    assert read(write("x", end.join(lines)), format="lines").rows == lines
    for place in range(len(lines)):
        with pytest.raises(InputError, match="limit"):
            read(write("x", end.join([*lines[:place], "a" * 1001, *lines[place:]])), format="lines")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "cp037"])
def test_line_ends_are_seen_in_any_encoding(write, short_lines, encoding):
    assert len(read(write("x.txt", ("some words\n" * 500).encode(encoding)), encoding=encoding, format="lines")) == 500


@pytest.mark.parametrize("name", ["x.json", "x"])
def test_a_json_array_may_be_one_long_line(write, short_lines, name):
    assert len(read(write(name, json.dumps([{"a": i / 2, "b": 1.5} for i in range(500)])))) == 500


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("x.csv", b"a,b\n"),
        ("x.tsv", b"a\tb\n"),
        ("x.fvecs", b""),
        ("x.bin", b"1 1\n"),
        ("x.mtx", b""),
        (
            "x.npy",
            saved(
                np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**6)}
            ),
        ),
        ("x.npz", b"PK"),
        ("x.xlsx", b"PK"),
        ("x.parquet", b"PAR1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_gzip_of_40_gb_is_refused_by_its_rate(write, monkeypatch, name, head):
    monkeypatch.setattr(limits, "JUDGED_BYTES", 8_000_000)
    monkeypatch.setattr(limits, "free_memory", lambda: 10**12)
    with pytest.raises(InputError, match=r"about \d\d(\.\d)? GB when decompressed, past the limit of .* 100 times the"):
        read(write(f"{name}.gz", gzip.compress(head) + huge_gzip(b"\t" if name == "x.tsv" else b",")))


def huge_gzip(delimiter=b","):
    return gzip.compress(b"1%s2\n" % delimiter * 1_000_000) * 10_000


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
@pytest.mark.parametrize(("name", "limit"), [("x.csv.gz", "the memory that is free"), ("x.csv", "limit of 64 MB")])
def test_the_real_limits_hold_under_a_cap_of_2_gb(write, name, limit):
    path = write(name, huge_gzip() if name.endswith(".gz") else b"1," * 100_000_000)
    script = "import resource as r, kmbackend.cli; r.setrlimit(r.RLIMIT_AS, (2 << 30,) * 2); kmbackend.cli.main()"
    done = subprocess.run([sys.executable, "-c", script, "sweep", path], capture_output=True, text=True, timeout=60)
    path.unlink()
    assert done.returncode == 2
    assert limit in done.stderr


def test_a_gzip_that_starts_with_zeros_is_measured_and_then_read(write, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 100_000_000)
    measured = []
    measure = limits.measure_gzip
    monkeypatch.setattr(limits, "measure_gzip", lambda *args: measured.append(measure(*args)))
    X = np.random.default_rng(0).random((12_000, 100))
    np.testing.assert_array_equal(read(write("plain.npy.gz", gzip.compress(saved(np.save, X), 1))).rows, X)
    assert not measured
    X[:8000] = 0
    np.testing.assert_array_equal(read(write("zeros.npy.gz", gzip.compress(saved(np.save, X), 1))).rows, X)
    assert len(measured) == 1


def test_a_run_of_zeros_inside_a_gzip_does_not_stand_for_the_rest(write, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 100_000_000)
    monkeypatch.setattr(limits, "JUDGED_BYTES", 4_000_000)
    X = np.random.default_rng(0).random((25_000, 100))
    X[5000:20_000] = 0
    np.testing.assert_array_equal(read(write("x.npy.gz", gzip.compress(saved(np.save, X), 1))).rows, X)


def test_the_memory_that_a_gzip_has_filled_does_not_count_against_it(write, monkeypatch):
    X = np.ones((10_000, 100))
    path = write("x.npy.gz", gzip.compress(saved(np.save, X), 1))
    monkeypatch.setattr(limits, "SMALL", 0)
    monkeypatch.setattr(limits, "free_memory", lambda: 1.5 * X.nbytes - tracemalloc.get_traced_memory()[0])
    tracemalloc.start()
    try:
        assert len(read(path)) == len(X)
    finally:
        tracemalloc.stop()


def test_archives_beyond_memory_are_refused(write, little_memory):
    X = np.ones((20_000, 2))
    book = openpyxl.Workbook()
    for row in X[:3000].tolist():
        book.active.append(row)
    contents = {
        "dense.npz": saved(np.savez_compressed, X),
        "sparse.npz": saved(sp.save_npz, sp.csr_array(X)),
        "book.xlsx": saved(book.save),
    }
    for name, content in contents.items():
        assert len(content) < 100_000
        with pytest.raises(InputError, match=f"{name}: its content is .* past the limit of 100 kB"):
            read(write(name, content))


@pytest.mark.parametrize(
    ("columns", "group", "what"),
    [
        ({"a": np.ones(30_000)}, 1000, "one column of its 30,000 rows"),
        ({"a": np.ones(10_000), "b": np.ones(10_000)}, None, "row group 1"),
        ({"text": ["word " * 30_000]}, None, "a part of column 'text'"),
        ({"text": [f"{i} " + "word " * 200 for i in range(200)]}, 10, "column 'text'"),
    ],
)
def test_parquet_beyond_memory_is_refused(tmp_path, little_memory, columns, group, what):
    pq.write_table(pa.table(columns), tmp_path / "x.parquet", group)
    with pytest.raises(InputError, match=f"x.parquet: {what} is .* past the limit of 100 kB"):
        read(tmp_path / "x.parquet")


def test_parquet_in_small_row_groups_may_be_larger_than_memory(tmp_path, little_memory):
    pq.write_table(pa.table({name: np.ones(10_000) for name in "abcd"}), tmp_path / "x.parquet", 1000)
    np.testing.assert_array_equal(read(tmp_path / "x.parquet").rows, np.ones((10_000, 4)))


def test_a_parquet_column_that_is_not_used_may_be_larger_than_memory(tmp_path, little_memory):
    columns = {"a": np.ones(10_000), "body": [f"document number {i}" for i in range(10_000)]}
    pq.write_table(pa.table(columns), tmp_path / "x.parquet")
    assert read(tmp_path / "x.parquet", columns=["a"]).rows.shape == (10_000, 1)
