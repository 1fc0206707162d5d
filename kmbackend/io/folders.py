"""The files that a path stands for: itself, or those of a folder or a zip archive."""

import os
import re
import zipfile
from pathlib import Path, PurePath
from urllib.parse import unquote

from kmbackend.errors import InputError
from kmbackend.io.file import File, PathLike, damage_named
from kmbackend.io.formats import format_by_suffix, is_zip_archive
from kmbackend.io.limits import check_size

_TABLE_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
_ARROW_FORMATS = ("parquet", "arrow")
# What lies beside data: notes, and the records and caches of Hugging Face's datasets.
_BESIDE_DATA = re.compile(
    r"(?i:readme|license)(\.md|\.txt)?|(state|dataset_infos?|dataset_dict)\.json|cache-[0-9a-f]{16}\w*\.arrow"
)


def files_of(path: PathLike, encoding: str | None) -> tuple[list[File], Path | None]:
    """The files in order, and the folder that they lie in if there is one."""
    if os.path.isdir(path):
        root = Path(path)
        for pattern, name in _TABLE_LOGS.items():
            if any(root.glob(pattern)):
                raise InputError(f"{path}: this is {name} table, whose files include old rows; export it as Parquet")
        names = _data_among([file.relative_to(root) for file in root.rglob("*") if file.is_file()])
        files = [File(root / name, encoding) for name in names]
    else:
        file = File(path, encoding)
        if not is_zip_archive(file):
            return [file], None
        files = _members(file, encoding)
        if len(files) == 1:
            return files, None
        root = Path(os.path.commonpath([member.path for member in files] or [file.path]))
    if not files:
        raise InputError(f"{path}: the folder holds no files")
    for file in files:
        file.partition = _partition(file.path.relative_to(root).parent)
    return files, root


def _members(file: File, encoding: str | None) -> list[File]:
    with file.open() as stream, damage_named(file, "a zip archive"), zipfile.ZipFile(stream) as archive:
        members = {PurePath(member.filename.lstrip("/")): member for member in archive.infolist()}
        names = _data_among([name for name, member in members.items() if not member.is_dir()])
        check_size(sum(members[name].file_size for name in names), file.stored_size)
        return [File(file.path / name, encoding, archive.read(members[name])) for name in names]


def _data_among(names: list[PurePath]) -> list[PurePath]:
    """The files that hold rows, in the order in which they were written: part-2 before part-10."""
    names = [name for name in names if name.name != "_SUCCESS" and not _lies_under(name, (".", "__MACOSX"))]
    data = [name for name in names if not _BESIDE_DATA.fullmatch(name.name)]
    # Spark, Dask and pyarrow start the name of whatever is not data with an underscore.
    visible = [name for name in data if not _lies_under(name, ("_",))]
    formats = set(map(format_by_suffix, visible))
    are_parts = all(name.name.startswith(("part-", "part.")) for name in visible)
    if visible and (are_parts or formats <= set(_ARROW_FORMATS)):
        names = visible
    elif data and all(map(format_by_suffix, data)):
        names = data
    return sorted(names, key=lambda name: (_natural_order(name), name))


def _lies_under(name: PurePath, prefixes: tuple[str, ...]) -> bool:
    return any(part.startswith(prefixes) for part in name.parts)


def _natural_order(path: PurePath) -> list[str | int]:
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", path.as_posix()))]


def _partition(folder: PurePath) -> dict[str, str]:
    """The columns that folders such as ``label=x/`` give a file."""
    pairs = (map(unquote, part.split("=", 1)) for part in folder.parts if "=" in part)
    return {name: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}
