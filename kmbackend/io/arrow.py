"""Regular text files through pyarrow's threaded parsers.

This only saves time. Whatever is unusual gives None, and the plain reader then reads the file or names the fault.
"""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from kmbackend.io.file import File

LEAST_BYTES = 1 << 20  # a smaller file is read before pyarrow has loaded
KEPT_BYTES = 32 << 20
BLOCK_BYTES = 1 << 20
BLOCK_BYTES_A_COLUMN = 1 << 14  # each column of each block is a task, which must be worth starting


def content(file: File, skip: int = 0, sooner: int = 1) -> Any:
    """The text after `skip` lines, as a buffer of UTF-8; None if pyarrow would not pay.

    Against a slow plain reader, it pays at a size that is `sooner` times smaller.
    """
    if file.stored_size * sooner < LEAST_BYTES:
        return None
    if file.mappable and file.codec == "utf-8-sig":
        data = mapped(file)
    else:
        data = copied("".join(lines).encode(errors="surrogatepass") for _, lines in file.blocks())
    head = re.match(rb"(?:\xef\xbb\xbf)?(?:[^\r\n]*+(?>\r\n?|\n)){%d}" % skip, memoryview(data))
    return head and data[head.end() :]


def mapped(file: File) -> Any:
    from pyarrow import memory_map

    with file.open(), memory_map(os.fsencode(file.location)) as source:
        return source.read_buffer()


def copied(pieces: Iterable[Any]) -> Any:
    """A buffer of pyarrow's own, since its threads cannot release one of Python's once Python is exiting."""
    from pyarrow import BufferOutputStream

    sink = BufferOutputStream()
    for piece in pieces:
        sink.write(piece)
    return sink.getvalue()


def single_spaced(data: Any) -> Any:
    """Text whose fields are parted by runs of spaces or tabs, with one space between them. None if it cannot be."""
    if data is None:
        return None
    codes = np.frombuffer(data, np.uint8)
    codes = np.where(codes == ord("\t"), np.uint8(ord(" ")), codes)
    repeated = codes == ord(" ")
    repeated[1:] &= repeated[:-1] | _ends_line(codes[:-1])
    kept = codes[~repeated] if repeated.any() else codes
    trailing = kept == ord(" ")
    trailing[:-1] &= _ends_line(kept[1:])
    kept = kept[~trailing] if trailing.any() else kept
    return None if len(kept) < len(codes) and ord('"') in codes else copied([kept])  # quotes may enclose the spaces


def _ends_line(codes: np.ndarray) -> np.ndarray:
    return (codes == ord("\n")) | (codes == ord("\r"))


def places(data: Any, character: str) -> np.ndarray:
    """Where an ASCII character is in a buffer."""
    codes = np.frombuffer(data, np.uint8)
    starts = range(0, len(data) + 1, BLOCK_BYTES)
    return np.concatenate([at + np.flatnonzero(codes[at : at + BLOCK_BYTES] == ord(character)) for at in starts])


def read_columns(
    data: Any,
    width: int,
    numeric: Collection[int],
    delimiter: str,
    decimal: str = ".",
    quoted: bool = False,
    gaps: Collection[str] = (),
) -> tuple[np.ndarray, dict[int, list[str]]] | None:
    """The `numeric` columns as a float64 matrix, in the order given, and each other column's cells.

    Empty lines are skipped. The numbers are finite, but for NaN in place of any of the `gaps`.
    """
    if data is None or not delimiter.isascii() or delimiter == decimal:
        return None
    if bytes(data[:3]) == BOM_UTF8:  # past the start of a file that is text, which pyarrow would drop
        return None
    import pyarrow as pa
    from pyarrow import csv

    codes = np.frombuffer(data, np.uint8)
    if not codes.min(initial=1):  # at a NUL, pyarrow 17 can lose a row without a word
        return None
    quotes = places(data, '"') if quoted else np.empty(0, int)
    if not _enclose_fields(codes, quotes, delimiter):
        return None
    names = list(map(str, range(width)))
    others = sorted(set(range(width)).difference(numeric))
    types = dict.fromkeys(names, pa.float64()) | {names[column]: pa.string() for column in others}
    try:
        table = csv.read_csv(
            data,
            csv.ReadOptions(
                column_names=names, block_size=min(max(BLOCK_BYTES, BLOCK_BYTES_A_COLUMN * width), 1 << 26)
            ),
            csv.ParseOptions(delimiter=delimiter, quote_char=quoted and '"', newlines_in_values=len(quotes) > 0),
            csv.ConvertOptions(column_types=types, null_values=list(gaps), decimal_point=decimal),
        )
    except pa.ArrowInvalid:
        return None
    cells = {column: _texts(table.column(column)) for column in others}
    matrix = _matrix(table.select(list(numeric)), bool(gaps))
    del table
    if len(data) > KEPT_BYTES:  # pyarrow would keep the table's memory, and the fit needs it
        pa.default_memory_pool().release_unused()
    if matrix is None or not len(matrix):
        return None
    suspects = np.flatnonzero(np.isnan(matrix[:, :1]).all(axis=1))
    blank = suspects[np.isnan(matrix[suspects]).all(axis=1)].tolist()  # the plain reader judges bare delimiters
    for column in cells.values():
        blank = [row for row in blank if not column[row].strip()]
    return None if blank else (matrix, cells)


def _matrix(table: Any, gaps: bool) -> np.ndarray | None:
    matrix = np.empty(table.shape)
    at = 0
    for batch in filter(len, table.to_batches() if matrix.size else ()):
        block = np.asarray(batch.to_tensor(null_to_nan=True, row_major=False))
        if not np.isfinite(block).all() and (not gaps or np.isinf(block).any()):
            return None
        matrix[at : at + len(block)] = block
        at += len(block)
    return matrix


def _texts(column: Any) -> list[str]:
    """Cells as the csv module gives them: without spaces in front, and with line feeds as their only line ends."""
    texts: list[str] = []
    for chunk in filter(len, column.chunks):
        cells = chunk.to_pylist()
        _, offsets, characters = chunk.buffers()
        codes = np.frombuffer(characters or b"\0", np.uint8)
        if (codes.take(np.frombuffer(offsets, np.int32, len(chunk)), mode="clip") == ord(" ")).any():
            cells = [cell.lstrip(" ") for cell in cells]
        if ord("\r") in codes:
            cells = [cell.replace("\r\n", "\n").replace("\r", "\n") for cell in cells]
        texts += cells
    return texts


def _enclose_fields(codes: np.ndarray, quotes: np.ndarray, delimiter: str) -> bool:
    """Whether each quote opens a field, closes one, or is doubled within one. Parsers differ on any other."""
    opening = quotes[::2]
    closing = quotes[1::2]
    beside = np.concatenate([codes[opening[opening > 0] - 1], codes[closing[closing < len(codes) - 1] + 1]])
    return len(opening) == len(closing) and bool(np.isin(beside, list(f'{delimiter}"\r\n'.encode())).all())


def as_numpy(array: Any) -> np.ndarray:
    """An array's values, with NaN for a missing number. pyarrow's own `to_numpy` would first import pandas."""
    from pyarrow.types import is_floating, is_integer

    plain = (is_floating(array.type) or is_integer(array.type)) and not array.null_count
    return np.from_dlpack(array) if plain else array.to_numpy(zero_copy_only=False)
