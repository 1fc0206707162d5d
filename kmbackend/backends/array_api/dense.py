"""The reference operations on dense rows."""

from collections.abc import Iterator
from functools import reduce
from operator import add

from kmbackend.backends.array_api.rows import ArrayRows
from kmbackend.backends.protocol import Array, Matrix
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.costs import dense_costs, inverse_lengths, row_sums
from kmbackend.numerics.exact_sums import ExactSum, split
from kmbackend.numerics.lazy import cached_property
from kmbackend.numerics.medians import SORT_COPIES, column_medians
from kmbackend.numerics.summary import Summary


class DenseRows(ArrayRows):
    @cached_property
    def scale(self) -> Array | None:
        if not self.geometry.unit:
            return None
        tiles = (self._widened(ids) for _, ids in self.tiles(None, self.d))
        return inverse_lengths(self.xp, self.xp.concat([row_sums(self.xp, tile * tile) for tile in tiles]))

    def _widened(self, ids: Array) -> Array:
        return self.xp.astype(self.subset(ids), self.xp.float64, copy=False)

    def subset(self, ids: Array) -> Matrix:
        return self.xp.take(self.matrix, self.backend.asarray(ids), axis=0)

    def take(self, ids: Array) -> Array:
        rows = self._widened(ids)
        if self.scale is not None:
            rows *= self.xp.take(self.scale, self.backend.asarray(ids))[:, None]
        return rows

    def summary(self) -> Summary:
        return reduce(add, (self._tile_summary(self.take(ids)) for _, ids in self.tiles(None, self.d)))

    def _tile_summary(self, rows: Array) -> Summary:
        xp = self.xp
        host = self.backend.to_host
        mean = xp.mean(rows, axis=0)
        sizes = xp.abs(rows)
        peaks = xp.max(sizes, axis=1)
        return Summary(
            rows.shape[0],
            host(mean),
            float(xp.sum((rows - mean) ** 2)),
            host(xp.max(sizes, axis=0)),
            float(xp.min(xp.where(peaks > 0, peaks, xp.inf))),
            int(xp.count_nonzero(peaks == 0)),
        )

    def _to_centers(self, centers: Array, ids: Array | None) -> Array:
        centers = self.backend.asarray(centers)
        tiles = (self.take(tile_ids)[:, None, :] for _, tile_ids in self.tiles(ids, centers.shape[0] * self.d))
        return self.xp.concat([dense_costs(self.xp, self.geometry.metric, tile, centers) for tile in tiles])

    @cached_property
    def _squares(self) -> Array:
        return self.xp.concat([self.xp.sum(self.take(ids) ** 2, axis=1) for _, ids in self.tiles(None, self.d)])

    def screen(self, centers: Array, ids: Array) -> tuple[Array, Array | None]:
        if self.geometry.metric == "manhattan":
            return super().screen(centers, ids)
        xp = self.xp
        squares = xp.sum(centers * centers, axis=1)
        scores = self.take(ids) @ (-2.0 * centers).T
        if self.geometry.metric == "euclidean":
            scores += squares
        # Covers the rounding of the product and of the exact cost, and underflow in either.
        return scores, (xp.take(self._squares, ids) + xp.max(squares)) * ((self.d + 8) * 2.0**-50) + 2.0**-1000

    def tile_costs(self, centers: Array, labels: Array, ids: Array) -> Array:
        return dense_costs(self.xp, self.geometry.metric, self.take(ids), self.xp.take(centers, labels, axis=0))

    def tile_sums(self, signs: Array, ids: Array, exact_sum: ExactSum) -> Iterator[Array]:
        terms = self.take(ids)
        if self.sample_weight is not None:
            terms *= self.xp.take(self.sample_weight, ids)[:, None]
        return (signs @ limb for limb in split(terms, exact_sum.values))

    def medians(self, ids: Array) -> Array:
        xp = self.xp
        ids = self.backend.asarray(ids)
        weights = None if self.sample_weight is None else xp.take(self.sample_weight, ids)
        scale = 1.0 if self.scale is None else xp.take(self.scale, ids)[:, None]
        rows = self.subset(ids)
        parts = spans(self.d, SORT_COPIES * ids.shape[0], self.backend.memory.tile)
        strips = (xp.astype(rows[:, part], xp.float64) for part in parts)
        return xp.concat([column_medians(xp, strip * scale, weights) for strip in strips])
