"""Several files as one data set, and which rows are held in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from kmbackend.dataset import OPEN_ENDED, Dataset, Numbered, join_attributes
from kmbackend.io.archives import read_npz
from kmbackend.io.file import File
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.sources.arrays import stored_bytes
from kmbackend.sources.budget import SMALL, budget_for
from kmbackend.sources.shards import Shard, Shards

_CLASS_PER_FILE = ("word-vectors", "word2vec-binary", "lines")
_DENSE_OR_SPARSE = ("parquet", "arrow")  # Spark chooses for each row


def joined(read_files: Iterable[tuple[File, Dataset]], memory: int | str | None) -> Dataset:
    """The rows of the files, in order. The files are taken one by one, so that few are open or in memory at once."""
    files: list[File] = []
    parts: list[Dataset] = []
    size = 0
    for file, part in read_files:
        if parts and _form(part) != _form(parts[0]):
            raise file.error(f"it holds {_form(part)}, but {files[0].name} holds {_form(parts[0])}")
        size += 0 if part.kind == "text" else stored_bytes(part.rows)
        files.append(file)
        parts.append(_left_on_disk(file, part, _fits(size, memory)) if parts else part)

    first = parts[0]
    if any(part.kind == "table" for part in parts):  # bare numbers are one only if they have gaps
        first = replace(first, kind="table")
    if len(parts) > 1:
        parts[0] = _left_on_disk(files[0], first, _fits(size, memory))
        classes, remarks = _classes(files, parts)
        ids: Sequence[str] = Numbered(range(sum(map(len, parts))))
        if any(part.has_ids for part in parts):
            ids = list(chain.from_iterable(part.ids for part in parts))
        first = replace(first, first_column=min(part.first_column for part in parts), described=join_attributes(parts))
        if any(part.captions is not None for part in parts):
            first = replace(first, captions=[text for part in parts for text in part.captions or [""] * len(part)])
        first = replace(first, rows=_rows(files, parts), ids=ids, classes=classes, remarks=first.remarks + remarks)
    if isinstance(first.rows, Shards):
        # Mapped files cost nothing to read again, but encoded ones would be decoded on each use.
        mapped = all(shard.storage == "mapped" for shard in first.rows.parts)
        if _fits(size, memory) and (size <= SMALL or not mapped):
            return replace(first, rows=first.rows.load())
    return first


def _fits(size: int, memory: int | str | None) -> bool:
    """Whether rows may be loaded, which can take twice their size for a moment."""
    return 2 * size <= budget_for(memory, size)


def _form(dataset: Dataset) -> str:
    if dataset.kind == "text":
        return "text"
    if is_sparse(dataset.rows) and dataset.reading.format in OPEN_ENDED:
        return "term counts" if dataset.kind == "counts" else "svmlight rows"
    sparse = is_sparse(dataset.rows) and dataset.reading.format not in _DENSE_OR_SPARSE
    return f"{'sparse rows' if sparse else 'rows'} of {dataset.rows.shape[1]:,} columns"


def _left_on_disk(file: File, part: Dataset, fits: bool) -> Dataset:
    """Swap a memory map, which keeps a file open, or an archive that does not fit, for the way to read it again."""
    rows = part.rows
    if isinstance(rows, np.memmap):
        return replace(part, rows=Shards([Shard.of(rows, file.name)]))
    if part.reading.format == "npz" and not fits:
        shard = Shard(
            file.name, rows.shape, rows.dtype, partial(_npz_rows, file, part.reading.sheet), getattr(rows, "nnz", None)
        )
        return replace(part, rows=Shards([shard]))
    return part


def _npz_rows(file: File, name: str | None) -> Any:
    return read_npz(file, name).rows


def _classes(files: list[File], parts: list[Dataset]) -> tuple[np.ndarray | None, tuple[str, ...]]:
    if parts[0].reading.format in _CLASS_PER_FILE:
        stems = [file.stem for file in files]
        names = stems if len(set(stems)) == len(files) else [file.name for file in files]
        return np.repeat(names, [len(part) for part in parts]), ("classes from the file names",)
    known = [part.classes for part in parts if part.classes is not None]
    if len(known) == len(parts):
        return np.concatenate(known), ()
    return None, ("no classes, since only some of the files have them",) if known else ()


def _rows(files: list[File], parts: list[Dataset]) -> Any:
    tables = [part.rows for part in parts]
    if parts[0].kind == "text":
        return list(chain.from_iterable(tables))
    if any(isinstance(rows, Shards) for rows in tables):
        return Shards(
            shard
            for file, rows in zip(files, tables, strict=True)
            for shard in (rows.parts if isinstance(rows, Shards) else [Shard.of(rows, file.name)])
        )
    if not any(map(is_sparse, tables)):
        return np.concatenate(tables)
    from scipy.sparse import csr_array

    from kmbackend.numerics.csr import stacked

    tables = [rows if is_sparse(rows) else csr_array(rows) for rows in tables]
    least = min(part.first_column for part in parts) if parts[0].reading.format in OPEN_ENDED else None
    return stacked(tables, [0 if least is None else part.first_column - least for part in parts])
