"""Keeping a clustering as a model, and assigning new rows with it."""

import os
from collections.abc import Mapping
from typing import Any

from kmbackend.io import Dataset, Model, Prepared, load_model
from kmbackend.options import Options
from kmbackend.prediction import Assignment, assign
from kmbackend.results import Run


def make_model(run: Run, dataset: Dataset, prepared: Prepared, options: Mapping[str, Any] | None = None) -> Model:
    """The model of a run on `prepared.rows`, for `io.save_model`. `options` is kept as a record, and has no effect."""
    centers = run.unrounded(run.centers)
    record = dict(options or {})
    return Model(centers, run.metric, run.center, run.normalize, prepared.preprocessing, dataset.reading, record)


def apply_model(model: Model | str | os.PathLike[str], rows: Dataset | Any, **options: Any) -> Assignment:
    """Assign rows to a model's clusters, preparing them as its training rows were.

    `rows` comes from `io.read(files, like=model.reading)`, or is a matrix that is already prepared.
    `options` are `device`, `n_threads` and `memory`.
    """
    model = model if isinstance(model, Model) else load_model(model)
    matrix = model.preprocessing.apply(rows).rows if isinstance(rows, Dataset) else rows
    return assign(matrix, model.centers, Options(model.metric, model.center, model.normalize, **options))
