"""The search by batches: centers follow moving averages of their rows, and those that are badly placed are moved.

The scheme is that of FAISS's e-means (Bessa and others, 2026). Here the price of a move comes from the centers alone.
"""

import numpy as np

from kmbackend.backends.protocol import Array, Averages
from kmbackend.engine.search.averages import Steps, first_axes
from kmbackend.engine.search.budget import effort
from kmbackend.engine.search.candidates import Candidates
from kmbackend.engine.search.schedule import Schedule
from kmbackend.sources import Source
from kmbackend.sources.batch import Batch

SPARSE_STEPS = 0.5  # a step renews dense centers, which is as much work as many sparse rows


def search_by_batches(
    source: Source, start: Array, passes: float, candidates: Candidates, rng: np.random.Generator
) -> Array:
    """The centers after so many passes over the rows. `start` is used up."""
    backend = source.backend
    xp = backend.xp
    centers = backend.asarray(start, xp.float64)
    k = centers.shape[0]
    schedule = Schedule.of(passes, source.n, k, effort(source) * (SPARSE_STEPS if source.sparse else 1))
    averages = Averages(centers, backend.zeros(k), backend.zeros(k), first_axes(xp, centers))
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
            steps.move_centers()
    if averages.means is None:
        return centers
    return xp.where(averages.mean_sizes[:, None] > 0, averages.means, centers)
