import base64
import bz2
import gzip
import io
import lzma
import pickle
import zipfile

import numpy as np
import pytest

from kmbackend.errors import InputError
from kmbackend.io import read

CSV = b"x,y\n1,2\n3,4\n"


def zipped(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, "some words")
    return stream.getvalue()


FILES = {
    "x": (pickle.dumps(np.eye(3)), "a pickle"),
    "x.csv": (pickle.dumps(["some words"] * 3), "a pickle"),
    "x.pkl": (pickle.dumps(["some words", "more words"], 0), "a pickle"),
    "x.pkl.gz": (gzip.compress(pickle.dumps(np.eye(3))), "a pickle"),
    "x.pt": (zipped("x/data.pkl"), "a PyTorch file"),
    "x.bin": (zipped("x/data.pkl"), "a PyTorch file"),
    "x.docx": (zipped("[Content_Types].xml"), "an office document"),
    "x.csv.bz2": (bz2.compress(CSV), "bzip2"),
    "x.csv.xz": (lzma.compress(CSV), "xz"),
    "x.db": (b"SQLite format 3\0" + bytes(99), "SQLite"),
    "x.mat": (b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM", "MATLAB"),
    "x.pdf": (b"%PDF-1.4\nsome words in a stream\n", "PDF"),
    "x.raw": (np.random.default_rng(0).bytes(4000), "not text"),
    "x.txt": (b'<?xml version="1.0"?>\n<row>some words are here</row>\n', "XML"),
    "x.yaml": (b"rows:\n  - name: some words\n  - name: more words\n", "YAML"),
    "x.fa": (b">a short peptide\nMKV\n" * 9, "sequences"),
    "genes.txt": (b">gene of a mouse\n%s\n" % (b"GATTACA" * 9) * 9, "sequences"),
    "reads": (b"@read\n%s\n+\n%s\n" % (b"GATTACA" * 9, b"I#:,F;<" * 9) * 9, "sequences"),
    "x.b64": (base64.encodebytes(np.random.default_rng(0).bytes(999)), "encoded data"),
    "x.dat": (b"(1.5/2.5) at (3.5/4.5)\n" * 9, "mostly numbers"),
}


@pytest.mark.parametrize("encoding", [None, "latin-1"])
@pytest.mark.parametrize("name", FILES)
def test_what_is_not_prose_is_named(write, name, encoding):
    content, message = FILES[name]
    with pytest.raises(InputError, match=message):
        read(write(name, content), encoding=encoding)


def test_an_image_among_documents_is_named(tmp_path, write):
    for i in range(30):
        write(f"{i}.txt", "some words")
    write("29.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    with pytest.raises(InputError, match=r"29\.png: this is an image"):
        read(tmp_path, encoding="latin-1")


@pytest.mark.parametrize("start", ["ORCAS hunt", "MATLAB is slow", "\x1b[31mfailed\x1b[0m", "On 2024-01-05 it", "PKs"])
def test_prose_may_start_like_a_signature(write, start):
    assert read(write("x", f"{start} in the bay\nand then it rained\n")).kind == "text"


def test_any_text_is_read_when_asked_for(write):
    assert len(read(write("x.xml", FILES["x.txt"][0]), format="lines")) == 2


def test_a_folder_of_sequences_is_not_prose_but_one_of_pages_is(tmp_path, write):
    for i in range(3):
        write(f"genes/{i}.txt", FILES["genes.txt"][0])
        write(f"pages/{i}.html", "<html>some words are here</html>")
    with pytest.raises(InputError, match="sequences"):
        read(tmp_path / "genes")
    assert len(read(tmp_path / "genes", format="documents")) == len(read(tmp_path / "pages")) == 3


@pytest.mark.parametrize("line", ["https://example.org/a/long/path/to/a/page.html", "今天天气很好我们去公园散步" * 4])
def test_lines_without_spaces_may_be_text(write, line):
    assert read(write("x", f"{line}\n" * 9)).kind == "text"


def test_a_column_of_printed_records_is_not_prose(write):
    rows = np.random.default_rng(0).random((9, 4)).tolist()
    cells = "".join(f'{i},"{dict(zip("abcd", row, strict=True))}"\n' for i, row in enumerate(rows))
    with pytest.raises(InputError, match="no column holds numbers or prose"):
        read(write("t.csv", "id,scores\n" + cells))
