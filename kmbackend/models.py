"""Keeping a clustering as a model, and assigning new rows with it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kmbackend.errors import InputError
from kmbackend.evaluation.outliers import beyond
from kmbackend.features.columns import Columns
from kmbackend.io import Dataset, EmbedOptions, Model, Prepared, is_frame, load_model
from kmbackend.io.in_memory import as_dataset, column_like, paths_in
from kmbackend.io.names import as_names
from kmbackend.options import Options
from kmbackend.prediction import Assignment, assign
from kmbackend.results import Run
from kmbackend.sources.arrays import as_matrix, as_table, unlabelled

MODEL = "model.kmb"
SURPRISE = 3.0
"""A share has shifted if it lies this many standard errors from the training rows'."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction(Assignment):
    """An assignment to a model's clusters. What a model of version 1 cannot tell is None."""

    outlier: Any = None
    """Whether the row fits no cluster. It still has the label of the nearest."""
    model: Model = field(repr=False)

    @classmethod
    def of(cls, assignment: Assignment, model: Model) -> "Prediction":
        limits = model.limits
        outlier = None if limits is None else beyond(assignment.labels, assignment.distance, limits, model.metric)
        columns: dict[str, Any] = {"outlier": outlier, "model": model}
        return cls(**vars(assignment) | columns)

    @property
    def name(self) -> Any:
        """The name of each row's cluster; empty for the label -1."""
        if self.model.names is None:
            return None
        names = np.array([*self.model.names, ""], object)
        return column_like(self.labels, None, names[np.asarray(self.labels)], "name")

    def table(self) -> Any:
        table = super().table()
        if self.model.names is not None:
            table.insert(table.columns.get_loc("margin") + 1, "name", np.asarray(self.name))
        return table

    def shares(self) -> dict[str, np.ndarray]:
        """The columns of `clusters`."""
        model = self.model
        k = len(model.centers)
        labels = np.asarray(self.labels)
        sizes = np.bincount(labels[labels >= 0], minlength=k)
        columns: dict[str, np.ndarray] = {"cluster": np.arange(k)}
        if model.names is not None:
            columns["name"] = np.array(model.names, object)
        columns |= {"size": sizes, "share": sizes / max(sizes.sum(), 1)}
        if model.sizes is not None:
            columns |= {"training_share": model.sizes / model.sizes.sum(), "shifted": shifted(sizes, model.sizes)}
        if self.outlier is not None:
            columns["outliers"] = np.bincount(labels[(labels >= 0) & np.asarray(self.outlier)], minlength=k)
        return columns

    @property
    def clusters(self) -> Any:
        """A pandas DataFrame with each cluster's share of these rows, beside its share of the training rows."""
        import pandas

        return pandas.DataFrame(self.shares()).set_index("cluster")


def shifted(sizes: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Which clusters' shares differ by more than chance would make them, by a G-test of each against the rest."""
    counts = np.array([[sizes, sizes.sum() - sizes], [earlier, earlier.sum() - earlier]], float)
    expected = counts.sum(axis=0) * counts.sum(axis=1, keepdims=True) / counts.sum(axis=(0, 1))
    ratios = np.divide(counts, expected, out=np.ones_like(counts), where=counts > 0)
    # The second term keeps chance from marking some among very many clusters.
    return np.asarray(2 * (counts * np.log(ratios)).sum(axis=(0, 1)) > SURPRISE**2 + 2 * np.log(len(sizes) / 2))


def model_file(path: str | os.PathLike[str]) -> Path:
    """The path itself or, for a folder of results, that of its model."""
    return Path(path, MODEL) if os.path.isdir(path) else Path(path)


def as_model(model: Model | str | os.PathLike[str], names: Any = None, encoding: str | None = None) -> Model:
    """The model itself, or the one in a file or a folder of results, with any `names` in place of its own."""
    if not isinstance(model, Model):
        model = load_model(model_file(model))
    if names is None:
        return model
    own = model.names or [f"Cluster {cluster}" for cluster in range(len(model.centers))]
    return replace(model, names=as_names(names, encoding).over(own))


def make_model(run: Run, dataset: Dataset, prepared: Prepared, options: Mapping[str, Any] | None = None) -> Model:
    """The model of a run on `prepared.rows`, for `io.save_model`. `options` is kept as a record, and has no effect.

    It has no names, sizes or limits, which need an explanation: see `Findings.model`.
    """
    centers = run.unrounded(run.centers)
    record = dict(options or {})
    return Model(centers, run.metric, run.center, run.normalize, prepared.preprocessing, dataset.reading, record)


def apply_model(
    model: Model | str | os.PathLike[str],
    rows: Any,
    *,
    prepared: bool | None = None,
    names: Any = None,
    embed: bool = False,
    embed_model: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Prediction:
    """Assign rows to a model's clusters, preparing them as its training rows were.

    `rows` is anything that `cluster` takes, or comes from `io.read(files, like=model.reading)`. A frame's columns are
    matched by name, and the results keep its index. A matrix may also be one that is already prepared: `prepared`
    says which, and is needed only if its width does not tell. `options` are `device`, `n_threads` and `memory`.
    `names` replaces the model's: an edited clusters.csv, or a dict, list, Series or frame.

    If the model embeds text, `embed` allows its embedding model to be downloaded, and `embed_model` names a copy of it.
    """
    model = as_model(model, names)
    settings = Options(model.metric, model.center, model.normalize, **options)
    if _is_prepared(rows, model) if prepared is None else prepared:
        return Prediction.of(assign(unlabelled(rows), model.centers, settings), model)
    dataset = as_dataset(_without_roles(rows, model), model.reading, settings.memory)
    embedding = EmbedOptions(os.fspath(embed_model) if embed_model else None, embed, settings.n_threads)
    ready = model.preprocessing.embedding_with(embedding).apply(dataset)
    assignment = assign(ready.rows, model.centers, settings)
    assignment = Prediction.of(ready.with_gaps_placed(assignment, model.centers, model.metric, model.normalize), model)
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
