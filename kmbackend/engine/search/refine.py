"""Refinement: a local search that starts where Lloyd's loop stopped. Whole centers move first, then single rows.

Its budget is a count of passes over the rows, so its result depends on the seed and never on the machine.
"""

from dataclasses import replace

import numpy as np

from kmbackend.engine.lloyd import converge
from kmbackend.engine.randomness import stream
from kmbackend.engine.runs import RunBatch, Solution, Stop
from kmbackend.engine.search.breathing import SMALL_GAIN, added_centers, breathe
from kmbackend.engine.search.coreset import coreset, coreset_size
from kmbackend.engine.search.row_moves import anneal, settle
from kmbackend.engine.seeding.seeder import TIE
from kmbackend.options import Options
from kmbackend.sources import Source
from kmbackend.sources.memory import totals_bytes

PASSES = 110  # for breathing after a single run; restarts have already searched, so it is divided by their number
SETTLED = 2e-5  # rows move until a step offers this share of an average cluster's cost, times the restarts
MOST_ROUNDS = 8
ROUND_GAIN = 1e-3  # another round follows if rows' moves gained this share of the objective
ROUND_PASSES = 50
ROUND_PAIRS = 1 << 23  # rows times centers, over all the further rounds


def refine(source: Source, start: Solution, options: Options, seed: int) -> Solution:
    """A solution with a lower objective than `start`, or `start` itself. A run that was cut short is left as it is."""
    k = start.k
    if k == 1 or start.objective == 0 or start.stop not in (Stop.STABLE, Stop.TOL):
        return start
    rng = stream(seed, "refine", k)
    passes = PASSES / options.restarts
    sample = coreset(source, start, rng)
    if sample is not None:
        batch = RunBatch(sample, [source.narrow(start.centers)])
        if breathe(batch, passes, options.tol, rng) * k < SMALL_GAIN:
            return start
        batch = RunBatch(source, [batch.centers.values])
        return _rows_moved(_lower(start, batch, options), batch, options, rng)
    batch = RunBatch(source.nearby(), [source.narrow(start.centers)])
    best = start
    for _ in range(min(1 + ROUND_PAIRS // (source.n * k), MOST_ROUNDS)):
        if breathe(batch, passes, options.tol, rng) > 0:
            best = _lower(best, batch, options)
        before = best.objective
        best = _rows_moved(best, batch, options, rng)
        passes = ROUND_PASSES
        if best.objective >= before * (1 - ROUND_GAIN):
            break
    return best


def refining_bytes(source: Source, k: int) -> int:
    """The most that the centers and sums of `refine` take."""
    held = k + added_centers(k, source.d)
    limbs = source.exact_sum.limbs
    in_memory = totals_bytes(held, source.d, limbs + 1)
    breath = in_memory if source.in_memory or coreset_size(source, k) else source.center_bytes(held)
    return max(breath, source.center_bytes(k))


def _rows_moved(best: Solution, batch: RunBatch, options: Options, rng: np.random.Generator) -> Solution:
    """Anneal; if that gains nothing, make just the moves that do."""
    if batch.source.geometry.metric == "manhattan":  # no formula gives the gain of a row's move
        return best
    enough = SETTLED * options.restarts * best.objective / best.k
    converge(batch, 0, 0)
    if anneal(batch, rng):
        settle(batch, rng, enough)
        annealed = _lower(best, batch, options)
        if annealed is not best:
            return annealed
        batch.state.place(batch.centers, 0, batch.source.narrow(best.centers))
        converge(batch, 0, 0)
    return _lower(best, batch, options) if settle(batch, rng, enough) else best


def _lower(best: Solution, batch: RunBatch, options: Options) -> Solution:
    """Finish the batch's run as any other, and take it if it beats the best. `n_iter` is that of the longer run."""
    converge(batch, options.max_iter, options.tol)
    objective = batch.objectives()[0]
    if objective >= best.objective * (1 - TIE) or batch.stop[0] == Stop.FEW_DISTINCT_ROWS:
        return best
    found = batch.solution(0, objective)
    return replace(found, n_iter=max(best.n_iter, found.n_iter))
