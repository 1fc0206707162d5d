"""The search by batches: centers follow moving averages of their rows, and those that are badly placed are moved.

The scheme is that of FAISS's e-means (Bessa and others, 2026). Here the price of a move comes from the centers alone.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from kmbackend.backends.protocol import Array, Averages
from kmbackend.engine.search.averages import take_in
from kmbackend.engine.search.budget import effort
from kmbackend.engine.search.candidates import Candidates
from kmbackend.engine.search.center_moves import KEPT_AXIS, move_centers
from kmbackend.engine.search.schedule import Schedule
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.sources import Source
from kmbackend.sources.batch import Batch

SPARSE_STEPS = 0.5  # a step renews dense centers, which is as much work as many sparse rows
FLOOR = 4  # rows that a cluster never forgets, so that one too small to be in every batch keeps its worth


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


def first_axes(xp: Any, centers: Array) -> Array:
    """Some direction for each cluster, in which its rows are likely to differ."""
    axes = xp.roll(centers, 1, axis=0)
    axes -= centers
    axes *= KEPT_AXIS
    return axes


class Steps:
    """Feeds a source's batches to moving averages, one after another."""

    def __init__(self, source: Source, averages: Averages, candidates: Candidates, batch: Batch):
        self.source = source
        self.averages = averages
        self.candidates = candidates
        self.batch = batch.on(source.gather()) if source.in_memory else batch
        summary = replace(source.summary.without_faint_columns(), count=source.n // batch.stride + 1)
        self._exact_sum = ExactSum.covering(summary, source.sample_weight, wide=False)
        averages.floor = FLOOR * (1.0 if source.sample_weight is None else float(source.sample_weight.mean()))

    def advance(self, decay: float, boost: float = 1.0, span: float = 1.0) -> None:
        """Keep the share `decay` of what the averages remember, and take in the next batch, which counts as `span`."""
        averages = self.averages
        averages.decay = decay
        averages.span = span
        averages.boost = boost
        take_in(self.source, self.batch, averages, self.candidates, self._exact_sum)
        self.batch = self.batch.following()

    def move_centers(self) -> None:
        move_centers(self.source.backend, self.source.geometry.metric, self.averages, self.candidates)
