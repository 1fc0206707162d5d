"""The names that a user gave the clusters: an edited clusters.csv, or values in memory."""

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kmbackend.dataset import Reading, name_key
from kmbackend.errors import InputError, listed, quoted
from kmbackend.io.file import File, PathLike
from kmbackend.io.formats import marked_format
from kmbackend.io.in_memory import paths_in
from kmbackend.io.tables.cells import cell_text
from kmbackend.io.tables.opening import OPENERS

LONGEST_NAME = 500
_WHOLE = re.compile(r"(\d{1,9})(?:[.,]0+)?")
_GUARDED = re.compile(r"'(?=['\s]*[-+=@])")  # the apostrophe that keeps a cell from being run as a formula


@dataclass(frozen=True)
class Names:
    """Names for some or all of the clusters."""

    by_cluster: Mapping[int, str] = field(default_factory=dict)
    origin: str = "names"
    sizes: Mapping[int, str] = field(default_factory=dict)
    """The sizes that stood beside the names, as they were written."""
    columns: Sequence[str] = ()

    def over(self, names: Sequence[str]) -> tuple[str, ...]:
        """A name for each cluster: its own, or else the one in `names`."""
        if (highest := max(self.by_cluster, default=0)) >= len(names):
            raise InputError(f"{self.origin} names cluster {highest}, but the clusters are 0 to {len(names) - 1}")
        return tuple(self.by_cluster.get(cluster) or name for cluster, name in enumerate(names))

    def check_sizes(self, sizes: Sequence[int]) -> None:
        """Refuse names that were written for another clustering, whose numbers mean other clusters."""
        for cluster, cell in self.sizes.items():
            whole = _WHOLE.fullmatch(cell)
            size = sizes[cluster] if cluster < len(sizes) else 0
            if str(size) not in (re.sub(r"\D", "", cell), whole and whole[1]):
                raise InputError(
                    f"{self.origin} is for another clustering: its cluster {cluster} has {cell} rows, and this one "
                    f"has {size:,}; use the data and options of that run, or give its model.kmb to --init"
                )


def as_names(given: Any, encoding: str | None = None) -> Names:
    """From a path, a mapping or Series by cluster, a frame with the column ``name``, or a list in cluster order."""
    if given is None or isinstance(given, Names):
        return given or Names()
    if paths_in(given):
        return _read(given, encoding)
    if hasattr(given, "columns"):
        if "name" not in given.columns:
            raise InputError("names is a frame without the column 'name'")
        numbered = "cluster" in given.columns
        given = dict(zip(given["cluster"], given["name"], strict=True)) if numbered else given["name"]
    if not hasattr(given, "__iter__"):
        raise InputError(f"names must be a file, a dict, a list, a Series or a frame, not {type(given).__name__}")
    pairs = given.items() if hasattr(given, "items") else enumerate(given)
    cells = [(cell_text(cluster), "" if _is_missing(name) else str(name)) for cluster, name in pairs]
    return Names(_by_cluster(cells, "names"))


def _is_missing(name: Any) -> bool:
    import pandas

    return pandas.isna(name) is True


def _read(path: PathLike, encoding: str | None) -> Names:
    file = File(path)
    format = marked_format(file)
    if format not in OPENERS or format == "csv":
        format = "csv"
        file = File(path, _encoding(file, encoding), file.bytes())
    table = OPENERS[format](file, Reading(header=True, id_column="cluster", decimal="."), Reading())
    keys = list(map(name_key, table.names))
    if not {"cluster", "name"} <= set(keys):
        raise file.error(f"--names needs the columns 'cluster' and 'name', but these are {listed(table.names)}")
    clusters = table.texts(keys.index("cluster"))
    names = [cell[1:] if _GUARDED.match(cell) else cell for cell in table.texts(keys.index("name"))]
    by_cluster = _by_cluster(list(zip(clusters, names, strict=True)), file.name)
    sizes = zip(clusters, table.texts(keys.index("size")), strict=True) if "size" in keys else ()
    filled = {_number(cluster, file.name): size.strip() for cluster, size in sizes if cluster.strip() and size.strip()}
    return Names(by_cluster, file.name, filled, [name for name in table.given_names if name])


def _encoding(file: File, given: str | None) -> str | None:
    """`--encoding` is meant for the data, so it applies only if the names are not in Unicode."""
    if file.start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    try:
        file.bytes().decode()
    except UnicodeDecodeError:
        if given is None:
            raise file.error("the text is not UTF-8; save it as 'CSV UTF-8' or as an .xlsx workbook") from None
        return given
    return None


def _by_cluster(cells: list[tuple[str, str]], origin: str) -> dict[int, str]:
    names: dict[int, str] = {}
    for cell, text in cells:
        name = " ".join(text.split())
        if not name and not cell.strip():
            continue
        cluster = _number(cell, origin)
        if len(name) > LONGEST_NAME:
            raise InputError(f"{origin}: the name of cluster {cluster} is past the limit of {LONGEST_NAME} characters")
        if names.setdefault(cluster, name) != name:
            raise InputError(f"{origin} gives cluster {cluster} two names: {listed([names[cluster], name])}")
    return names


def _number(cell: str, origin: str) -> int:
    if not (whole := _WHOLE.fullmatch(cell.strip())):
        raise InputError(f"{origin}: {quoted(cell)} is not a cluster's number")
    return int(whole[1])
