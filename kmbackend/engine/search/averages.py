"""The update step of the search and of `partial_fit`: moving averages of the clusters take in a batch of rows.

`backends.blending` defines it. A back end may have a form of its own, which gives the same bytes: `Rows.blend` from
the labels on, or `Backend.blend` from the totals on.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from kmbackend.backends.blending import blend
from kmbackend.backends.protocol import Array, Averages, Rows, Totals
from kmbackend.engine.search.candidates import Candidates
from kmbackend.engine.search.center_moves import KEPT_AXIS, move_centers
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.sources import Source
from kmbackend.sources.batch import Batch

FLOOR = 4  # rows that a cluster never forgets, so that one too small to be in every batch keeps its worth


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
        self._labeller = candidates.labeller(source.gather(), averages.centers) if source.in_memory else None
        summary = replace(source.summary.without_faint_columns(), count=source.n // batch.stride + 1)
        self._exact_sum = ExactSum.covering(summary, source.sample_weight, wide=False)
        averages.floor = FLOOR * (1.0 if source.sample_weight is None else float(source.sample_weight.mean()))

    def advance(self, decay: float, boost: float = 1.0, span: float = 1.0) -> None:
        """Keep the share `decay` of what the averages remember, and take in the next batch, which counts as `span`."""
        averages = self.averages
        averages.decay = decay
        averages.span = span
        averages.boost = boost
        self._take_in()
        self.batch = self.batch.following()

    def move_centers(self, trial: bool = False) -> None:
        move_centers(self.source.backend, self.source.geometry.metric, self.averages, self.candidates, trial)

    def _take_in(self) -> None:
        source = self.source
        averages = self.averages
        how = averages.centers, averages.axes, self._exact_sum
        if self._labeller:
            rows = source.gather()
            ids, labels = self._labeller(self.batch.ids_in(rows))
            if rows.blend(averages, labels, ids, self._exact_sum):
                return
            totals = side_totals(rows, ids, labels, *how)
        else:
            totals = source.batch_totals(self.batch, _labelled_totals, self.candidates, *how)
        cosine = source.geometry.metric == "cosine"
        if not source.backend.blend(averages, totals, cosine):
            blend(source.backend, averages, totals, cosine)


def _labelled_totals(
    rows: Rows, ids: np.ndarray, candidates: Candidates, centers: Array, axes: Array | None, exact_sum: ExactSum
) -> Totals:
    return side_totals(rows, *candidates.nearest(rows, centers, ids), centers, axes, exact_sum)


def side_totals(
    rows: Rows, ids: np.ndarray, labels: Array, centers: Array, axes: Array | None, exact_sum: ExactSum
) -> Totals:
    """The totals of each cluster's rows. With axes, those nearer to center + axis than to center - axis come after."""
    k = centers.shape[0]
    totals = Totals.zeros(rows.backend, exact_sum, k if axes is None else 2 * k, rows.d)
    if axes is not None:
        labels = rows.sides(centers, axes, labels, ids)
    rows.accumulate(totals, labels, ids=ids)
    return totals
