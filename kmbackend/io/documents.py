"""A document on each line, a document or a vector in each file, and lists of stop words."""

from pathlib import Path
from typing import Any

import numpy as np

from kmbackend.dataset import Dataset, Kind, numbered
from kmbackend.io.arrays import read_npy
from kmbackend.io.file import File, PathLike
from kmbackend.io.formats import marked_format
from kmbackend.io.vectors import read_numbers


def read_lines(file: File) -> Dataset:
    """A document on each line. A blank line before the last document is an empty document."""
    return numbered(file.text().rstrip().split("\n"), "text", remarks=("one document a line",))


def read_documents(files: list[File], root: Path | None) -> Dataset:
    texts = [file.text() for file in files]
    return _row_a_file(files, root, texts, "text", "one document a file (--format lines takes one a line)")


def read_vector_files(files: list[File], root: Path | None) -> Dataset:
    vectors: list[np.ndarray] = []
    for file in files:
        rows = (read_npy(file) if marked_format(file) == "npy" else read_numbers(file)).rows
        if 1 not in rows.shape or (vectors and rows.size != len(vectors[0])):
            like = f" of {len(vectors[0]):,} values, as in {files[0].name}" if vectors else ""
            raise file.error(f"expected one vector{like}, but the shape is {rows.shape}; see --format")
        vectors.append(np.array(rows).ravel())
    remark = "one vector a file (--format npy or --format numbers stacks them as one column)"
    return _row_a_file(files, root, np.stack(vectors), "vectors", remark)


def _row_a_file(files: list[File], root: Path | None, rows: Any, kind: Kind, remark: str) -> Dataset:
    """A file's path is its id and, if the files lie in several folders, its folder is its class."""
    paths = [file.path.relative_to(root) if root else file.path for file in files]
    ids = [path.as_posix() for path in paths]
    folders = [path.parts[0] if root else path.parent.as_posix() for path in paths]
    if len(set(folders)) > 1 and all(len(path.parts) > 1 for path in paths):
        return Dataset(rows, kind, ids, np.array(folders), remarks=(remark, "classes from the folders"))
    return Dataset(rows, kind, ids, remarks=(remark,))


def read_stop_words(path: PathLike, encoding: str | None = None) -> tuple[str, ...]:
    """The words in a file, parted by white space or commas. ``#`` starts a comment."""
    lines = File(path, encoding).lines()
    return tuple(word for line in lines for word in line.partition("#")[0].replace(",", " ").split())
