"""Content in formats that are not read, named so that it is never taken for prose."""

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
_TEXT_SUFFIXES = {
    "XML or HTML": (".xml", ".html", ".htm", ".svg", ".kml", ".gpx"),
    "YAML, TOML or INI": (".yaml", ".yml", ".toml", ".ini", ".cfg"),
    "SQL": (".sql",),
    "a pickle": (".pkl", ".pickle"),
    "a file of sequences or molecules": (".fasta", ".fa", ".faa", ".fastq", ".fq", ".gb", ".smi", ".sdf", ".pdb"),
}
_MARKUP = re.compile(r"\s*<(\?xml|!doctype|html)", re.IGNORECASE)
_SEQUENCE = re.compile(r"^[A-Za-z0-9+/=*-]{30,}$", re.MULTILINE)
JUDGED_CHARACTERS = 1 << 14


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


def not_words(text: str) -> str | None:
    """What text is made of, if that is plainly not words."""
    text = text[:JUDGED_CHARACTERS]
    if sum(map(str.isdigit, text)) > 2 * sum(map(str.isalpha, text)):
        return "mostly numbers, in a layout that is not known"
    if 3 * sum(map(len, _SEQUENCE.findall(text))) > len(text):
        return "made of sequences or encoded data, as FASTA and base64 are"
    return None


def not_prose(text: str, suffix: str) -> str | None:
    """Why text that fits no format is not read as a document a line, if it is not."""
    by_suffix = next((name for name, suffixes in _TEXT_SUFFIXES.items() if suffix in suffixes), None)
    what = "XML or HTML" if _MARKUP.match(text) else by_suffix or not_words(text)
    return what and f"this is {what}; name a format that fits with --format, or --format lines to take it as text"
