"""The library's two main calls: cluster for one k or for many, and score the results."""

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from kmbackend.engine.restarts import Progress, Restarts
from kmbackend.errors import InputError
from kmbackend.evaluation.clusters import Clusters
from kmbackend.evaluation.contingency import Contingency
from kmbackend.evaluation.elbow import choose_without_classes
from kmbackend.evaluation.external import table_scores
from kmbackend.evaluation.internal import score_partitions
from kmbackend.evaluation.labels import Groups, encode
from kmbackend.evaluation.separation import Separation
from kmbackend.evaluation.silhouette import silhouette_work
from kmbackend.evaluation.stability import stability
from kmbackend.fitting import Job, open_job
from kmbackend.options import Options, check_count, check_number_of_ks
from kmbackend.results import Run, SweepResult
from kmbackend.sources.arrays import as_table
from kmbackend.sources.fallback import cpu_fallback


def sweep(
    X: Any,
    ks: Iterable[int] | int = range(1, 11),
    y: Any = None,
    metric: str = "euclidean",
    n_init: int | str | None = None,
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
    X = as_table(X)
    settings = _options(metric=metric, n_init=n_init, random_state=random_state, **options)
    classes = _classes(y, settings)
    return _sweep(X, _counts(ks, X.shape[0]), classes, settings, sample_weight, progress)


@cpu_fallback
def _sweep(
    X: Any, tried: list[int], classes: Groups | None, options: Options, sample_weight: Any, progress: Progress | None
) -> SweepResult:
    # Choosing among several k needs the objective of one cluster to measure gains from.
    fitted = tried if len(tried) == 1 or options.centers_given else sorted({1, *tried})
    with open_job(X, fitted, options, sample_weight, silhouette_work(X.shape[0], options.metric)) as job:
        source = job.source
        if classes is not None and len(classes.codes) != source.n:
            raise InputError(f"there are {len(classes.codes)} classes in y, but X has {source.n} rows")
        found = job.solve(_selection_score(job, classes), progress)
        clusters = {k: Clusters.of(source, found[k].best.labels, found[k].best.means) for k in tried}
        internal = score_partitions(source, list(clusters.values()), job.seed)
        runs = tuple(_scored(job, found[k], scores, classes) for k, scores in zip(tried, internal, strict=True))
        objectives = {k: found[k].best.objective for k in fitted}
        separation = Separation(source, job.seed)
        automatic = choose_without_classes(objectives, tried, source.n, lambda k: separation.excess(clusters[k]))
    result = SweepResult(runs, source.n, source.n_features, automatic, automatic)
    return result if classes is None else result.choose("f1")


def fit(
    X: Any,
    k: int,
    y: Any = None,
    metric: str = "euclidean",
    n_init: int | str | None = None,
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
    for seen, k in enumerate(ks if np.iterable(ks) and not isinstance(ks, str) else [ks], 1):
        check_number_of_ks(seen)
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


def _selection_score(job: Job, classes: Groups | None) -> Callable[[np.ndarray], float] | None:
    """What ranks restarts ahead of their objective, if anything does."""
    if classes is None or job.options.select != "f1":
        return None
    fitted = classes if job.sample is None else encode(classes.codes[job.sample])
    return lambda labels: float(table_scores(Contingency.of(fitted, encode(labels)))["f1"])


def _scored(job: Job, restarts: Restarts, internal: dict[str, Any], classes: Groups | None) -> Run:
    run = job.record(restarts.best)
    cells = None if classes is None else Contingency.of(classes, encode(restarts.best.labels))
    scores = (
        ({} if cells is None else table_scores(cells)) | internal | {"stability": stability(restarts.stability_labels)}
    )
    notes = list(run.notes)
    if job.options.select == "f1":
        notes.append("the classes were used to choose among restarts (by F1), so the external scores are optimistic")
    if sample := scores.get("silhouette_sample"):
        notes.append(f"the silhouette is estimated from a sample of {sample} of the {job.source.n} rows")
    return replace(run, scores=scores, cells=cells, notes=tuple(notes))
