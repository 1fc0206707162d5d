"""The update step of the search and of `partial_fit`: moving averages of the clusters take in a batch of rows.

`backends.blending` defines it. A back end may have a form of its own, which gives the same bytes: `Rows.blend` from
the labels on, or `Backend.blend` from the totals on.
"""

import numpy as np

from kmbackend.backends.blending import blend
from kmbackend.backends.protocol import Array, Averages, Rows, Totals
from kmbackend.engine.search.candidates import Candidates
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.sources import Source
from kmbackend.sources.batch import Batch


def take_in(source: Source, batch: Batch, averages: Averages, candidates: Candidates, exact_sum: ExactSum) -> None:
    """Label a batch of the source's rows, and blend it into the averages."""
    if source.in_memory:
        rows = source.gather()
        ids, labels = candidates.nearest(rows, averages.centers, batch.ids_in(rows))
        if rows.blend(averages, labels, ids, exact_sum):
            return
        totals = side_totals(rows, ids, labels, averages.centers, averages.axes, exact_sum)
    else:
        totals = source.batch_totals(batch, _labelled_totals, candidates, averages.centers, averages.axes, exact_sum)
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
