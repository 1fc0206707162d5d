import gzip
import io
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from scipy.io import mmread
from sklearn.datasets import load_svmlight_file

from kmbackend.errors import InputError
from kmbackend.io import prepare, read, sample_path

SAMPLES = {
    "word-vectors": "a 1.5 2\nb 3 4\nc 5 6\n",
    "numbers": "1.5 2\n3 4\n5 6\n",
    "counts": "1 2 3 1\n2 1\n4 1 1 1\n",
    "cluto": "3 4 4\n1 2 3 1\n2 1\n4 1\n",
    "svmlight": "1 1:2 3:1\n0 2:1\n1 1:1\n",
    "mtx": "%%MatrixMarket matrix coordinate real general\n3 2 2\n1 1 1\n3 2 1\n",
    "csv": 'id,x,y\n"a",1.5,2\nb,3,4\nc,5,6\n',
    "jsonl": '{"v": [1.5, 2]}\n{"v": [3, 4]}\n{"v": [5, 6]}\n',
    "lines": "Well, it rained, then it stopped\n\nYes, 3 cats sat, and 2 dogs\n",
}


@pytest.mark.parametrize("format", SAMPLES)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_each_text_format_is_recognised_in_a_pipe(monkeypatch, format, pack):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pack(SAMPLES[format].encode()))))
    data = read("-")
    assert (data.reading.format, len(data)) == (format, 3)
    assert data.description.startswith(f"Read standard input ({format}): 3 ")


@pytest.mark.parametrize("format", SAMPLES)
def test_random_damage_gives_rows_or_an_input_error(write, format):
    rng = np.random.default_rng(0)
    outcomes = Counter()
    for trial in range(200):
        data = bytearray(SAMPLES[format].encode())
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(len(data) + 1)
            data[at : at + rng.choice([0, 1, 9])] = rng.choice(
                list(b'09 \n\t,;:."-e#[\0\xff'), rng.integers(3)
            ).tolist()
        try:
            found = read(write("x", bytes(data)), format=format if trial % 2 else None)
        except InputError:
            outcomes["refused"] += 1
            continue
        outcomes["read"] += 1
        assert len(found) == (len(found.rows) if found.kind == "text" else found.rows.shape[0]) > 0
        assert found.kind == "text" or np.isfinite(np.nansum(found.rows) if found.kind == "table" else found.rows.sum())
    assert len(outcomes) == 2


def test_undecodable_text_names_its_line_and_the_option(write):
    path = write("w.txt", b"a 1 2\n" * 5000 + "café 3 4\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"line 5001: .*--encoding"):
        read(path)
    assert read(path, encoding="cp1252").ids[-1] == "café"
    assert read(write("t.csv", "id,x\né,1\n".encode("utf-16")), encoding="utf-16").ids == ["é"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", {}, "no rows"),
        (b" \n\n", {}, "no rows"),
        (gzip.compress(b"1 2\n" * 99, mtime=0)[:-9], {}, "cannot be read"),
        (b"a 1 2\n", {"encoding": "klingon"}, "--encoding klingon"),
        (b"a 1 2\n", {"format": "avro"}, "--format avro is not one of"),
        (b"a 1 2\n", {"format": "parquet"}, "not a Parquet file"),
        (b"a 1 2\n", {"format": "excel"}, "not a spreadsheet"),
        (b"a 1 2\n", {"format": "glove", "text_column": "a"}, "--text-column needs a table"),
        (b"a 1 2\n", {"labels": "absent"}, "absent: cannot be read"),
    ],
)
def test_unusable_files_and_options(write, content, options, message):
    with pytest.raises(InputError, match=message):
        read(write("x", content), **options)


def test_a_folder_of_documents(tmp_path, write):
    for name, text in {"news/b.txt": "two\nlines", "news/a.txt": "", "sport/é.md": "goal", ".git/x": "no"}.items():
        write(name, text)
    data = read(tmp_path)
    assert data.rows == ["", "two\nlines", "goal"]
    assert (data.ids, data.classes.tolist()) == (["news/a.txt", "news/b.txt", "sport/é.md"], ["news", "news", "sport"])


