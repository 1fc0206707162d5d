"""Refinement: a local search that starts where Lloyd's loop stopped."""

from dataclasses import replace

import numpy as np

from kmbackend.backends.protocol import Rows
from kmbackend.engine.lloyd import Solution, Stop, Wave, joined
from kmbackend.engine.randomness import importance_sample, stream
from kmbackend.engine.row_moves import move_rows
from kmbackend.engine.seeding import TIE
from kmbackend.engine.swaps import Survey
from kmbackend.options import Options
from kmbackend.sources import Source

PASSES, LEAST_PASSES = 300, 60
HEAT, COOLING = 5.0, 12
PATIENCE = 6
STAGE_ROUNDS, ROUND = 3, 3
SETTLED = 2e-5
CATCH_UP = 1.5
LEAST_SAMPLE = 8192
DEBUG = False


def refine(source: Source, start: Solution, options: Options, seed: int) -> Solution:
    """A solution that is better than `start`, or `start` itself."""
    k = len(start.centres)
    if k == 1 or start.objective == 0 or start.stop not in (Stop.STABLE, Stop.TOL):
        return start
    rng = stream(seed, "refine", k)
    passes = max(PASSES / options.restarts, LEAST_PASSES)
    size = max(LEAST_SAMPLE, k * min(60 + 4 * source.d, 2000))
    if source.n > 4 * size:
        sample = _sample(source, start.centres, size, rng)
        search = Search(sample, start.centres, options.tol, rng, passes * 2)
        search.descend()
        before = search.objective
        search.swap()
        if search.objective > before * (1 - 1e-3 / k):
            return start
        wave = Wave(source, [search.best])
    else:
        search = Search(source, start.centres, options.tol, rng, passes)
        search.objective = start.objective
        search.wave.converge(0, 0)
        search.anneal()
        search.descend()
        search.swap()
        if search.objective == start.objective:
            return start
        wave = search.wave
        wave.tracker.place(wave.centres, 0, search.best)
    wave.n_iter[:] = 0
    wave.converge(options.max_iter, options.tol)
    objective = wave.objectives()[0]
    if objective >= start.objective * (1 - TIE):
        return start
    end = wave.solution(0, objective)
    return replace(end, n_iter=max(start.n_iter, end.n_iter))


class Search:
    def __init__(self, source: Source, centres: np.ndarray, tol: float, rng: np.random.Generator, passes: float):
        self.wave, self.tol, self.rng, self.passes = Wave(source, [centres]), tol, rng, passes
        self.best, self.objective, self.k = centres, np.inf, len(centres)
        self.means = source.geometry.metric != "manhattan"

    def lloyd(self, iterations: int) -> None:
        before = self.wave.n_iter[0]
        self.wave.converge(iterations, self.tol)
        self.passes -= self.wave.n_iter[0] - before + 1

    def anneal(self) -> None:
        if not self.means:
            return
        for heat in np.linspace(HEAT, 1, COOLING, endpoint=False).tolist():
            count, _ = move_rows(self.wave, self.rng, 0.5, heat)
            self.passes -= 1
            self.lloyd(0)
            if count < 0.005 * self.wave.source.n:
                break

    def descend(self) -> bool:
        wave, last, improved = self.wave, np.inf, False
        self.lloyd(ROUND)
        while True:
            for _ in range(STAGE_ROUNDS):
                count, gain = move_rows(wave, self.rng, 0.8) if self.means else (0, 0.0)
                self.passes -= self.means
                self.lloyd(0 if gain > 10 * SETTLED * self.objective else ROUND)
                settled = gain < SETTLED * self.objective / self.k and wave.stop[0] != Stop.MAX_ITER
                if settled:
                    break
            objective = wave.objectives()[0]
            self.passes -= 1
            if DEBUG:
                print(
                    f"  {objective / self.objective - 1:.5f} n={count} gain={gain / objective:.6f} left {self.passes}"
                )
            if objective < self.objective * (1 - TIE):
                self.best, self.objective, improved = (
                    np.array(wave.backend.to_host(wave.centres.values)),
                    objective,
                    True,
                )
            fall, last = last - objective, objective
            if settled or fall < SETTLED * objective or objective - self.objective > CATCH_UP * fall:
                return improved
            if self.passes < -LEAST_PASSES / 2:
                return improved

    def swap(self) -> None:
        wave, failures, count, survey = self.wave, 0, max(1, self.k // 25), None
        while self.passes > 10 and failures < PATIENCE:
            if survey is None:
                wave.tracker.place(wave.centres, 0, self.best)
                self.lloyd(0)
                survey = Survey(wave)
                self.passes -= 2
                if not survey.hopeful:
                    return
            before, passes = self.objective, self.passes
            wave.tracker.place(wave.centres, 0, survey.swapped(count, self.rng))
            if self.descend():
                survey = None
            gain = (1 - self.objective / before) * self.k
            if DEBUG:
                print(f"swap {count}: {gain:.4f}")
            if gain > 0.1:
                self.passes = passes
            if gain > 1e-3:
                failures = 0
            else:
                failures += count == 1
                count = max(1, count // 2)


def _sample(source: Source, centres: np.ndarray, size: int, rng: np.random.Generator) -> Source:
    labels, costs, weights = joined(source.map(_served, centres))
    mass = np.bincount(labels + 1, weights)
    costs *= weights
    importance = costs / costs.sum() + weights / np.where(mass > 0, mass * len(centres), 1.0)[labels + 1]
    return source.subset(*importance_sample(weights, importance, size, rng))


def _served(rows: Rows, centres: np.ndarray) -> tuple[np.ndarray, ...]:
    labels = rows.nearest(centres)
    return tuple(map(rows.backend.to_host, (labels, rows.costs(centres, labels), rows.weights)))
