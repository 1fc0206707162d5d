"""Keeping a clustering as a model, and assigning new rows with it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kmbackend.errors import InputError
from kmbackend.features.columns import Columns
from kmbackend.io import Dataset, EmbedOptions, Model, Prepared, is_frame, load_model
from kmbackend.io.in_memory import as_dataset, column_like, paths_in
from kmbackend.options import Options
from kmbackend.prediction import Assignment, assign
from kmbackend.results import Run
from kmbackend.sources.arrays import as_matrix, as_table, unlabelled


def make_model(run: Run, dataset: Dataset, prepared: Prepared, options: Mapping[str, Any] | None = None) -> Model:
    """The model of a run on `prepared.rows`, for `io.save_model`. `options` is kept as a record, and has no effect."""
    centers = run.unrounded(run.centers)
    record = dict(options or {})
    return Model(centers, run.metric, run.center, run.normalize, prepared.preprocessing, dataset.reading, record)


def apply_model(
    model: Model | str | os.PathLike[str],
    rows: Any,
    *,
    prepared: bool | None = None,
    embed: bool = False,
    embed_model: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Assignment:
    """Assign rows to a model's clusters, preparing them as its training rows were.

    `rows` is anything that `cluster` takes, or comes from `io.read(files, like=model.reading)`. A frame's columns are
    matched by name, and the results keep its index. A matrix may also be one that is already prepared: `prepared`
    says which, and is needed only if its width does not tell. `options` are `device`, `n_threads` and `memory`.

    If the model embeds text, `embed` allows its embedding model to be downloaded, and `embed_model` names a copy of it.
    """
    model = model if isinstance(model, Model) else load_model(model)
    settings = Options(model.metric, model.center, model.normalize, **options)
    if _is_prepared(rows, model) if prepared is None else prepared:
        return assign(unlabelled(rows), model.centers, settings)
    dataset = as_dataset(_without_roles(rows, model), model.reading, settings.memory)
    embedding = EmbedOptions(os.fspath(embed_model) if embed_model else None, embed, settings.n_threads)
    ready = model.preprocessing.embedding_with(embedding).apply(dataset)
    assignment = assign(ready.rows, model.centers, settings)
    assignment = ready.with_gaps_placed(assignment, model.centers, model.metric, model.normalize)
    columns: dict[str, Any] = {
        name: column_like(rows, dataset, values, "cluster" if name == "labels" else name)
        for name, values in vars(assignment).items()
        if isinstance(values, np.ndarray)
    }
    return replace(assignment, notes=(*ready.notes, *assignment.notes), **columns)


def _without_roles(rows: Any, model: Model) -> Any:
    """For a model whose columns have no names, a frame of just as many numbers is a matrix: none of them is an id."""
    nameless = isinstance(model.preprocessing.first, Columns) and not model.reading.columns
    if nameless and is_frame(rows) and getattr(rows, "shape", ())[1:] == (model.preprocessing.width,):
        with suppress(InputError):
            return as_matrix(rows)
    return rows


def _is_prepared(rows: Any, model: Model) -> bool:
    named = hasattr(rows, "columns") and bool(model.reading.columns)  # a Dask DataFrame must not go by position
    if isinstance(rows, Dataset) or is_frame(rows) or paths_in(rows) or named or getattr(rows, "ndim", 2) != 2:
        return False
    preprocessing = model.preprocessing
    width = as_table(rows).shape[1]
    if not isinstance(preprocessing.first, Columns):
        return True
    if width != preprocessing.n_features or width != preprocessing.width:
        return bool(width == preprocessing.n_features)
    if preprocessing.later:
        raise InputError(
            "the model scales, weights or projects its rows, and a matrix does not show whether that has been done; "
            "give prepared=False for rows as they were read, or prepared=True"
        )
    return True