def test_tables_are_joined_by_column_name(write):
    first = write("a.csv", "id,x,y\nu,1,2\n")
    assert read([first, write("b.csv", "Y;extra;X;id\n4;9;3;v\n")]).rows.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(InputError, match=r"b\.csv: there is no column 'y'"):
        read([first, write("b.csv", "id,x,z\nv,3,4\n")])
    with pytest.raises(InputError, match=r"rows of 3 columns, but .* rows of 2 columns"):
        read([write("a", "u 1 2\n"), write("b", "v 1 2 3\n")])


def test_terms_name_the_columns(write):
    path = write("x.dat", "1 1 3 1\n3 2\n")
    assert prepare(read(path, terms=write("t", "ant\nbee\ncow\ndog\neel\n"))).names == ["ant", "cow"]
    with pytest.raises(InputError, match="2 terms, but the rows have 3 columns"):
        read(path, terms=write("t", "ant\nbee\n"))


def test_bundled_samples():
    words = read()
    tickets = read(sample_path("tickets.csv"))
    assert (words.rows.shape, words.rows.dtype, len(set(words.ids))) == ((330, 384), np.float32, 330)
    assert set(words.classes) == {"animals", "fruits", "veggies", "countries"}
    assert (len(tickets), tickets.default_metric, len(set(tickets.classes))) == (60, "cosine", 5)


def test_the_common_paths_import_nothing_heavy(write):
    code = """
import sys
from kmbackend.io import prepare, read
prepare(read())
assert "scipy" not in sys.modules
prepare(read(sys.argv[1], labels=sys.argv[2]))
assert not {"pandas", "sklearn", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code, write("x", SAMPLES["counts"]), write("y", "a\nb\na\n")], check=True)


@pytest.mark.parametrize(
    ("name", "shape", "n_classes"),
    [
        ("words", (329, 300), 4),
        ("sports/train.dat", (8580, 126355), 0),
        ("cluto/re0.mat", (1504, 2886), 0),
        ("sipu/s1.data.gz", (5000, 2), 0),
        ("uci/pendigits.csv", (10992, 16), 10),
        ("text/ag_news_test.csv", (7600,), 4),
        ("text/bbc.jsonl", (2225,), 5),
        ("text/r8_test.tsv", (2189,), 8),
        ("formats/fvecs/known_f32.fvecs", (5, 6), 0),
        ("formats/fvecs/queries_f32.fvecs", (1000, 128), 0),
        ("formats/fvecs/siftsmall_groundtruth.ivecs", (100, 100), 0),
        ("formats/fvecs/siftsmall_query.fvecs", (100, 128), 0),
        ("formats/word_vectors/crime-and-punishment.vec", (291, 5), 0),
        ("formats/word_vectors/euclidean_vectors.bin", (2747, 10), 0),
        ("formats/word_vectors/lee_fasttext.vec", (1762, 10), 0),
        ("formats/word_vectors/pang_lee_polarity_fasttext.vec", (1694, 100), 0),
        ("formats/word_vectors/poincare_vectors.bin", (1182, 10), 0),
        ("formats/word_vectors/test_glove.txt", (76, 50), 0),
        ("formats/word_vectors/word2vec_pre_kv_c", (1750, 10), 0),
    ],
)
def test_public_files(datasets, name, shape, n_classes):
    data = read(datasets / name, encoding="latin-1" if "pang_lee" in name else None)
    assert getattr(data.rows, "shape", (len(data),)) == shape
    assert (0 if data.classes is None else len(set(data.classes))) == n_classes


def test_public_sparse_files_agree_with_other_readers(datasets):
    expected = {path: load_svmlight_file(str(path))[0] for path in datasets.glob("formats/svmlight/*")}
    expected |= {path: mmread(path) for path in datasets.glob("formats/mtx/*") if path.suffix != ".gz"}
    assert len(expected) == 10
    for path, matrix in expected.items():
        rows = read(path).rows
        assert rows.shape == matrix.shape
        assert abs(rows - matrix).sum() == 0
