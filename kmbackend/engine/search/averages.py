"""The update step of the search and of `partial_fit`: moving averages of the clusters take in a batch of rows.

`blend` defines it. A back end may have a fused form, `Rows.blend`, which gives the same bytes.
"""

from typing import Any

import numpy as np

from kmbackend.backends.protocol import Array, Averages, Backend, Rows, Totals
from kmbackend.engine.search.candidates import Candidates
from kmbackend.numerics.centers import limb_sum
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.costs import row_sums
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.sources import Source
from kmbackend.sources.batch import Batch


def take_in(source: Source, batch: Batch, averages: Averages, candidates: Candidates, exact_sum: ExactSum) -> None:
    """Label a batch of the source's rows, and blend it into the averages."""
    if source.in_memory:
        rows = source.gather()
        ids, labels = candidates.nearest(rows, averages.centers, batch.ids(0, source.n))
        if rows.blend(averages, labels, ids, exact_sum):
            return
        totals = side_totals(rows, ids, labels, averages.centers, averages.axes, exact_sum)
    else:
        totals = source.batch_totals(batch, _labelled_totals, candidates, averages.centers, averages.axes, exact_sum)
    blend(source.backend, averages, totals, source.geometry.metric == "cosine")


def _labelled_totals(
    rows: Rows, ids: np.ndarray, candidates: Candidates, centers: Array, axes: Array | None, exact_sum: ExactSum
) -> Totals:
    return side_totals(rows, *candidates.nearest(rows, centers, ids), centers, axes, exact_sum)


def side_totals(
    rows: Rows, ids: np.ndarray, labels: Array, centers: Array, axes: Array | None, exact_sum: ExactSum
) -> Totals:
    """The totals of each cluster's rows. With axes, those nearer to center + axis than to center - axis come after."""
    xp = rows.xp
    backend = rows.backend
    k = centers.shape[0]
    totals = Totals.zeros(backend, exact_sum, k if axes is None else 2 * k, rows.d)
    if axes is not None:
        centers = backend.asarray(centers)
        axes = backend.asarray(axes)
        ahead = rows.costs(centers + axes, labels, ids) < rows.costs(centers - axes, labels, ids)
        labels = xp.where(ahead, labels + k, labels)
    rows.accumulate(totals, labels, ids=ids)
    return totals


def blend(backend: Backend, averages: Averages, totals: Totals, cosine: bool) -> None:
    """Move the averages towards a batch's `side_totals`. Under cosine, a sum's length stands for its weight."""
    xp = backend.xp
    k, d = averages.centers.shape
    for part in spans(k, d, backend.memory.tile):
        sums = limb_sum(totals.sums[part, ...])
        weights = limb_sum(totals.cluster_weights[part, ...])
        centers = averages.centers[part, ...]
        if averages.axes is not None:
            ahead = slice(k + part.start, k + part.stop)
            sums_ahead = limb_sum(totals.sums[ahead, ...])
            weights_ahead = limb_sum(totals.cluster_weights[ahead, ...])
            contrast = sums_ahead - sums
            along = row_sums(xp, contrast * centers) if cosine else weights_ahead - weights
            contrast -= along[:, None] * centers
            sums = sums + sums_ahead
            weights = weights + weights_ahead
        if cosine:
            weights = xp.sqrt(row_sums(xp, sums * sums))
        if averages.axes is not None:
            _advance(xp, averages.axes, averages.sizes[part] + weights, part, contrast, weights, 1.0)
        _average(xp, averages.centers, averages.sizes, part, sums, weights, averages.boost, cosine)
        if averages.means is not None:
            _average(xp, averages.means, averages.mean_sizes, part, sums, weights, 1.0, cosine)


def _advance(xp: Any, values: Array, sizes: Array, part: slice, sums: Array, weights: Array, boost: float) -> None:
    rates = xp.where(weights > 0, boost / xp.where(weights > 0, sizes, 1.0), 0.0)
    values[part, ...] += (sums - weights[:, None] * values[part, ...]) * rates[:, None]


def _average(
    xp: Any, values: Array, sizes: Array, part: slice, sums: Array, weights: Array, boost: float, cosine: bool
) -> None:
    sizes[part] += weights
    _advance(xp, values, sizes[part], part, sums, weights, boost)
    if cosine:
        lengths = xp.sqrt(row_sums(xp, values[part, ...] * values[part, ...]))
        lengths = xp.where((weights > 0) & (lengths > 0), lengths, 1.0)
        values[part, ...] *= (1.0 / lengths)[:, None]
        sizes[part] *= lengths
