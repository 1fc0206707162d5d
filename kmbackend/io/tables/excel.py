"""Excel and OpenDocument spreadsheets."""

import zipfile
from contextlib import suppress
from typing import Any

from kmbackend.dataset import Reading, name_key
from kmbackend.errors import listed, quoted
from kmbackend.io.file import File, damage_named
from kmbackend.io.limits import check_size
from kmbackend.io.tables.cells import cell_text
from kmbackend.io.tables.layout import find_layout
from kmbackend.io.tables.table import SAMPLE_ROWS, Table


def open_excel(file: File, asked: Reading, like: Reading) -> Table:
    """The sheet that was asked for, or else the visible one with the most cells. Errors such as #DIV/0! are gaps."""
    from python_calamine import CalamineWorkbook, CellError, SheetVisibleEnum

    with file.open() as stream, damage_named(file, "a spreadsheet"):
        with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(stream) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), file.stored_size)
        stream.seek(0)
        book = CalamineWorkbook.from_filelike(stream)
        names = [name for name in book.sheet_names if name_key(name) == name_key(asked.sheet or name)]
        if not asked.sheet:
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible] or names
        if not names:
            raise file.error(
                f"there is no sheet {quoted(asked.sheet or '')}; the sheets are {listed(book.sheet_names)}"
            )
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
        values: list[Any] = sheet.to_python(preserve_errors=True)

    first = sheet.start[0] + 1 if sheet.start else 1
    rows = [
        (n, [None if type(cell) is CellError or cell == "" else cell for cell in cells])
        for n, cells in enumerate(values, first)
        if any(str(cell).strip() for cell in cells)
    ]
    layout = find_layout(file, [(n, list(map(cell_text, cells))) for n, cells in rows[:SAMPLE_ROWS]], asked, like)
    places, body = zip(*rows[layout.start :], strict=True)
    table = Table(file, layout.names, list(zip(*body, strict=True)), places)
    table.decimal = layout.decimal
    if len(book.sheet_names) > 1:
        table.remarks.append(f"sheet {quoted(sheet.name)}, one of {len(book.sheet_names)} (--sheet)")
    table.remarks += [remark.replace("line", "row") for remark in layout.remarks]
    return table
