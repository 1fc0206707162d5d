"""Refinement: a local search that starts where Lloyd's loop stopped. Whole centres move first, then single rows.

Its budget is a count of passes over the rows, so its result depends on the seed and never on the machine.
"""

from dataclasses import replace

import numpy as np

from kmbackend.backends.protocol import Rows
from kmbackend.engine.breathing import SMALL_GAIN, Breathing
from kmbackend.engine.lloyd import Solution, Stop, Wave, joined
from kmbackend.engine.randomness import importance_sample, stream
from kmbackend.engine.row_moves import anneal, settle
from kmbackend.engine.seeding import TIE
from kmbackend.options import Options
from kmbackend.sources import Source
from kmbackend.sources.arrays import stored_values

# The budget of a single run. Restarts have already searched, so both are divided by their number.
PASSES, ROW_STEPS = 150, 20
LEAST_ROW_STEPS = 5
CENTRE_VALUES = 1 << 25  # centres with more values than this do not breathe, which would take gigabytes
# A large input breathes on a sample.
LEAST_SAMPLE, SAMPLE_VALUES = 8192, 1 << 23
LEAST_PER_CLUSTER, PER_COLUMN = 30, 4
SFAC = 3


def refine(source: Source, start: Solution, options: Options, seed: int) -> Solution:
    """A solution with a lower objective than `start`, or `start` itself. A run that was cut short is left as it is."""
    k = len(start.centres)
    if k == 1 or start.objective == 0 or start.stop not in (Stop.STABLE, Stop.TOL):
        return start
    rng = stream(seed, "refine", k)
    sample = _sample(source, start.centres, rng)
    wave, best = Wave(sample or source.nearby(), [start.centres]), start
    breathes = start.centres.size <= CENTRE_VALUES
    gain = Breathing(wave, options.tol, rng).run(PASSES / options.restarts) if breathes else 0.0
    if sample is not None:
        if gain * k < SMALL_GAIN:
            return start
        wave = Wave(source, [wave.centres.values])
    if gain > 0:
        best = _lower(start, wave, options)
    if source.geometry.metric == "manhattan":  # no formula gives the gain of a row's move
        return best
    steps = max(ROW_STEPS // options.restarts, LEAST_ROW_STEPS)
    wave.converge(0, 0)
    if anneal(wave, rng):
        settle(wave, rng, steps, best.objective)
        if (annealed := _lower(best, wave, options)) is not best:
            return annealed
        wave.tracker.place(wave.centres, 0, best.centres)
        wave.converge(0, 0)
    return _lower(best, wave, options) if settle(wave, rng, steps, best.objective) else best


def _lower(best: Solution, wave: Wave, options: Options) -> Solution:
    """Finish the wave's run as any other, and take it if it beats the best. `n_iter` is that of the longer run."""
    wave.converge(options.max_iter, options.tol)
    objective = wave.objectives()[0]
    if objective >= best.objective * (1 - TIE) or wave.stop[0] == Stop.FEW_DISTINCT_ROWS:
        return best
    found = wave.solution(0, objective)
    return replace(found, n_iter=max(best.n_iter, found.n_iter))


def _sample(source: Source, centres: np.ndarray, rng: np.random.Generator) -> Source | None:
    """Weighted rows that stand for the source, if it is large.

    Half of the draws go by cost and half equally to the clusters, so neither a far row nor a small cluster is missed.
    """
    k = len(centres)
    if source.n <= SFAC * LEAST_SAMPLE:
        return None
    probe = np.linspace(0, source.n - 1, 64, dtype=np.int64)
    width = 1 + stored_values(source.stored(probe)) // len(probe)
    size = min(max(LEAST_SAMPLE, k * (2 * LEAST_PER_CLUSTER + PER_COLUMN * source.d)), SAMPLE_VALUES // width)
    if not LEAST_PER_CLUSTER * k <= size < source.n / SFAC:
        return None
    labels, costs, weights = joined(source.map(_served, centres))
    mass = np.bincount(labels + 1, weights)
    importance = costs / costs.sum() + weights / np.where(mass > 0, k * mass, 1.0)[labels + 1]
    return source.subset(*importance_sample(weights, importance, size, rng))


def _served(rows: Rows, centres: np.ndarray) -> tuple[np.ndarray, ...]:
    labels = rows.nearest(centres)
    return tuple(map(rows.backend.to_host, (labels, rows.costs(centres, labels) * rows.weights, rows.weights)))
