"""From checked options to finished runs: the part of a job that `fit`, `sweep` and `KMeans` share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmbackend.backends.protocol import Geometry
from kmbackend.backends.transfer import gpu_index, to_host
from kmbackend.engine.randomness import stream
from kmbackend.engine.restarts import Progress, Restarts, batches, search
from kmbackend.engine.runs import RunBatch, Solution, Stop
from kmbackend.engine.search.refine import search_bytes
from kmbackend.errors import InputError
from kmbackend.numerics.costs import unit_rows
from kmbackend.numerics.metrics import METRICS
from kmbackend.options import Options, check_count, parse_size
from kmbackend.results import Run
from kmbackend.sources import Source, open_source
from kmbackend.sources.arrays import LARGEST, as_matrix
from kmbackend.sources.budget import SMALL, format_size, require
from kmbackend.sources.changes import ChangeDetector
from kmbackend.sources.columns import used_columns

LIGHTEST = 1e-290


@dataclass(frozen=True)
class Job:
    """An open source and what to do with it."""

    source: Source
    changes: ChangeDetector
    ks: list[int]
    options: Options
    seed: int
    given: np.ndarray | None  # starting centers, on the source's columns
    sample: np.ndarray | None = None  # the ascending rows to fit on; None for all

    def solve(
        self, selection_score: Callable[[np.ndarray], float] | None = None, progress: Progress | None = None
    ) -> dict[int, Restarts]:
        """The restarts of each k. With a sample, `selection_score` sees its labels; the best run labels all rows."""
        source = self.source
        ids = self.sample
        if ids is not None:
            source = source.subset(ids, None if source.sample_weight is None else source.sample_weight[ids])
            check_weight(source, "of the sample ")

        def advance(finished: int, total: int) -> None:
            self.changes.check_if_due()
            if progress:
                progress(finished, total)

        found = search(source, self.ks, self.options, self.seed, self.given, selection_score, advance)
        if ids is None:
            return found
        return {k: replace(found[k], best=best) for k, best in self._label_all({k: found[k].best for k in found})}

    def has_room(self, k: int) -> bool:
        """Whether `open_job` would have found the memory for this k too."""
        try:
            _check_memory(self.source, k, self.options)
        except InputError:
            return False
        return True

    def _label_all(self, solutions: dict[int, Solution]) -> Iterator[tuple[int, Solution]]:
        """The sample's solutions with every row labelled. Their centers stay where they are."""
        for runs in batches(self.source, [(k, 0) for k in solutions]):
            batch = RunBatch(self.source, [self.source.narrow(solutions[k].centers) for k, _ in runs])
            batch.state.assign(batch.centers, batch.backend.asarray(np.ones(len(runs), bool)))
            for run, ((k, _), objective) in enumerate(zip(runs, batch.objectives(), strict=True)):
                found = batch.solution(run, objective).kept(self.source)
                yield k, replace(found, n_iter=solutions[k].n_iter, stop=solutions[k].stop)
            batch.release()

    def record(self, solution: Solution) -> Run:
        """A solution as users see it, without scores."""
        source = self.source
        options = self.options
        k = solution.k
        objective = solution.objective
        if METRICS[options.metric].similarity:
            objective = total_weight(solution.labels, source.sample_weight) - objective
        notes = list(source.notes)
        fitted = "" if self.sample is None else " in the sample"
        if self.sample is not None:
            notes.append(
                f"fitted on a random sample of {len(self.sample)} of the {source.n} rows, then labelled them all"
            )
        zero = source.summary.zero_rows
        if zero and source.geometry.metric == "cosine":
            notes.append(f"{zero} of {source.n} rows are all zero, have no direction, and got the label -1")
        if solution.stop == Stop.FEW_DISTINCT_ROWS:
            notes.append(_few_distinct_note(k, source.geometry, fitted))
        if solution.stop == Stop.MAX_ITER:
            notes.append(f"k={k}: stopped at the limit of {options.max_iter} iterations before converging")
        if options.passes != "auto" and not options.refines:
            notes.append("passes had no effect, as plain Lloyd has no search; max_iter limits its iterations")
        centers = solution.centers
        if len(self.ks) == 1 and source.columns is None:  # a single run is for predicting, which reads dense centers
            centers = source.narrow(centers)
        labels = source.give_back(solution.labels)
        return Run(
            k=k,
            metric=options.metric,
            center=source.geometry.center,
            normalize=bool(options.normalize),
            labels=labels,
            stored_centers=centers,
            objective=objective,
            n_iter=solution.n_iter,
            stop=solution.stop.name.lower(),
            device=source.device,
            gpu=gpu_index(labels),
            notes=tuple(notes),
        )


