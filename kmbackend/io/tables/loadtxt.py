"""Regular tables of numbers through NumPy's parser, as `io/arrow.py` reads large ones through pyarrow's.

This only saves time. Whatever is unusual raises ValueError, and the csv module then reads the file or names the fault.
"""

from itertools import groupby

import numpy as np

from kmbackend.io.tables.cells import SWAP_MARKS

BLOCK_ROWS = 1024


def read_columns(
    lines: list[str], width: int, numeric: list[int], delimiter: str, decimal: str, quoted: bool
) -> tuple[np.ndarray, dict[int, list[str]]]:
    """The `numeric` columns as a finite float64 matrix, in the order given, and each other column's cells.

    Each row must be one line, and each number plain. Blank rows are skipped.
    """
    blank = delimiter + " \t\n"
    lines = [line for line in lines if line.lstrip(blank)]
    # Neighbouring columns of numbers are parsed as one field, and so copied in one step.
    groups = [(wanted, list(group)) for wanted, group in groupby(range(width), set(numeric).__contains__)]
    floats = _record_type(groups, np.float64)
    # Whole numbers parse faster. Before version 2.3, NumPy would cut 1.5 to 1 and only warn.
    dtype = _record_type(groups, np.int64) if np.lib.NumpyVersion(np.__version__) >= "2.3.0" else floats
    matrix = np.empty((len(lines), len(numeric)))
    cells: dict[int, list[str]] = {column: [] for wanted, group in groups if not wanted for column in group}
    for at in range(0, len(lines), BLOCK_ROWS):
        block = lines[at : at + BLOCK_ROWS]
        try:
            parsed = _parse(block, dtype, delimiter, decimal, quoted)
        except ValueError:
            dtype = floats
            parsed = _parse(block, dtype, delimiter, decimal, quoted)
        numbers = []
        for field, (wanted, group) in zip(dtype.names or (), groups, strict=True):
            if wanted:
                numbers.append(parsed[field])
                continue
            for column, texts in zip(group, parsed[field].T.tolist(), strict=True):
                cells[column] += [text.translate(SWAP_MARKS) for text in texts] if decimal == "," else texts
        np.concatenate(numbers, axis=1, out=matrix[at : at + len(parsed)])
    if not np.isfinite(matrix).all():
        raise ValueError("a number is not finite")
    if numeric != sorted(numeric):
        matrix = matrix.take(np.searchsorted(sorted(numeric), numeric), axis=1)
    return matrix, cells


def _record_type(groups: list[tuple[bool, list[int]]], number: type) -> np.dtype:
    return np.dtype([("", number if wanted else object, (len(group),)) for wanted, group in groups])


def _parse(lines: list[str], dtype: np.dtype, delimiter: str, decimal: str, quoted: bool) -> np.ndarray:
    text = "".join(lines)
    if decimal == delimiter or lines[-1].count('"') % 2 or ('"' in text and ' "' in text):
        raise ValueError("NumPy would not treat these quotes as the csv module does")
    parsed = np.loadtxt(
        [line.translate(SWAP_MARKS) for line in lines] if decimal == "," else lines,
        dtype,
        comments=None,
        delimiter=None if delimiter == " " else delimiter,
        quotechar='"' if quoted else None,
        ndmin=1,
    )
    if len(parsed) != len(lines):
        raise ValueError("a quoted field spans lines")
    return parsed
