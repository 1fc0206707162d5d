"""The search as a whole: batches that move whole centers, exact labels, and then moves of single rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from kmbackend.backends.protocol import Array
from kmbackend.engine.lloyd import converge
from kmbackend.engine.randomness import stream
from kmbackend.engine.runs import RunBatch, Solution, Stop
from kmbackend.engine.search import budget
from kmbackend.engine.search.batches import search_by_batches
from kmbackend.engine.search.candidates import Candidates, NearbyCandidates, cell_count
from kmbackend.engine.search.far_rows import serve_far_rows
from kmbackend.engine.search.row_moves import anneal, settle
from kmbackend.engine.seeding.seeder import TIE
from kmbackend.options import Options
from kmbackend.sources import Source
from kmbackend.sources.memory import totals_bytes

Start = Callable[[], Array]  # makes new centers when they are needed, so that no caller keeps them in memory

CELL_ROWS = 256  # that the search for each cell's point sees
SETTLED = 2e-5  # rows move until a step offers this share of an average cluster's cost
STRAYS = 0.01  # if a larger share of the centers ends without a row, the batches were misled; more if rows are few
FAR_ROUNDS = 8
FAR_GAIN = 0.01  # far rows get another round after one that gained this share of the objective
MOST_ROUNDS = 8
ROUND_SHARE = 0.5  # of the usual passes, for a round that begins and ends with Lloyd's loop
ROUND_GAIN = 1e-3  # another round follows one that gained this share of the objective
ROUND_PAIRS = 1 << 23  # rows times centers, over all the further rounds
AVERAGES = 3  # arrays the size of the centers, with the result


def search_within_budget(source: Source, k: int, start: Start, options: Options, seed: int) -> Solution:
    """Search for as long as the budget allows, and label every row. Sparse rows then move, unless it is tight."""
    rng = stream(seed, "search", k)
    row_steps = budget.row_steps(source, k, options)
    passes = budget.passes(source, k, options) - row_steps
    tight = budget.is_tight(source, k, options)
    moves_rows = source.sparse and not tight
    closing = budget.closing_iterations(source, k, options)

    def search(start: Start, known: Solution | None) -> tuple[RunBatch, float, int]:
        batch, candidates = _searched(source, start, passes, rng, known, converged=False)
        batch.brief = not (moves_rows or row_steps) and closing <= 1
        converge(batch, closing, options.tol)
        strays = batch.refills
        return batch, _far_rows_served(batch, candidates, 0 if tight else max(closing, 1), options.tol), strays

    batch, objective, strays = search(start, None)
    found = batch.solution(0, objective)
    # An outlier comes by once in a pass, and drags a center off to where no row is. Once outliers have centers of
    # their own, a second search leaves those in place.
    affordable = (passes >= 1 or not tight) and 2 * passes <= options.max_iter
    if strays > k * max(STRAYS, 2 * k / source.n) and objective > 0 and affordable:
        batch.release()
        batch, objective, _ = search(partial(found.start, source), found)
        found = _lower(found, batch, objective)
        passes *= 2
    if row_steps and found.stop != Stop.FEW_DISTINCT_ROWS and settle(batch, rng, SETTLED * objective / k, row_steps):
        converge(batch, max(closing, 1), options.tol)
        found = _lower(found, batch, batch.objectives()[0])
    stop = Stop.PASSES if found.stop == Stop.MAX_ITER else found.stop
    found = replace(found, n_iter=max(found.n_iter, math.ceil(passes + row_steps)), stop=stop)
    if not moves_rows:
        return found
    moved = _rows_moved(found, batch, options, rng)
    if moved is not found:
        return moved
    converge(batch, options.max_iter, options.tol)
    return batch.solution(0, batch.objectives()[0])


def refine(source: Source, start: Solution, options: Options, seed: int) -> Solution:
    """A converged solution with a lower objective than `start`, or `start` itself. One that was cut short is left."""
    k = start.k
    if k == 1 or start.objective == 0 or start.stop not in (Stop.STABLE, Stop.TOL):
        return start
    rng = stream(seed, "search", k)
    source = source.nearby()
    passes = budget.passes(source, k, options) * (ROUND_SHARE if options.passes == "auto" else 1)
    best = start
    for _ in range(min(1 + ROUND_PAIRS // (source.n * k), MOST_ROUNDS)):
        before = best.objective
        batch, candidates = _searched(source, partial(best.start, source), passes, rng, best, converged=True)
        converge(batch, options.max_iter, options.tol)
        best = _lower(best, batch, _far_rows_served(batch, candidates, options.max_iter, options.tol))
        best = _rows_moved(best, batch, options, rng)
        del batch  # before the next one takes its memory
        if best.objective >= before * (1 - ROUND_GAIN):
            break
    return best


def search_bytes(source: Source, k: int) -> int:
    """The most that the search's averages and sums take."""
    averages = 8 * AVERAGES * k * source.d
    sums = 0 if source.in_memory else 2 * totals_bytes(2 * k, source.d, source.exact_sum.limbs)
    return max(averages + sums, source.center_bytes(k))


