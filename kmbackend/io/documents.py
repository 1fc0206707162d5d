"""Raw text: a document on each line, or in each file, and lists of stop words."""

from pathlib import Path

import numpy as np

from kmbackend.dataset import Dataset, numbered
from kmbackend.io.file import File, PathLike


def read_lines(file: File) -> Dataset:
    """A document on each line. A blank line before the last document is an empty document."""
    return numbered(_text(file).rstrip().split("\n"), "text", remarks=("one document a line",))


def read_documents(files: list[File], root: Path | None) -> Dataset:
    """A document in each file. Its path is its id and, if the files lie in several folders, its folder is its class."""
    paths = [file.path.relative_to(root) if root else file.path for file in files]
    folders = [path.parts[0] if root else path.parent.as_posix() for path in paths]
    has_classes = len(set(folders)) > 1 and all(len(path.parts) > 1 for path in paths)
    remarks = ["one document a file (--format lines takes one a line)"]
    if has_classes:
        remarks.append("classes from the folders")
    return Dataset(
        [_text(file) for file in files],
        "text",
        [path.as_posix() for path in paths],
        np.array(folders) if has_classes else None,
        remarks=tuple(remarks),
    )


def read_stop_words(path: PathLike, encoding: str | None = None) -> tuple[str, ...]:
    """The words in a file, parted by white space or commas. ``#`` starts a comment."""
    lines = File(path, encoding).lines()
    return tuple(word for line in lines for word in line.partition("#")[0].replace(",", " ").split())


def _text(file: File) -> str:
    text = file.text()
    if text.count("\0") > len(text) // 10:
        raise file.error("this is not text; name its format with --format, or its encoding with --encoding")
    return text
