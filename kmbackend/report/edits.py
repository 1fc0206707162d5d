"""What a user has written into clusters.csv, which no later run may lose."""

import os
import shutil
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from kmbackend.errors import InputError
from kmbackend.io import Model, load_model
from kmbackend.io.names import Names, as_names
from kmbackend.models import MODEL
from kmbackend.report.cluster_table import COLUMNS

CLUSTERS = "clusters.csv"


def keep_edits(folder: Path, stage: Path, names: Sequence[str] | None) -> list[str]:
    """Before `CLUSTERS` is replaced by one with `names`, stage a copy if it holds the user's work. Return a note."""
    if not os.path.isfile(folder / CLUSTERS) or not _would_lose(folder, names):
        return []
    places = (folder / f"clusters.edited{f'-{n}' if n > 1 else ''}.csv" for n in count(1))
    copy = next(place for place in places if not os.path.lexists(place))
    shutil.copy(folder / CLUSTERS, stage / copy.name)
    return [f"{folder / CLUSTERS} had names or columns that the new one lacks, and is kept as {copy.name}; see --names"]


def unused_names_note(path: Path, model: Model) -> list[str]:
    """`path` is that of the model, or of its folder."""
    folder = path if os.path.isdir(path) else path.parent
    written = _read(folder) if model.names and (folder == path or path.name == MODEL) else None
    if written and _not_among(written, model.names):
        return [f"{folder / CLUSTERS} has names that the model lacks; give it to --names to use them"]
    return []


def _would_lose(folder: Path, names: Sequence[str] | None) -> bool:
    written = _read(folder)
    if written is None or not set(written.columns) <= set(COLUMNS):
        return True
    lost = _not_among(written, names)
    return bool(lost and lost & _not_among(written, _automatic_names(folder)))


def _read(folder: Path) -> Names | None:
    try:
        return as_names(folder / CLUSTERS, "latin-1")  # which can read whatever a spreadsheet saved
    except InputError:
        return None


def _automatic_names(folder: Path) -> Sequence[str] | None:
    try:
        model = load_model(folder / MODEL)
    except InputError:
        return None
    return None if "names" in model.options else model.names


def _not_among(written: Names, names: Sequence[str] | None) -> set[int]:
    """The clusters whose written name is not the one in `names`."""
    known = {cluster: name.split() for cluster, name in enumerate(names or ())}
    return {cluster for cluster, name in written.by_cluster.items() if name and name.split() != known.get(cluster)}
