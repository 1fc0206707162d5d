"""The runs of a job: every restart of every k, in batches that fit in memory, keeping the best of each k."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np

from kmbackend.backends.protocol import Array
from kmbackend.engine.lloyd import converge
from kmbackend.engine.randomness import stream
from kmbackend.engine.runs import RunBatch, Solution
from kmbackend.engine.search import budget
from kmbackend.engine.search.refine import refine, search_within_budget
from kmbackend.engine.seeding.sample import sample_size, sample_source
from kmbackend.engine.seeding.seeder import TIE, Seeder
from kmbackend.options import Options
from kmbackend.sources import Source

Progress = Callable[[int, int], None]  # runs finished, runs in all
SAMPLE_ROWS = 2048  # for restarts that only choose where the search begins
ROWS_PER_CLUSTER = 32
SAMPLE_ITERATIONS = 10
STABILITY_ROWS = 5000
STABILITY_RUNS = 10  # only the first restarts are compared, as the pairs grow with the square


@dataclass(frozen=True)
class Restarts:
    """What the restarts of one k came to."""

    best: Solution
    objectives: list[float]
    stability_labels: list[np.ndarray]  # of the first restarts, on one sample of rows; none if there was one restart


def search(
    source: Source,
    ks: list[int],
    options: Options,
    seed: int,
    given: np.ndarray | None = None,
    selection_score: Callable[[np.ndarray], float] | None = None,
    progress: Progress | None = None,
) -> dict[int, Restarts]:
    """Run every restart of every k, from `given` centers if there are any, and search on from the lowest of each k.

    Where Lloyd's loop converges, the lowest objective wins, and the earliest among equals; but first the labels with
    the highest `selection_score`. The search's result is then one more candidate. Elsewhere the restarts only choose
    where the search begins, and run briefly on a sample.
    """
    plans = {k: range(budget.restarts(source, k, options)) for k in ks}
    converging = [k for k in ks if budget.converges(source, k, options)]
    tally = _Tally(progress, sum(map(len, plans.values())), len(ks) * options.refines)
    main = _Restarter(source, plans, options, seed, given, selection_score, tally)
    restarters = dict.fromkeys(converging, main)
    sampled = [k for k in ks if k not in converging and len(plans[k]) > 1]
    brief = replace(options, max_iter=min(options.max_iter, SAMPLE_ITERATIONS))
    for size, group in groupby(sampled, key=lambda k: sample_size(source, max(SAMPLE_ROWS, ROWS_PER_CLUSTER * k))):
        on_sample = _Restarter(sample_source(source, seed, size), plans, brief, seed, None, None, tally, rough=True)
        restarters |= dict.fromkeys(group, on_sample)

    def finish(k: int) -> Restarts:
        if k not in restarters:
            found = search_within_budget(source, k, lambda: main.starts([(k, 0)], rough=True)[0], options, seed)
            tally.report(("search", k), 2)
            return Restarts(found.kept(source), [found.objective], [])
        best = restarters[k].result(k)
        if k not in converging:
            best.chosen = search_within_budget(source, k, partial(best.lowest.start, source), options, seed)
        elif options.refines:
            best.offer(refine(source, best.lowest, options, seed))
        tally.report(("search", k), options.refines)
        best.lowest = best.chosen  # the other has served its purpose
        best.put_away(source)
        return Restarts(best.chosen, best.objectives, best.stability_labels)

    tally.report(None, 0)
    for restarter, group in groupby(restarters, key=restarters.__getitem__):
        if restarter.source.shares_passes:
            restarter.run(list(group))
    threaded = options.refines or not source.shares_passes
    largest_first = sorted(ks, reverse=True)
    found = source.backend.executor.map(finish, largest_first, source.runs_at_once(max(ks)) if threaded else 1)
    return dict(sorted(zip(largest_first, found, strict=True)))


class _Tally:
    """Counts the finished runs for `progress`. A search counts as the end of one run of its k."""

    def __init__(self, progress: Progress | None, total: int, searches: int):
        self.progress = progress
        self.total = total
        self.searches = searches
        self._finished: dict[object, int] = {}

    def report(self, part: object, count: int) -> None:
        self._finished[part] = count
        if self.progress:
            self.progress(max(sum(self._finished.copy().values()) - self.searches, 0), self.total)


class _Restarter:
    """Takes the planned restarts through Lloyd's loop, on one source."""

    def __init__(
        self,
        source: Source,
        plans: dict[int, range],
        options: Options,
        seed: int,
        given: np.ndarray | None,
        selection_score: Callable[[np.ndarray], float] | None,
        tally: _Tally,
        rough: bool = False,
    ):
        self.source = source
        self.plans = plans
        self.options = options
        self.given = given
        self.tally = tally
        self.rough = rough  # see `Seeder.starts`
        self._seeder = None if given is not None else Seeder(source, options.init, seed)
        self._best: dict[int, _BestOfK] = defaultdict(partial(_BestOfK, selection_score))
        self._stability_ids = _stability_rows(source.n, seed) if options.restarts > 1 else None

    def starts(self, runs: list[tuple[int, int]], rough: bool) -> list[Array]:
        if self._seeder is None:
            return [np.array(self.given)]
        by_k = groupby(runs, key=lambda run: run[0])
        return [start for k, group in by_k for start in self._seeder.starts(k, [run[1] for run in group], rough)]

    def result(self, k: int) -> "_BestOfK":
        if k not in self._best:
            self.run([k])
        return self._best[k]

    def run(self, ks: list[int]) -> None:
        source = self.source
        best = self._best
        for runs in batches(source, ((k, restart) for k in ks for restart in self.plans[k])):
            batch = RunBatch(source, self.starts(runs, self.rough))
            converge(batch, self.options.max_iter, self.options.tol, partial(self.tally.report, runs[0]))
            objectives = batch.objectives().tolist()
            for k, group in groupby(range(len(runs)), key=lambda run: runs[run][0]):
                best[k].enter(batch, {run: objectives[run] for run in group})
            if self._stability_ids is not None:
                for (k, restart), labels in zip(runs, batch.labels_at(self._stability_ids), strict=True):
                    if restart < STABILITY_RUNS:
                        best[k].stability_labels.append(labels.copy())
            self.tally.report(runs[0], len(runs))
            del batch  # before the next one takes its memory
            for k, restart in runs:
                if source.shares_passes and restart == self.plans[k][-1]:
                    best[k].put_away(source)


