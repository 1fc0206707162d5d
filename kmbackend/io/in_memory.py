"""Whatever a notebook holds as a data set, and results in the form in which the data came."""

import os
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from kmbackend.backends.transfer import to_host
from kmbackend.dataset import Dataset, Reading, class_array, numbered
from kmbackend.errors import InputError, quoted
from kmbackend.io.frames import is_frame, library_of
from kmbackend.io.labels import with_classes, with_ids
from kmbackend.io.reading import read, read_frame
from kmbackend.sources.arrays import as_matrix, unlabelled

BESIDE = ("labels", "ids", "terms")
"""The options that name a file beside the data, or hold its values."""
FOR_FILES = ("format", "encoding", "header", "delimiter", "decimal", "sheet")


def paths_in(data: Any) -> list[Any]:
    """The files that `data` names, if it does. Strings in a list are texts, so several files must come as paths."""
    if isinstance(data, str | os.PathLike):
        return [data]
    several = isinstance(data, list | tuple) and all(isinstance(item, os.PathLike) for item in data)
    return list(data) if several else []


def as_dataset(data: Any, like: Reading | None = None, memory: int | str | None = None, **options: Any) -> Dataset:
    """A frame, a Series, texts, a matrix or files as a data set. `options` are those of `read` that the user gave."""
    if isinstance(data, str) and " " in data and not os.path.exists(data):
        raise InputError(f"there is no file {quoted(data)}; for one text, pass a list that holds it")
    data = _plain(data, like)
    paths = paths_in(data)
    beside = {name: options.pop(name) for name in BESIDE if name in options and not (paths and paths_in(options[name]))}
    if paths:
        dataset = read(paths, like=like, memory=memory, **options)
    elif is_frame(data):
        _refuse([name for name in options if name in FOR_FILES], "files")
        dataset = read_frame(data, like=like, **options)
    else:
        _refuse(list(options), "frames and files")
        dataset = data if isinstance(data, Dataset) else _matrix(data)
    for name, values in beside.items():
        dataset = _with_values(dataset, name, _as_texts(values, name, None if dataset.reading.transpose else data))
    return dataset


def column_like(data: Any, dataset: Dataset | None, values: np.ndarray, name: str) -> Any:
    """A value for each row: a Series with the index of pandas data, a Polars Series for Polars, else the array."""
    if library_of(data) == "pandas":
        index = list(dataset.ids) if dataset is not None and dataset.reading.transpose else data.index
        return sys.modules["pandas"].Series(values, index, name=name, copy=True)
    if library_of(data) == "polars":
        return sys.modules["polars"].Series(name, values.tolist() if values.dtype == object else values)
    return values


def _plain(data: Any, like: Reading | None) -> Any:
    """pandas's arrays as lists. A frame whose columns are only numbered meets a model by position, as a file would."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Index | pandas.api.extensions.ExtensionArray):
        return data.tolist()
    names = (like.columns or like.text_columns) if like else ()
    if not (names and pandas and isinstance(data, pandas.DataFrame)):
        return data
    if names[0].isdecimal() or not data.columns.equals(pandas.RangeIndex(data.shape[1])):
        return data
    headerless = [f"column {i + 1}" for i in data.columns]
    return data.set_axis(headerless, axis=1) if names[0] in headerless else data.to_numpy()


def _refuse(options: list[str], inputs: str) -> None:
    if options:
        raise InputError(f"the option {options[0]} is only for {inputs}")


def _matrix(data: Any) -> Dataset:
    data = unlabelled(data)
    if hasattr(data, "__dask_graph__") or hasattr(data, "collect"):
        raise InputError("the data is lazy; compute or collect it first, or give the path of its files")
    if not (hasattr(data, "shape") or isinstance(data, list | tuple)):
        raise InputError(f"the data must be a frame, a Series, a list, a matrix or a path, not {type(data).__name__}")
    try:
        matrix = as_matrix(to_host(data), "the data")
    except TypeError as error:
        raise InputError(f"the data are neither numbers nor texts ({error}); for records, pass a data frame") from None
    return numbered(matrix, "vectors", name="the data")


def _as_texts(values: Any, name: str, data: Any) -> list[str]:
    import pandas

    if paths_in(values) or np.ndim(values) != 1:
        column = {"labels": "; label_column names a column", "ids": "; id_column names a column"}.get(name, "")
        raise InputError(f"for data in memory, {name} must be a list, an array or a Series{column}")
    indexed = name != "terms" and library_of(values) == library_of(data) == "pandas"
    if indexed and not values.index.equals(data.index):
        raise InputError(f"{name} and the data have different indexes; reindex it, or pass its values")
    cells = np.asarray(to_host(values), object)
    (missing,) = np.nonzero(pandas.isna(cells))
    if len(missing):
        raise InputError(f"{name} has no value at position {missing[0]}")
    return list(map(str, cells))


def _with_values(dataset: Dataset, name: str, values: list[str]) -> Dataset:
    if name == "terms" and dataset.kind == "text":
        raise InputError("terms names the columns of a matrix, but raw text brings its own terms")
    needed, unit = (dataset.rows.shape[1], "columns") if name == "terms" else (len(dataset), "rows")
    if len(values) != needed:
        raise InputError(f"{name} has {len(values):,} entries for {needed:,} {unit}")
    if name == "terms":
        return replace(dataset, columns=values)
    return with_ids(dataset, values) if name == "ids" else with_classes(dataset, class_array(values))
