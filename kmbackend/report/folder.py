"""The files of a result, written all together or not at all."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import numpy as np

from kmbackend.display import png_of
from kmbackend.errors import InputError
from kmbackend.io import Dataset, atomic, save_model
from kmbackend.io.atomic import IN_USE
from kmbackend.models import MODEL, Prediction
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.report import spreadsheets
from kmbackend.report.cluster_table import cluster_columns
from kmbackend.report.edits import CLUSTERS, keep_edits
from kmbackend.report.findings import Findings
from kmbackend.report.wording import count

LABELS = "labels.csv"
PARQUET = "labels.parquet"
RESULTS = ("scores.csv", LABELS, CLUSTERS, "centers.npy", "sweep.png", "report.html", MODEL)
DPI = 150


def write_results(findings: Findings, folder: str | os.PathLike[str], *, parquet: bool = False) -> list[str]:
    """Write `RESULTS`, and `PARQUET` on request, into `folder`. Return what the user should know about them."""
    from kmbackend.report.page import render_page

    dataset = findings.dataset
    run = findings.run
    with atomic(folder) as stage:
        scores, labels, clusters, centers, picture, page, model = (stage / name for name in RESULTS)
        with _open(scores) as file:
            spreadsheets.write_scores(findings.rows(), file)
        label_files = [labels, stage / PARQUET] if parquet else [labels]
        notes = _write_labels(dataset, findings.prediction, label_files)
        notes += keep_edits(Path(folder), stage, findings.names)
        with _open(clusters) as file:
            spreadsheets.write_columns(cluster_columns(findings), file)
        np.save(centers, run.stored_centers.toarray() if is_sparse(run.stored_centers) else run.stored_centers)
        _draw(findings, picture)
        page.write_text(render_page(findings, picture.read_bytes()), encoding="utf-8")
        save_model(findings.model, model)
    if not parquet and Path(folder, PARQUET).exists():
        notes.append(f"{Path(folder, PARQUET)} is from an earlier run; --parquet replaces it")
    return notes


def write_prediction(dataset: Dataset, prediction: Prediction, files: list[Path], shares: bool) -> list[str]:
    """Write the rows' labels to files of one folder, as Parquet or CSV by their names. Return notes, as above.

    With `shares`, `CLUSTERS` is written beside them.
    """
    with atomic(files[0].parent) as stage:
        notes = _write_labels(dataset, prediction, [stage / file.name for file in files])
        if shares:
            notes += keep_edits(files[0].parent, stage, prediction.model.names)
            columns = prediction.shares()
            unnamed = {"cluster": columns["cluster"], "name": np.full(len(columns["cluster"]), "", object)}
            with _open(stage / CLUSTERS) as file:
                spreadsheets.write_columns(unnamed | columns, file)
    return notes


def check_targets(targets: list[Path], inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, outputs that cannot be written or that would replace an input."""
    folder = targets[0].parent
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not os.path.isdir(nearest):
        raise InputError(f"cannot write to {folder}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write to {folder}: permission denied")
    for target in targets:
        _check_not_in_use(target)
    for source in filter(os.path.exists, inputs):
        for target in filter(os.path.exists, targets):
            if target.samefile(source) or source.resolve() in target.resolve().parents:
                raise InputError(f"writing {target} would replace input from {source}; give --out another place")


def _check_not_in_use(target: Path) -> None:
    """On Windows, a file that is open elsewhere counts as writable, but cannot be opened for writing."""
    if os.path.isfile(target) and os.access(target, os.W_OK):
        try:
            target.open("rb+").close()
        except OSError as error:
            raise InputError(f"cannot replace {target}: {error.strerror}; {IN_USE}") from None


def guarded_note(guarded: int) -> list[str]:
    note = "would run as a formula in a spreadsheet, and got an apostrophe in front; Parquet output keeps ids exact"
    return [f"{count(guarded, 'id')} {note}"] if guarded else []


def _open(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")


def _write_labels(dataset: Dataset, prediction: Prediction, paths: list[Path]) -> list[str]:
    guarded = 0
    for path in paths:
        if path.suffix.lower() == ".parquet":
            spreadsheets.write_labels_parquet(dataset, prediction, path)
        else:
            with _open(path) as file:
                guarded = spreadsheets.write_labels(dataset, prediction, file)
    return guarded_note(guarded)


def _draw(findings: Findings, path: Path) -> None:
    path.write_bytes(png_of(findings.plot(f"k-means on {findings.name}"), DPI))