class _BestOfK:
    """The restarts of one k so far. Without a selection score, the chosen one is the lowest."""

    lowest: Solution
    chosen: Solution

    def __init__(self, selection_score: Callable[[np.ndarray], float] | None):
        self.selection_score = selection_score
        self.objectives: list[float] = []
        self.stability_labels: list[np.ndarray] = []
        self._least = np.inf
        self._rank = (np.inf, np.inf)
        self._kept: list[Solution] = []

    def enter(self, batch: RunBatch, objectives: dict[int, float]) -> None:
        """Take in some of a batch's runs. Only the winners are copied from the device."""
        lowest = None
        chosen = None
        for run, objective in objectives.items():
            self.objectives.append(objective)
            if objective * (1 + TIE) < self._least:
                self._least = objective
                lowest = run
            if self._leads(partial(batch.labels, run), objective):
                chosen = run
        if lowest is not None:
            self.lowest = batch.solution(lowest, objectives[lowest])
        if chosen is not None:
            self.chosen = self.lowest if chosen == lowest else batch.solution(chosen, objectives[chosen])

    def offer(self, solution: Solution) -> None:
        if self._leads(lambda: solution.labels, solution.objective):
            self.chosen = solution

    def put_away(self, source: Source) -> None:
        """Make way for the other values of k."""
        same = self.lowest is self.chosen
        self.chosen = self._keep(self.chosen, source)
        self.lowest = self.chosen if same else self._keep(self.lowest, source)
        self._kept = [self.chosen, self.lowest]

    def _keep(self, solution: Solution, source: Source) -> Solution:
        return solution if any(solution is kept for kept in self._kept) else solution.kept(source)

    def _leads(self, labels: Callable[[], np.ndarray], objective: float) -> bool:
        """Whether this beats all before it; if so, it is now the one to beat."""
        lack = -self.selection_score(labels()) if self.selection_score else 0.0
        leads = (lack, objective * (1 + TIE)) < self._rank
        if leads:
            self._rank = lack, objective
        return leads


def batches(source: Source, plan: Iterable[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
    """The planned (k, restart) runs, in groups that fit in memory together."""
    batch: list[tuple[int, int]] = []
    filled = 0.0
    for k, restart in plan:
        share = source.batch_share(k)
        if batch and filled + share > 1:
            yield batch
            batch = []
            filled = 0.0
        batch.append((k, restart))
        filled += share
    yield batch


def _stability_rows(n: int, seed: int) -> np.ndarray:
    if n <= STABILITY_ROWS:
        return np.arange(n)
    rng = stream(seed, "witness")  # the word is part of the key, so it fixes what a seed gives
    return np.sort(rng.choice(n, STABILITY_ROWS, replace=False))
