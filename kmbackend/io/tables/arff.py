"""Weka's ARFF, through SciPy."""

import html
import io
import re

import numpy as np

from kmbackend.dataset import Reading
from kmbackend.io.file import File, damage_named
from kmbackend.io.tables.table import Table

_SINGLE_QUOTED = re.compile(r"""(^|[,\t]) *'([^'"\n]*)'""", re.MULTILINE)


def open_arff(file: File, asked: Reading, like: Reading) -> Table:
    from scipy.io.arff import loadarff

    # SciPy holds a category as ASCII bytes.
    text = file.text().replace("&", "&amp;").encode("ascii", "xmlcharrefreplace").decode()
    # It takes the quotation mark from the first row, and the double one if that row has none.
    text = re.sub(r"(?ims)^\s*@data\b.*", lambda data: _SINGLE_QUOTED.sub(r'\1"\2"', data[0]), text)
    with damage_named(file, "a dense ARFF file of numbers, categories and dates"):
        records, header = loadarff(io.StringIO(text))
    if "relational" in header.types():
        raise file.error("ARFF files with relational attributes are not read")
    if not len(records):
        raise file.error("there are no rows")
    columns = [_cells(records[name]) for name in header.names()]
    names = [html.unescape(name).strip('"') for name in header.names()]
    table = Table(file, names, columns)
    table.categorical = {column for column, type_ in enumerate(header.types()) if type_ == "nominal"}
    return table


def _cells(column: np.ndarray) -> list[object]:
    if column.dtype.kind != "S":
        return column.tolist()
    return [None if cell == b"?" else html.unescape(cell.decode()) for cell in column.tolist()]
