"""The plain update step of the search: moving averages of the clusters take in a batch's totals."""

from typing import Any

from kmbackend.backends.protocol import Array, Averages, Backend, Totals
from kmbackend.numerics.centers import limb_sum
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.costs import row_sums


def forget(xp: Any, averages: Averages) -> None:
    """Make room in the sizes and spans for the next batch."""
    decays = averages.floor / xp.where(averages.sizes > averages.floor, averages.sizes, averages.floor)
    decays = xp.where(decays > averages.decay, decays, averages.decay)
    averages.sizes *= decays
    averages.spans *= decays
    averages.spans += averages.span


def blend(backend: Backend, averages: Averages, totals: Totals, cosine: bool) -> None:
    """Forget, and move the averages towards a batch's totals. With axes, those are by `Rows.sides`.

    Under cosine, a sum's length stands for its weight.
    """
    xp = backend.xp
    forget(xp, averages)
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