def _searched(
    source: Source, start: Start, passes: float, rng: np.random.Generator, known: Solution | None, converged: bool
) -> tuple[RunBatch, Candidates]:
    """A run, not yet assigned, at the centers that the batches lead to."""
    centers = start()
    candidates = _candidates(source, centers, rng)
    centers = search_by_batches(source, centers, passes, candidates, rng, known, converged)
    return RunBatch(source, [centers]), candidates


def _candidates(source: Source, start: Array, rng: np.random.Generator) -> Candidates:
    count = cell_count(start.shape[0])
    if not count or source.sparse:  # a sparse row meets all centers in the time that it takes to fetch a few
        return Candidates()
    points = source.backend.read_rows(source.backend.asarray(start), rng.choice(start.shape[0], count, replace=False))
    cells = search_by_batches(source, points, min(CELL_ROWS * count / source.n, 1), Candidates(), rng)
    return NearbyCandidates(source.backend.to_host(cells))


def _far_rows_served(batch: RunBatch, candidates: Candidates, max_iter: int, tol: float) -> float:
    """Let far rows win centers, with Lloyd's loop after each round. Return the objective."""
    objective = float(batch.objectives()[0])
    for _ in range(FAR_ROUNDS):
        if not objective > 0 or not serve_far_rows(batch, objective, candidates):
            break
        before = objective
        converge(batch, max_iter, tol)
        objective = float(batch.objectives()[0])
        if objective > before * (1 - FAR_GAIN):
            break
    return objective


def _rows_moved(best: Solution, batch: RunBatch, options: Options, rng: np.random.Generator) -> Solution:
    """Anneal the batch's run; if that does not beat the best, make just those moves from the best that gain."""
    if batch.source.geometry.metric == "manhattan":  # no formula gives the gain of a row's move
        return best
    enough = SETTLED * options.restarts * best.objective / best.k
    converge(batch, 0, 0)
    if anneal(batch, rng):
        settle(batch, rng, enough)
        annealed = _converged(best, batch, options)
        if annealed is not best:
            return annealed
    batch.state.place(batch.centers, 0, batch.source.narrow(best.centers))
    converge(batch, 0, 0)
    return _converged(best, batch, options) if settle(batch, rng, enough) else best


def _converged(best: Solution, batch: RunBatch, options: Options) -> Solution:
    converge(batch, options.max_iter, options.tol)
    return _lower(best, batch, batch.objectives()[0])


def _lower(best: Solution, batch: RunBatch, objective: float) -> Solution:
    """The batch's run if it beats the best. `n_iter` is that of the longer run."""
    if objective >= best.objective * (1 - TIE) or batch.stop[0] == Stop.FEW_DISTINCT_ROWS:
        return best
    found = batch.solution(0, objective)
    return replace(found, n_iter=max(best.n_iter, found.n_iter))