def _few_distinct_note(k: int, geometry: Geometry, fitted: str) -> str:
    if not geometry.unit:
        return f"k={k}: there are fewer than {k} distinct rows{fitted}, so some clusters are empty"
    return (
        f"k={k}: the rows{fitted} point in fewer than {k} distinct directions, so some clusters are empty; "
        "a column or an offset far larger than the rest, such as a time stamp, makes all rows point the same way"
    )


def total_weight(labels: np.ndarray, weights: np.ndarray | None) -> float:
    """The weight of the rows that have a cluster."""
    return float(np.count_nonzero(labels >= 0) if weights is None else weights[labels >= 0].sum())


@contextmanager
def open_job(
    X: Any, ks: list[int], options: Options, sample_weight: Any = None, extra_centers: float = 0
) -> Iterator[Job]:
    """Check everything that can be checked before the first iteration.

    `extra_centers` is the caller's own work on the source, counted in centers, which helps to choose the device.
    """
    for k in ks:
        check_count("the number of clusters (k)", k)
    given = _given_centers(options, ks) if options.centers_given else None
    keep = None if given is None or isinstance(X, np.ndarray) else used_columns(given)
    if options.sample is not None and max(ks) > options.sample:
        raise InputError(f"k={max(ks)} is more clusters than there are rows in the sample ({options.sample})")
    centers = sum(ks) * options.restarts + extra_centers
    with (
        ChangeDetector(X) as changes,
        open_source(X, options, sample_weight, centers=centers, keep=keep, fitting=True) as source,
    ):
        if max(ks) > source.n:
            raise InputError(f"k={max(ks)} is more clusters than there are rows (n_samples={source.n})")
        if given is not None and given.shape[1] != source.n_features:
            raise InputError(f"the starting centres have {given.shape[1]} columns, but X has {source.n_features}")
        check_weight(source)
        _check_memory(source, max(ks), options)
        seed = options.draw_seed()
        sample = _draw_sample(source, options.sample, seed)
        yield Job(source, changes, ks, options, seed, None if given is None else source.narrow(given), sample)


def _draw_sample(source: Source, size: int | None, seed: int) -> np.ndarray | None:
    """Distinct rows, each as likely as any other that has weight. None if that would be all of them."""
    if size is None:
        return None
    weighted = None if source.sample_weight is None else np.flatnonzero(source.sample_weight)
    count = source.n if weighted is None else len(weighted)
    if size >= count:
        return None
    ids = np.sort(stream(seed, "sample").choice(count, size, replace=False, shuffle=False))
    return ids if weighted is None else weighted[ids]


def _check_memory(source: Source, k: int, options: Options) -> None:
    """Refuse a k whose centers cannot be held. A run's centers are dense, on the columns in use."""
    working = search_bytes(source, k) if options.refines and k > 1 else source.center_bytes(k)
    size = working + 8 * k * source.d  # the starts, or the best centers so far
    if size <= SMALL:
        return
    what = f"k={k} on {source.d} columns"
    advice = "lower k, or reduce the columns first"
    if options.memory is not None:
        budget = parse_size(options.memory)
        total = source.budget_needed(size)
        if total > budget:
            raise InputError(
                f"{what} needs about {format_size(total)} of memory, of which {format_size(size)} is for centres, "
                f"and the budget is {format_size(budget)}; raise memory, {advice}"
            )
    require(size, what, advice)


def check_weight(source: Source, which: str = "") -> None:
    summary = source.summary
    weights = source.sample_weight
    if weights is not None:
        peak = float(summary.column_peaks.max())
        if not 4 * peak * peak * source.d * float(weights.sum()) < 1e305:
            raise InputError("the weights times the squared distances would overflow; scale sample_weight or X down")
        if weights.max() < LIGHTEST:
            raise InputError(f"every weight {which}is below {LIGHTEST:g}, where sums underflow; scale sample_weight up")
    if summary.zero_rows and source.geometry.metric == "cosine" and not any(source.map(_has_weight)):
        raise InputError(f"every row {which}with any weight is all zero, and a zero row has no cosine")


def _has_weight(rows: Any) -> bool:
    return bool(rows.xp.any(rows.weights > 0))


def _given_centers(options: Options, ks: list[int]) -> np.ndarray:
    init = options.init
    if callable(init):
        raise InputError("init must be k-means++, random or an array of centres, not a function")
    centers = as_matrix(to_host(init.toarray() if hasattr(init, "toarray") else init), "init").astype(np.float64)
    if ks != [len(centers)]:
        raise InputError(f"init has {len(centers)} centres, but k is {', '.join(map(str, ks))}")
    if not np.abs(centers).max() <= LARGEST:
        raise InputError(f"init has a NaN, an infinity or a value beyond {LARGEST:g}")
    if options.metric.startswith("cosine"):
        centers = unit_rows(np, centers)
        zero = np.flatnonzero(~centers.any(axis=1))
        if len(zero):
            raise InputError(f"row {zero[0]} of init is all zero, and a zero centre has no cosine")
    return centers
