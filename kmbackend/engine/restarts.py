"""The runs of a job: every restart of every k, in batches that fit in memory, keeping the best of each k."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from kmbackend.backends.protocol import Array
from kmbackend.engine.lloyd import converge
from kmbackend.engine.randomness import stream
from kmbackend.engine.runs import RunBatch, Solution
from kmbackend.engine.search.refine import refine
from kmbackend.engine.seeding.seeder import TIE, Seeder
from kmbackend.options import Options
from kmbackend.sources import Source

Progress = Callable[[int, int], None]  # runs finished, runs in all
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
    """Run every restart of every k, from `given` centers if there are any.

    The lowest objective wins, and the earliest among equals; but first the labels with the highest `selection_score`.
    Refinement starts from the lowest objective of each k whatever that score, and its result is one more candidate.
    """
    # One cluster has one answer, whatever the start.
    plans = {k: range(options.restarts if k > 1 else 1) for k in ks}
    best = {k: _BestOfK(selection_score) for k in ks}
    seeder = None if given is not None else Seeder(source, options.init, seed)
    stability_ids = _stability_rows(source.n, seed) if options.restarts > 1 else None
    total = sum(map(len, plans.values()))
    finished: dict[object, int] = {}

    def report(part: object, count: int) -> None:
        finished[part] = count
        if progress:  # refining counts as the end of one run of each k
            progress(max(sum(finished.copy().values()) - len(ks) * options.refines, 0), total)

    def run_all(some: list[int]) -> None:
        for runs in batches(source, ((k, restart) for k in some for restart in plans[k])):
            batch = RunBatch(source, _starts(seeder, runs) if seeder else [given])
            converge(batch, options.max_iter, options.tol, partial(report, runs[0]))
            objectives = batch.objectives().tolist()
            for k, group in groupby(range(len(runs)), key=lambda run: runs[run][0]):
                best[k].enter(batch, {run: objectives[run] for run in group})
            if stability_ids is not None:
                for (k, restart), labels in zip(runs, batch.labels_at(stability_ids), strict=True):
                    if restart < STABILITY_RUNS:
                        best[k].stability_labels.append(labels.copy())
            report(runs[0], len(runs))
            del batch  # before the next one takes its memory
            for k, restart in runs:
                if source.shares_passes and restart == plans[k][-1]:
                    best[k].put_away(source)

    def finish(k: int) -> None:
        if not source.shares_passes:
            run_all([k])
        if options.refines:
            best[k].offer(refine(source, best[k].lowest, options, seed))
            report(k, 1)
        best[k].lowest = best[k].chosen  # the other has served its purpose
        best[k].put_away(source)

    report(None, 0)
    if source.shares_passes:
        run_all(ks)
    threaded = options.refines or not source.shares_passes
    source.backend.executor.map(finish, sorted(ks, reverse=True), source.runs_at_once(max(ks)) if threaded else 1)
    return {k: Restarts(each.chosen, each.objectives, each.stability_labels) for k, each in best.items()}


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


def _starts(seeder: Seeder, runs: list[tuple[int, int]]) -> list[Array]:
    by_k = groupby(runs, key=lambda run: run[0])
    return [start for k, group in by_k for start in seeder.starts(k, [restart for _, restart in group])]


def _stability_rows(n: int, seed: int) -> np.ndarray:
    if n <= STABILITY_ROWS:
        return np.arange(n)
    rng = stream(seed, "witness")  # the word is part of the key, so it fixes what a seed gives
    return np.sort(rng.choice(n, STABILITY_ROWS, replace=False))
