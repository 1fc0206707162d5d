"""The formats that hold a table, and what opens each."""

from collections.abc import Callable

from kmbackend.dataset import Reading
from kmbackend.io.file import File
from kmbackend.io.tables.arff import open_arff
from kmbackend.io.tables.delimited import DelimitedTable
from kmbackend.io.tables.excel import open_excel
from kmbackend.io.tables.jsonl import open_jsonl
from kmbackend.io.tables.parquet import ParquetTable
from kmbackend.io.tables.table import Table
from kmbackend.io.tables.typed import open_arrow

OPENERS: dict[str, Callable[[File, Reading, Reading], Table]] = {
    "arff": open_arff,
    "arrow": open_arrow,
    "csv": DelimitedTable,
    "excel": open_excel,
    "jsonl": open_jsonl,
    "parquet": ParquetTable,
}
