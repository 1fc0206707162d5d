"""Content that is not text, named by its first bytes so that it is never read as text."""

import re

_SIGNATURES = {
    rb"\x80[\x02-\x05]": "a pickle, which could run code when it is opened",
    rb"PK\x03\x04.{26}[^/]*/data\.pkl": "a PyTorch file, which could run code when it is opened",
    rb"PK\x03\x04": "a zip archive or an office document",
    rb"MATLAB ": "a MATLAB file",
    rb"RD[AX][23]\n|X\n\0\0\0": "an R data file",
    rb"\$FL[23]": "an SPSS file",
    rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\0": "a Stata file",
    rb"\0{12}\xc2\xea\x81\x60": "a SAS file",
    rb"SQLite format 3": "an SQLite database",
    rb".{8}DUCK": "a DuckDB database",
    rb"Obj\x01": "an Avro file",
    rb"ORC": "an ORC file",
    rb"FEA1": "a Feather file of version 1",
    rb"CDF[\x01\x02\x05]": "a NetCDF file",
    rb"GGUF": "a GGUF model",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*": "an image",
    rb"BZh\d1AY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    rb"7z\xbc\xaf|Rar!|.{257}ustar": "a tar, 7z or RAR archive",
}
_DOCUMENTS = {b"%PDF-": "a PDF document", b"{\\rtf": "an RTF document"}
_CONTROL = re.compile(rb"[\0\x02-\x08\x0e-\x19]")  # the others part fields, or colour logs
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def named(start: bytes) -> str | None:
    """Why a file with these first bytes is not read, if they show its format."""
    found = next((name for mark, name in _DOCUMENTS.items() if start.startswith(mark)), None)
    if _CONTROL.search(start):
        found = next((name for pattern, name in _SIGNATURES.items() if re.match(pattern, start, re.DOTALL)), found)
    return found and f"this is {found}, and is not read; unpack it, or save the data as CSV, Parquet or .npy"


def not_text(start: bytes) -> str | None:
    """Why a file with these first bytes is not read as text in an 8-bit encoding, if it is not."""
    if len(_CONTROL.findall(start)) > 2 + len(start) // 25 and not start.startswith(_UTF16_MARKS):
        return named(start) or "this is not text; name its format with --format, or its encoding with --encoding"
    return named(start)
