"""The runs of a job: every restart of every k, in waves that fit in memory, keeping the best of each k."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from kmbackend.backends.protocol import Array
from kmbackend.engine.lloyd import Solution, Wave
from kmbackend.engine.randomness import stream
from kmbackend.engine.seeding import TIE, Seeder
from kmbackend.options import Options
from kmbackend.sources import Source

Progress = Callable[[int, int], None]  # runs finished, runs in all
WITNESS_ROWS = 5000


@dataclass(frozen=True)
class Restarts:
    """What the restarts of one k came to."""

    best: Solution
    objectives: list[float]
    witnesses: list[np.ndarray]  # each restart's labels on one sample of rows; none if there was one restart


def search(
    source: Source,
    ks: list[int],
    options: Options,
    seed: int,
    given: np.ndarray | None = None,
    merit: Callable[[np.ndarray], float] | None = None,
    progress: Progress | None = None,
) -> dict[int, Restarts]:
    """Run every restart of every k, from `given` centres if there are any.

    The lowest objective wins, and the earliest among equals; but first the highest `merit` of the labels, if given.
    """
    # One cluster has one answer, whatever the start.
    plan = [(k, restart) for k in ks for restart in range(options.restarts if k > 1 else 1)]
    best: dict[int, Solution] = {}
    ranks = dict.fromkeys(ks, (np.inf, np.inf))  # the negated merit, then the objective
    objectives: dict[int, list[float]] = {k: [] for k in ks}
    witnessed: dict[int, list[np.ndarray]] = {k: [] for k in ks}
    seeder = None if given is not None else Seeder(source, options.init, seed)
    witnesses = _witness_rows(source.n, seed) if options.restarts > 1 else None
    done = 0

    def report(finished: int) -> None:
        if progress:
            progress(done + finished, len(plan))

    for runs in _waves(source, plan):
        report(0)
        wave = Wave(source, _starts(seeder, runs) if seeder else [given])
        wave.converge(options.max_iter, options.tol, report)
        winners = {}
        for run, ((k, _), objective) in enumerate(zip(runs, wave.objectives().tolist(), strict=True)):
            objectives[k].append(objective)
            if witnesses is not None:
                witnessed[k].append(wave.labels(run)[witnesses])
            lack = -merit(wave.labels(run)) if merit else 0.0
            if (lack, objective * (1 + TIE)) < ranks[k]:
                ranks[k], winners[k] = (lack, objective), run
        for k, run in winners.items():
            best[k] = wave.solution(run, ranks[k][1])
        done += len(runs)
        del wave  # before the next one takes its memory
    report(0)
    return {k: Restarts(best[k], objectives[k], witnessed[k]) for k in ks}


def _waves(source: Source, plan: list[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
    wave: list[tuple[int, int]] = []
    filled = 0.0
    for k, restart in plan:
        share = source.wave_share(k)
        if wave and filled + share > 1:
            yield wave
            wave, filled = [], 0.0
        wave.append((k, restart))
        filled += share
    yield wave


def _starts(seeder: Seeder, runs: list[tuple[int, int]]) -> list[Array]:
    by_k = groupby(runs, key=lambda run: run[0])
    return [start for k, group in by_k for start in seeder.starts(k, [restart for _, restart in group])]


def _witness_rows(n: int, seed: int) -> np.ndarray:
    if n <= WITNESS_ROWS:
        return np.arange(n)
    return np.sort(stream(seed, "witness").choice(n, WITNESS_ROWS, replace=False))
