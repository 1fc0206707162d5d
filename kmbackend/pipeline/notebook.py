"""`cluster`: what `kmb sweep` and `kmb fit` do, in one call."""

import os
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from kmbackend.errors import InputError
from kmbackend.io.in_memory import as_dataset, column_like, paths_in
from kmbackend.options import check_count, check_number_of_ks
from kmbackend.pipeline.clustering import Request, run_pipeline
from kmbackend.pipeline.flags import Clustering, Output, Preparing, Reading, Running, parse_ks
from kmbackend.pipeline.observer import Observer
from kmbackend.pipeline.result import ClusterResult

GROUPS = (Clustering, Output, Reading, Preparing, Running)
OPTIONS = {option.name: option for group in GROUPS for option in fields(group) if option.name != "json"}
# What `KMeans` and `sweep` call the same options.
OTHER_NAMES = {
    "n_clusters": "k",
    "ks": "k",
    "y": "labels",
    "n_init": "restarts",
    "random_state": "seed",
    "n_threads": "threads",
}


def cluster(data: Any, k: Any = None, *, choose_by: str | None = None, **options: Any) -> ClusterResult:
    """Prepare data, cluster it, choose k and explain the clusters, as `kmb sweep` does with a file.

    `data` is a pandas or Polars frame with columns of numbers, text, vectors or a mix; a Series; a list of strings;
    a matrix; or a path. `k` is one number, several such as `range(2, 21)`, or None for the default range.

    `options` are those of `kmb sweep`, with underscores: `text_column="body"`, `columns=["age", "spend"]`,
    `scale=False`, `metric="cosine"`, `seed=1`, `out="results"`. Those that name a file there take values here:
    `labels`, `ids`, `terms`, `stop_words`, `names` and `init`, which may also be an earlier result or its model.
    """
    given = {name: _checked(name, value) for name, value in options.items() if value is not None}
    groups: list[Any] = [group(**{f.name: given[f.name] for f in fields(group) if f.name in given}) for group in GROUPS]
    request = Request(list(map(Path, paths_in(data))), _ranges(k), choose_by, *groups)
    reading = {name: value for name, value in vars(request.reading).items() if value is not getattr(Reading, name)}
    read = partial(as_dataset, data, memory=request.running.memory, **reading)
    outcome = run_pipeline(request, read, Observer())
    findings = outcome.findings
    labels = column_like(data, findings.dataset, findings.explanation.assignment.labels, "cluster")
    return ClusterResult(labels, findings, (findings.dataset.description, *findings.prepared.notes, *outcome.notes))


def _ranges(k: Any) -> list[range] | None:
    if k is None or (isinstance(k, str) and k == "auto"):
        return None
    if isinstance(k, str):
        return parse_ks(k)
    ranges = []
    for seen, one in enumerate(k if np.iterable(k) else [k], 1):
        check_number_of_ks(seen)
        check_count("k", one)
        ranges.append(range(one, one + 1))
    if not ranges:
        raise InputError("there is no k to try: k is empty")
    return ranges


def _checked(name: str, value: Any) -> Any:
    """The value in the form that the command line's parser gives."""
    if name not in OPTIONS:
        hint = f"here it is {OTHER_NAMES[name]}" if name in OTHER_NAMES else f"the options are {', '.join(OPTIONS)}"
        raise TypeError(f"there is no option {name!r}; {hint}")
    kind, flag = get_args(OPTIONS[name].type)
    kinds = get_args(kind) or (kind,)
    value = value.item() if isinstance(value, np.generic) else value
    if flag.auto and isinstance(value, str) and value == "auto":
        return None
    if Path in kinds and isinstance(value, str | os.PathLike):
        return Path(value)
    if name == "embed_model":
        return os.fspath(value)
    if name == "init" and isinstance(value, ClusterResult | os.PathLike):
        return value.model if isinstance(value, ClusterResult) else Path(value)
    if name == "stop_words":
        return tuple(sorted(set(value)))
    if list[str] in kinds:
        several = np.iterable(value) and not isinstance(value, str)
        return [_choice(name, str(item), flag.choices) for item in (value if several else [value])]
    if flag.choices:
        return _choice(name, ("no", "yes")[value] if isinstance(value, bool) else value, flag.choices)
    if bool in kinds and not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {value!r}")
    if int in kinds:
        check_count(name, value, flag.min or 0)
    return str(value) if name.endswith("_column") else value


def _choice(name: str, value: Any, choices: tuple[str, ...]) -> Any:
    if choices and value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value
