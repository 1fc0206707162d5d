"""Files that hold one matrix and nothing else: .npy, .npz, fvecs and Matrix Market."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any

import numpy as np

from kmbackend.dataset import Dataset, numbered
from kmbackend.errors import InputError, listed
from kmbackend.io.file import File, NoRowsError
from kmbackend.io.limits import check_size

MAX_EMPTY_ROWS = 10_000_000
"""A sparse file spends no bytes on an empty row, so a tiny file could otherwise claim all memory."""

_VECS_TYPES = {".ivecs": "<i4", ".bvecs": "u1"}


@contextmanager
def damage_named(file: File, expected: str) -> Iterator[None]:
    """Turn what NumPy, SciPy and zipfile raise on a damaged file into an error that names it."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise file.error("damaged, or larger than the memory that is free") from error
    except (
        *(ValueError, TypeError, LookupError, OverflowError, RuntimeError, SyntaxError),
        *(EOFError, OSError, TokenError, zipfile.BadZipFile),
    ) as error:
        raise file.error(f"damaged, or not {expected}: {error}") from error


def load_npy(file: File) -> np.ndarray:
    """The array in a .npy file, mapped read-only where possible."""
    with damage_named(file, "a .npy file of numbers or strings"), file.open() as stream:
        if file.mappable:
            return np.lib.format.open_memmap(file.location, "r")
        return np.lib.format.read_array(stream, allow_pickle=False)


def read_npy(file: File) -> Dataset:
    return _dense(file, load_npy(file))


def read_npz(file: File) -> Dataset:
    """A SciPy sparse matrix, or the only 2-D array in a NumPy archive."""
    from scipy.sparse import load_npz

    with damage_named(file, "a .npz file"), file.open() as stream:
        archive: Any = np.lib.npyio.NpzFile(stream, allow_pickle=False)
        check_size(sum(member.file_size for member in archive.zip.infolist()))
        if "format" in archive and "shape" in archive:
            stream.seek(0)
            matrix = load_npz(stream)
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
            return _sparse(file, matrix)
        matrices = {name: array for name, array in archive.items() if np.ndim(array) == 2}
    if len(matrices) != 1:
        raise file.error(f"expected one 2-D array, but found {len(matrices)} among {listed(archive.files)}")
    ((name, array),) = matrices.items()
    return _dense(file, array, f"rows from the array {name!r}")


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
        head = data[: size_line.start()]
        body = data[size_line.end() :]
        if stray := body.translate(None, b"0123456789+-eE \t\n" + (b"" if field == "integer" else b".")):
            line = data.count(b"\n", 0, data.index(stray[:1], size_line.end())) + 1
            raise file.error(f"expected only finite {field} numbers, but found {chr(stray[0])!r}", line)
        remarks = []
        # Entries come in order, so a file that reaches the matrix's last cell has lost no tail: its count is stale.
        if layout == "coordinate" and body[body.rfind(b"\n", 0, -1) + 1 :].split()[:2] == [b"%d" % n, b"%d" % width]:
            found = body.count(b"\n")
            if found < entries:
                data = b"%s%d %d %d\n%s" % (head, n, width, found, body)
                remarks.append(f"the header gives {entries:,} entries, but the file holds {found:,}")
        matrix = mmread(io.BytesIO(data))
    return _sparse(file, matrix, *remarks, first_column=1) if layout == "coordinate" else _dense(file, matrix)


def _check_type(file: File, matrix: Any) -> None:
    if matrix.dtype.kind not in "buif":
        raise file.error(f"expected real numbers, but the values are {matrix.dtype}")
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise file.error(f"expected rows and columns, but the shape is {matrix.shape}")
    if not matrix.shape[0]:
        raise NoRowsError(f"{file.name}: there are no rows; the shape is {matrix.shape}")


def _dense(file: File, array: np.ndarray, *remarks: str) -> Dataset:
    rows = array.reshape(len(array), 1) if array.ndim == 1 else array
    _check_type(file, rows)
    return numbered(rows, "vectors", remarks=remarks)


def _sparse(file: File, matrix: Any, *remarks: str, first_column: int = 0) -> Dataset:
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
        raise file.error(f"row {row}, column {rows.indices[bad[0]]} (counting from 0) is {rows.data[bad[0]]}")
    return numbered(rows, "vectors", remarks=remarks, first_column=first_column)
