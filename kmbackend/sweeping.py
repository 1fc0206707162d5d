"""The library's two main calls: cluster for one k or for many, and score the results."""

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from kmbackend.engine.restarts import Progress, Restarts
from kmbackend.errors import InputError
from kmbackend.evaluation import ladder
from kmbackend.evaluation.clusters import Clusters
from kmbackend.evaluation.contingency import Contingency
from kmbackend.evaluation.evidence import Evidence
from kmbackend.evaluation.external import table_scores
from kmbackend.evaluation.internal import score_partitions
from kmbackend.evaluation.labels import Groups, encode
from kmbackend.evaluation.levels import choose_without_classes
from kmbackend.evaluation.silhouette import silhouette_work
from kmbackend.evaluation.stability import stability
from kmbackend.fitting import Job, open_job
from kmbackend.numerics.lazy import cached_property
from kmbackend.options import Options, check_count, check_number_of_ks
from kmbackend.results import Run, SweepResult
from kmbackend.sources.arrays import as_table
from kmbackend.sources.fallback import cpu_fallback

FEWEST_ROWS = 4  # in an average cluster, for the default range to go on to a k


def sweep(
    X: Any,
    ks: Iterable[int] | int | str | None = None,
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

    With no `ks`, or "auto", k runs from 1 to 10, and on upwards in growing steps while there is more to find.
    `y` holds each row's class, if known. It adds the external scores and makes `best_k` the k with the highest F1;
    it changes no clustering unless `select="f1"`, which keeps each k's restart with the highest F1.
    `progress(finished, total)` hears of runs as they finish; the total grows if the range does.
    The other options are those of `KMeans`.
    """
    X = as_table(X)
    settings = _options(metric=metric, n_init=n_init, random_state=random_state, **options)
    classes = _classes(y, settings)
    given = None if ks is None or (isinstance(ks, str) and ks == "auto") else _counts(ks, X.shape[0])
    return _sweep(X, given, classes, settings, sample_weight, progress)


@cpu_fallback
def _sweep(
    X: Any,
    given: list[int] | None,
    classes: Groups | None,
    options: Options,
    sample_weight: Any,
    progress: Progress | None,
) -> SweepResult:
    first = given or ladder.first_ks(min(X.shape[0], options.sample or X.shape[0]))
    # Choosing among several k needs the objective of one cluster to measure gains from.
    fitted = first if len(first) == 1 or options.centers_given else sorted({1, *first})
    with open_job(X, fitted, options, sample_weight, silhouette_work(X.shape[0], options.metric)) as job:
        source = job.source
        if classes is not None and len(classes.codes) != source.n:
            raise InputError(f"there are {len(classes.codes)} classes in y, but X has {source.n} rows")
        fits = _Fits(job, classes, progress)
        fits.add(fitted)
        if given is None:
            for ks in ladder.further_ks(fits.evidence, fits.most):
                fits.add(ks)
        automatic = choose_without_classes(fits.evidence, given or sorted(fits.found))
        if given is None and classes is not None:
            while ks := ladder.further_ks_by_score(fits.f1(), len(classes), fits.most):
                fits.add(ks)
        runs = fits.scored(given or sorted(fits.found))
    result = SweepResult(runs, source.n, source.n_features, automatic, automatic)
    return result if classes is None else result.choose("f1")


class _Fits:
    """The best fit of each k so far, in one open job."""

    def __init__(self, job: Job, classes: Groups | None, progress: Progress | None):
        self.job = job
        self.classes = classes
        self.progress = progress
        self.found: dict[int, Restarts] = {}
        self.cells: dict[int, Contingency] = {}
        self.evidence = Evidence(job.source, job.seed)
        self._finished = 0

    @cached_property
    def most(self) -> int:
        """The largest k that the default range may go on to: one that has rows to fill it, and fits in memory."""
        job = self.job
        rows = self.evidence.n if job.sample is None else min(self.evidence.n, len(job.sample))
        rungs = takewhile(lambda k: FEWEST_ROWS * k <= rows and job.has_room(k), ladder.RUNGS)
        return max(rungs, default=0)

    def add(self, ks: list[int]) -> None:
        job = replace(self.job, ks=ks)
        found = job.solve(_selection_score(job, self.classes), partial(self._advance, self._finished))
        self.found |= found
        for k, restarts in found.items():
            best = restarts.best
            self.evidence.add(k, best.objective, Clusters.of(job.source, best.labels, best.means, best.weights))
            if self.classes is not None:
                self.cells[k] = Contingency.of(self.classes, encode(best.labels))

    def f1(self) -> dict[int, float]:
        return {k: table_scores(cells)["f1"] for k, cells in self.cells.items()}

    def scored(self, ks: list[int]) -> tuple[Run, ...]:
        job = self.job
        internal = score_partitions(job.source, [self.evidence.clusters[k] for k in ks], job.seed)
        pairs = zip(ks, internal, strict=True)
        return tuple(_scored(job, self.found[k], scores, self.cells.get(k)) for k, scores in pairs)

    def _advance(self, earlier: int, finished: int, total: int) -> None:
        self._finished = earlier + total
        if self.progress:
            self.progress(earlier + finished, earlier + total)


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


def _scored(job: Job, restarts: Restarts, internal: dict[str, Any], cells: Contingency | None) -> Run:
    run = job.record(restarts.best)
    scores = (
        ({} if cells is None else table_scores(cells)) | internal | {"stability": stability(restarts.stability_labels)}
    )
    notes = list(run.notes)
    if job.options.select == "f1":
        notes.append("the classes were used to choose among restarts (by F1), so the external scores are optimistic")
    if sample := scores.get("silhouette_sample"):
        notes.append(f"the silhouette is estimated from a sample of {sample} of the {job.source.n} rows")
    return replace(run, scores=scores, cells=cells, notes=tuple(notes))
