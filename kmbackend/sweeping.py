"""The library's two main calls: cluster for one k or for many, and score the results."""

from collections.abc import Iterable
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from kmbackend.engine.restarts import Progress, Restarts
from kmbackend.errors import InputError
from kmbackend.evaluation.choice import choose
from kmbackend.evaluation.clusters import Clusters
from kmbackend.evaluation.contingency import Contingency
from kmbackend.evaluation.external import pair_scores, table_scores
from kmbackend.evaluation.internal import score_partitions
from kmbackend.evaluation.labels import Groups, encode
from kmbackend.evaluation.stability import stability
from kmbackend.fitting import Job, open_job
from kmbackend.options import Options, check_count
from kmbackend.results import Run, SweepResult
from kmbackend.sources.arrays import as_table


def sweep(
    X: Any,
    ks: Iterable[int] | int = range(1, 11),
    y: Any = None,
    metric: str = "euclidean",
    n_init: int | str = 10,
    random_state: Any = 0,
    *,
    sample_weight: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> SweepResult:
    """Cluster the rows of X for each k, keep each k's best restart, score it, and suggest a k.

    `y` holds each row's class, if known. It adds the external scores and makes `best_k` the k with the highest F1;
    it changes no clustering unless `select="f1"`, which keeps each k's restart with the highest F1.
    `progress(finished, total)` hears of runs as they finish. The other options are those of `KMeans`.
    """
    X, settings = as_table(X), _options(metric=metric, n_init=n_init, random_state=random_state, **options)
    classes = _classes(y, settings)
    with open_job(X, _counts(ks, X.shape[0]), settings, sample_weight) as job:
        runs = _solve(job, classes, progress)
        choice = choose([run.row() for run in runs], "auto" if classes is None else "f1")
        return SweepResult(tuple(runs), job.source.n, job.source.n_features, choice)


def fit(
    X: Any,
    k: int,
    y: Any = None,
    metric: str = "euclidean",
    n_init: int | str = 10,
    random_state: Any = 0,
    *,
    sample_weight: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """Cluster the rows of X into k groups and score the result: the run that `sweep` would give for this k."""
    check_count("the number of clusters (k)", k)
    return sweep(X, k, y, metric, n_init, random_state, sample_weight=sample_weight, progress=progress, **options)[k]


def _options(**given: Any) -> Options:
    known = [option.name for option in fields(Options)]
    if unknown := [name for name in given if name not in known]:
        raise TypeError(f"there is no option {unknown[0]!r}; the options are {', '.join(known)}")
    return Options(**given)


def _counts(ks: Any, n: int) -> list[int]:
    """The distinct values of k in ascending order, up to the first that is too many for the job to accept."""
    counts = set()
    for k in ks if np.iterable(ks) and not isinstance(ks, str) else [ks]:
        check_count("the number of clusters (k)", k)
        counts.add(int(k))
        if k > n:
            break
    if not counts:
        raise InputError("there is no k to try: ks is empty")
    return sorted(counts)


def _classes(y: Any, options: Options) -> Groups | None:
    if y is None and options.select == "f1":
        raise InputError("selecting restarts by F1 needs the rows' classes")
    return None if y is None else encode(y, "y")


def _f1(classes: Groups, labels: np.ndarray) -> float:
    return float(pair_scores(Contingency.of(classes, encode(labels)))["f1"])


def _solve(job: Job, classes: Groups | None, progress: Progress | None) -> list[Run]:
    source = job.source
    if classes is not None and len(classes.codes) != source.n:
        raise InputError(f"there are {len(classes.codes)} classes in y, but X has {source.n} rows")
    by_f1 = classes is not None and job.options.select == "f1"
    found = list(job.solve(partial(_f1, classes) if classes and by_f1 else None, progress).values())
    internal = score_partitions(source, [Clusters.of(source, restarts.best.labels) for restarts in found], job.seed)
    return [_scored(job, restarts, scores, classes) for restarts, scores in zip(found, internal, strict=True)]


def _scored(job: Job, restarts: Restarts, internal: dict[str, Any], classes: Groups | None) -> Run:
    run = job.record(restarts.best)
    cells = None if classes is None else Contingency.of(classes, encode(restarts.best.labels))
    scores = ({} if cells is None else table_scores(cells)) | internal | {"stability": stability(restarts.witnesses)}
    notes = list(run.notes)
    if job.options.select == "f1":
        notes.append("the classes were used to choose among restarts (by F1), so the external scores are optimistic")
    if sample := scores.get("silhouette_sample"):
        notes.append(f"the silhouette is estimated from a sample of {sample} of the {job.source.n} rows")
    return replace(run, scores=scores, cells=cells, notes=tuple(notes))
