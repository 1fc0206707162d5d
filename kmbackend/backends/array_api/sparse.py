"""The reference operations on CSR rows, for `scipy.sparse` and `cupyx.scipy.sparse` alike."""

from collections.abc import Iterator

from kmbackend.backends.array_api.rows import ArrayRows
from kmbackend.backends.protocol import Array, Matrix
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.costs import at_least_zero, dense_costs, inverse_lengths
from kmbackend.numerics.exact_sums import ExactSum, split
from kmbackend.numerics.lazy import cached_property
from kmbackend.numerics.medians import SORT_COPIES, column_medians
from kmbackend.numerics.summary import Summary

# A sparse cost is the center's cost from the origin, corrected at the row's non-zeros. If under this share of that
# cost is left, too many digits have cancelled, and the pair is compared column by column instead.
CANCELLED = 2.0**-20


class SparseRows(ArrayRows):
    @property
    def width(self) -> int:
        return self.matrix.nnz // max(self.n, 1) + 1

    @staticmethod
    def _like(matrix: Matrix, data: Array) -> Matrix:
        return type(matrix)((data, matrix.indices, matrix.indptr), shape=matrix.shape)

    def _row_sums(self, matrix: Matrix, terms: Array) -> Array:
        return self._like(matrix, terms) @ self.xp.ones(self.d)

    def _dots(self, matrix: Matrix, others: Array) -> Array:
        """`matrix @ others.T`, with each product rounded before it is added.

        On Arm, SciPy fuses multiply-adds, which is harmless only if a factor is 1. So it is left just the adding.
        """
        xp = self.xp
        count = len(matrix.data)
        places = xp.arange(count, dtype=matrix.indices.dtype)
        adder = type(matrix)((xp.ones(count), places, matrix.indptr), shape=(matrix.shape[0], count))
        columns = xp.astype(matrix.indices, xp.int64)
        return xp.stack([adder @ (other[columns] * matrix.data) for other in others], axis=1)

    def _spread(self, matrix: Matrix, per_row: Array) -> Array:
        """A value of each row, repeated for each of its non-zeros."""
        return per_row[matrix.tocoo(copy=False).row]

    @cached_property
    def scale(self) -> Array | None:
        if not self.geometry.unit:
            return None
        return inverse_lengths(self.xp, self._row_sums(self.matrix, self.matrix.data.astype(self.xp.float64) ** 2))

    @cached_property
    def scaled(self) -> Matrix:
        """The rows as the metric sees them, in float64."""
        data = self.matrix.data.astype(self.xp.float64, copy=False)
        return self._like(self.matrix, data if self.scale is None else data * self._spread(self.matrix, self.scale))

    def subset(self, ids: Array) -> Matrix:
        return self.matrix[self.backend.asarray(ids)]

    def take(self, ids: Array) -> Array:
        return self.scaled[self.backend.asarray(ids)].toarray()

    def summary(self) -> Summary:
        xp = self.xp
        host = self.backend.to_host
        rows = self.scaled
        mean = (rows.T @ xp.ones(self.n)) / self.n
        absent = self.n - self._like(rows, xp.ones(rows.nnz)).T @ xp.ones(self.n)
        scatter = xp.sum((rows.data - mean[rows.indices]) ** 2) + xp.sum(absent * mean * mean)
        sizes = self._like(rows, xp.abs(rows.data))
        peaks = sizes.max(axis=1).toarray().ravel()
        return Summary(
            self.n,
            host(mean),
            float(scatter),
            host(xp.where(xp.isnan(mean), mean, sizes.max(axis=0).toarray().ravel())),
            float(xp.min(xp.where(peaks > 0, peaks, xp.inf))),
            int(xp.count_nonzero(peaks == 0)),
        )

    def _from_origin(self, centers: Array) -> Array:
        return dense_costs(self.xp, self.geometry.metric, centers, self.backend.zeros(1))

    def _to_centers(self, centers: Array, ids: Array | None) -> Array:
        xp = self.xp
        centers = self.backend.asarray(centers)
        rows = self.scaled if ids is None else self.scaled[self.backend.asarray(ids)]
        if self.geometry.metric == "cosine":
            return at_least_zero(xp, 1.0 - self._dots(rows, centers))
        origin = self._from_origin(centers)
        same = xp.zeros(rows.shape[0], dtype=xp.int32)
        return xp.stack([self._costs(rows, centers, origin, same + j) for j in range(centers.shape[0])], axis=1)

    def tile_costs(self, centers: Array, labels: Array, ids: Array) -> Array:
        return self._costs(self.scaled[ids], centers, self._from_origin(centers), labels)

    def _costs(self, rows: Matrix, centers: Array, origin: Array, labels: Array) -> Array:
        xp = self.xp
        metric = self.geometry.metric
        x = rows.data
        c = centers[self._spread(rows, labels), rows.indices]
        if metric == "cosine":
            return at_least_zero(xp, 1.0 - self._row_sums(rows, x * c))
        terms = xp.abs(x - c) - xp.abs(c) if metric == "manhattan" else x * (x - 2.0 * c)
        costs = origin[labels] + self._row_sums(rows, terms)
        (cancelled,) = xp.nonzero(costs < CANCELLED * origin[labels])
        if cancelled.shape[0]:
            for _, tile_ids in self.tiles(cancelled, self.d):
                costs[tile_ids] = dense_costs(xp, metric, rows[tile_ids].toarray(), centers[labels[tile_ids]])
        return costs

    @cached_property
    def origin(self) -> Array:
        """Each row's Euclidean or Manhattan cost from the origin."""
        data = self.scaled.data
        return self._row_sums(self.scaled, self.xp.abs(data) if self.geometry.metric == "manhattan" else data * data)

    def _to_rows(self, ids: Array) -> Array:
        if self.geometry.metric == "cosine":
            return super()._to_rows(ids)
        return self.xp.concat([self._tile_to_rows(tile_ids) for _, tile_ids in self.tiles(ids, self.d)])

    def _tile_to_rows(self, ids: Array) -> Array:
        """Both rows' costs from the origin, corrected at the columns that they share."""
        xp = self.xp
        metric = self.geometry.metric
        rows = self.scaled
        others = self.take(ids)
        if metric == "euclidean":
            shared = -2.0 * self._dots(rows, others).T
        else:
            x = rows.data
            pairs = (other[rows.indices] for other in others)
            shared = xp.stack([self._row_sums(rows, xp.abs(x - c) - xp.abs(x) - xp.abs(c)) for c in pairs])
        apart = self.origin[ids][:, None] + self.origin
        costs = apart + shared
        which, cancelled = xp.nonzero(costs < CANCELLED * apart)
        if cancelled.shape[0]:
            for part, tile_ids in self.tiles(cancelled, self.d):
                costs[which[part], tile_ids] = dense_costs(xp, metric, rows[tile_ids].toarray(), others[which[part]])
        return costs

    def tile_sums(self, signs: Array, ids: Array, exact_sum: ExactSum) -> Iterator[Array]:
        rows = self.scaled[ids]
        terms = rows.data * self._spread(rows, self.weights[ids])
        return ((self._like(rows, limb).T @ signs.T).T for limb in split(terms, exact_sum.values))

    def medians(self, ids: Array) -> Array:
        """Only a column that is non-zero for half the weight can have a non-zero median, and those are few."""
        xp = self.xp
        ids = self.backend.asarray(ids)
        rows = self.scaled[ids]
        weights = self.weights[ids]
        present = self._like(rows, xp.ones(rows.nnz)).T @ weights
        (common,) = xp.nonzero(present >= 0.499 * xp.sum(weights))
        medians = self.backend.zeros(self.d)
        if common.shape[0]:
            rows = rows[:, common]
            columns = rows.tocsc()
            del rows
            for part in spans(common.shape[0], SORT_COPIES * ids.shape[0], self.backend.memory.tile):
                strip = columns[:, part].toarray()
                medians[common[part]] = column_medians(xp, strip, None if self.sample_weight is None else weights)
        return medians
