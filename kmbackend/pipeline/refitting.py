"""`--init MODEL`: clustering new rows from a saved model, so that its clusters keep their numbers and names."""

import os
import zipfile
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from kmbackend import io
from kmbackend.errors import InputError, quoted
from kmbackend.features.terms import Terms
from kmbackend.models import MODEL, apply_model
from kmbackend.pipeline.flags import TEXT_OPTIONS, Clustering, Preparing, changed, spelled
from kmbackend.report import Findings
from kmbackend.report.wording import count, percent

CHANGED = 0.5
"""A cluster has changed if the model would have put fewer than this share of its rows there."""
REPLACED = 0.1
"""With fewer than this it is another cluster, and the old name would be wrong."""
MOST_NOTES = 10


def is_model(init: Any) -> bool:
    """Whether `--init` gives a model: in memory, as a file, or as a folder of results."""
    return isinstance(init, io.Model) or (isinstance(init, Path) and _holds_model(init))


def _holds_model(path: Path) -> bool:
    if path.suffix.lower() == ".kmb" or os.path.exists(path / MODEL):
        return True
    if not (os.path.isfile(path) and zipfile.is_zipfile(path)):
        return False
    try:
        return zipfile.Path(path, "model.json").exists()
    except zipfile.BadZipFile:
        return False


def fixed_by(model: io.Model) -> list[str]:
    """The options of preparation that the model decides. An embedder is checked by its fingerprint, not its name."""
    free = () if isinstance(model.preprocessing.first, Terms) else TEXT_OPTIONS  # the terms only explain
    return [option.name for option in fields(Preparing) if option.name not in (*free, "embed", "embed_model")]


def settings_of(model: io.Model, given: Clustering, preparing: Preparing, ks: list[range] | None) -> Clustering:
    """The options with the model's geometry. Those that ask for something else are refused."""
    k = len(model.centers)
    if ks is not None and [list(span[:2]) for span in ks] != [[k]]:
        raise InputError(f"the model of --init has k={k}, and keeps it; leave out --k")
    if given.refine:
        raise InputError("--refine moves centres far, so the clusters of --init's model would not keep their numbers")
    own = {"metric": [model.metric], "normalize": "yes" if model.normalize else "no", "center": model.center}
    asked = changed(given, own) | changed(preparing, fixed_by(model))
    known = dict(model.options) | own | {"scale": model.preprocessing.scaled}
    for name, value in asked.items():
        if (value.name if isinstance(value, Path) else value) != known.get(name):
            flag = spelled(name, value)
            raise InputError(f"the model of --init sets the metric and the preparation; leave out {flag}")
    return replace(given, **own)  # type: ignore[arg-type]


def inherited(findings: Findings, model: io.Model, rows: Any) -> Findings:
    """The findings with the model's names, and a note on each cluster that is no longer what it was."""
    before = apply_model(model, rows, prepared=True, **findings.resources)
    earlier = findings.prepared.with_gaps_placed(before, model.centers, model.metric, model.normalize).labels
    labels = findings.explanation.assignment.labels
    k = len(model.centers)
    sizes = np.bincount(labels[labels >= 0], minlength=k)
    stayed = np.bincount(labels[(labels >= 0) & (labels == earlier)], minlength=k)
    kept = np.where(sizes > 0, stayed / np.maximum(sizes, 1), 1)
    names = {c: name for c, name in enumerate(model.names or ()) if kept[c] >= REPLACED}
    altered = [c for c in np.argsort(kept, kind="stable").tolist() if kept[c] < CHANGED]
    notes = []
    for c in altered[:MOST_NOTES]:
        was = f" ({quoted(model.names[c])})" if model.names else ""
        advice = "so it has a new name" if kept[c] < REPLACED else "so check its name"
        notes.append(f"cluster {c}{was} has changed: the model put only {percent(kept[c])} of its rows there, {advice}")
    if altered[MOST_NOTES:]:
        notes.append(f"{count(len(altered) - MOST_NOTES, 'more cluster')} changed too; consider a fit without --init")
    return replace(findings, given_names=names, earlier_sizes=model.sizes, remarks=tuple(notes))
