"""Files that hold one matrix and nothing else: .npy, fvecs and Matrix Market."""

import io
import re
from typing import Any

import numpy as np

from kmbackend.dataset import Dataset, numbered
from kmbackend.io.file import File, NoRowsError, damage_named

MAX_EMPTY_ROWS = 10_000_000
"""A sparse file spends no bytes on an empty row, so a tiny file could otherwise claim all memory."""

_VECS_TYPES = {".ivecs": "<i4", ".bvecs": "u1"}


def load_npy(file: File) -> np.ndarray:
    """The array in a .npy file, mapped read-only where possible."""
    with damage_named(file, "a .npy file of numbers or strings"), file.open() as stream:
        if file.mappable:
            return np.lib.format.open_memmap(file.location, "r")
        return np.lib.format.read_array(stream, allow_pickle=False)


def read_npy(file: File) -> Dataset:
    return dense_dataset(file, load_npy(file))


def read_vecs(file: File) -> Dataset:
    """Each row as an int32 length and then its values: float32, or int32 in .ivecs, or bytes in .bvecs."""
    data = np.memmap(file.location, np.uint8, "r") if file.mappable else np.frombuffer(file.bytes(), np.uint8)
    value = np.dtype(_VECS_TYPES.get(file.suffix, "<f4"))
    width = int.from_bytes(data[:4].tobytes(), "little", signed=True)
    size = 4 + width * value.itemsize
    if width < 1 or len(data) % size:
        raise file.error(f"{len(data):,} bytes do not make whole rows of the {width:,} values that row 1 gives")
    records = data.reshape(-1, size)
    lengths = records[:, :4].view("<i4")[:, 0]
    odd = np.flatnonzero(lengths != width)
    if odd.size:
        raise file.error(f"row {odd[0] + 1:,} has {lengths[odd[0]]:,} values, but row 1 has {width:,}")
    return numbered(records[:, 4:].view(value), "vectors")


def read_matrix_market(file: File) -> Dataset:
    from scipy.io import mminfo, mmread

    # SciPy's parser needs a last line end, and stops without a word at a decimal comma or other stray character.
    data = file.text().rstrip().encode() + b"\n"
    with damage_named(file, "a Matrix Market file"):
        n, width, entries, layout, field, _ = mminfo(io.BytesIO(data))
        if (entries if layout == "coordinate" else n * width // 4) > len(data):
            raise file.error(f"the header gives {entries:,} entries, but the file has only {len(data):,} bytes")
        size_line = re.search(rb"^[ \t]*\d.*\n", data, re.MULTILINE)
        assert size_line, "mminfo has read it"
        fractions = data[size_line.end() :].translate(None, b"0123456789+- \t\n")
        if stray := fractions.translate(None, b".eE"):
            line = data.count(b"\n", 0, data.index(stray[:1], size_line.end())) + 1
            raise file.error(f"expected only finite numbers, but found {chr(stray[0])!r}", line)
        if field == "integer" and fractions:  # SciPy would cut R's 1e+05 to 1
            data = re.sub(rb"(?i)integer", b"real", data, count=1)
        matrix = mmread(io.BytesIO(data))
    return sparse_dataset(file, matrix, first_column=1) if layout == "coordinate" else dense_dataset(file, matrix)


def _check_type(file: File, matrix: Any) -> None:
    if matrix.dtype.kind not in "buif":
        raise file.error(f"expected real numbers, but the values are {matrix.dtype}")
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise file.error(f"expected rows and columns, but the shape is {matrix.shape}")
    if not matrix.shape[0]:
        raise NoRowsError(f"{file.name}: there are no rows; the shape is {matrix.shape}")


def dense_dataset(file: File, array: np.ndarray, *remarks: str) -> Dataset:
    rows = array.reshape(len(array), 1) if array.ndim == 1 else array
    _check_type(file, rows)
    return numbered(rows, "vectors", remarks=remarks)


def sparse_dataset(file: File, matrix: Any, first_column: int = 0) -> Dataset:
    from kmbackend.numerics.csr import canonical

    _check_type(file, matrix)
    if matrix.shape[0] - matrix.nnz > MAX_EMPTY_ROWS:
        raise file.error(
            f"{matrix.shape[0]:,} rows hold only {matrix.nnz:,} entries; the limit is {MAX_EMPTY_ROWS:,} empty rows"
        )
    rows = canonical(matrix)
    bad = np.flatnonzero(~np.isfinite(rows.data))
    if bad.size:
        row = np.searchsorted(rows.indptr, bad[0], side="right") - 1
        raise file.error(f"row {row + 1}, column {rows.indices[bad[0]] + 1} is {rows.data[bad[0]]}")
    return numbered(rows, "vectors", first_column=first_column)
