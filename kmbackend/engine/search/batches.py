"""The search by batches: centers follow moving averages of their rows, and those that are badly placed are moved.

The scheme is that of FAISS's e-means (Bessa and others, 2026). Here the price of a move comes from the centers alone.
"""

import math

import numpy as np

from kmbackend.backends.protocol import Array, Averages
from kmbackend.engine.runs import Solution
from kmbackend.engine.search.averages import Steps, first_axes
from kmbackend.engine.search.budget import effort, rests_on_few_rows
from kmbackend.engine.search.candidates import Candidates
from kmbackend.engine.search.center_moves import KEPT_AXIS
from kmbackend.engine.search.schedule import Schedule
from kmbackend.sources import Source
from kmbackend.sources.batch import Batch

SPARSE_STEPS = 0.5  # a step renews dense centers, which is as much work as many sparse rows
CONVERGED_STEPS = 0.25  # most centers then have little way to go


def search_by_batches(
    source: Source,
    start: Array,
    passes: float,
    candidates: Candidates,
    rng: np.random.Generator,
    known: Solution | None = None,
    converged: bool = False,
) -> Array:
    """The centers after so many passes over the rows. `start` is used up.

    `known` is its solution, if it has one. After one that has `converged`, which the caller can go back to, the
    batches are fewer and steadier, and some moves are trials.
    """
    backend = source.backend
    xp = backend.xp
    centers = backend.asarray(start, xp.float64)
    k = centers.shape[0]
    share = CONVERGED_STEPS if converged else SPARSE_STEPS if source.sparse else 1
    rows = round(source.effective_rows) if converged and rests_on_few_rows(source, k) else source.n
    schedule = Schedule.of(passes, rows, k, effort(source) * share)
    averages = Averages(centers, backend.zeros(k), backend.zeros(k), first_axes(xp, centers))
    if known is not None:
        _recall(source, averages, known, schedule.stride)
    steps = Steps(source, averages, candidates, Batch.first(schedule.stride, rng))
    for step in range(schedule.steps):
        if schedule.renews(step):
            candidates.renew(backend, source.geometry.metric, centers)
        if step == schedule.moving_steps:
            averages.axes = None
        if step == schedule.closing_step:
            averages.means = xp.asarray(centers, copy=True)
            averages.mean_sizes = backend.zeros(k)
        steps.advance(schedule.decay(step), schedule.boost(step))
        if schedule.moves(step):
            steps.move_centers(trial=converged and schedule.tries(step))
    if averages.means is None:
        return centers
    return xp.where(averages.mean_sizes[:, None] > 0, averages.means, centers)


def _recall(source: Source, averages: Averages, known: Solution, stride: int) -> None:
    """Begin as if a pass had been made, so that a small cluster is not given up before its rows come by."""
    backend = source.backend
    averages.sizes += backend.asarray(known.weights)
    averages.spans += stride
    # An axis with a size behind it promises a gain. That of a far center would be as long as it is far.
    cost = known.objective / float(known.weights.sum()) / source.d
    spread = cost if source.geometry.metric == "manhattan" else math.sqrt(cost)
    most = math.ldexp(KEPT_AXIS, math.frexp(spread)[1])  # a power of two, as the objective's last digits vary
    averages.axes = backend.xp.clip(averages.axes, -most, most)
