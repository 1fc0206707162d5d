"""The reference operations that are the same for dense and sparse rows."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from kmbackend.backends.array_api.state import ArrayState
from kmbackend.backends.plain import strip_sums, within
from kmbackend.backends.protocol import Array, BlockState, Rows, Totals, TwoNearest
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.exact_sums import ExactSum, split


class ArrayRows(Rows):
    """Walks the rows in bounded tiles; a subclass says how to score and add a tile."""

    @abstractmethod
    def tile_costs(self, centers: Array, labels: Array, ids: Array) -> Array:
        """The costs of a few rows, whose labels are valid."""

    @abstractmethod
    def tile_sums(self, signs: Array, ids: Array, exact_sum: ExactSum) -> Iterator[Array]:
        """Limb by limb, `signs @ (weight * row)` over a few rows."""

    def screen(self, centers: Array, ids: Array) -> tuple[Array, Array | None]:
        """Scores that order a few rows' centers as costs do, and how far each row's may be off (None: exact)."""
        return self.distances(centers, ids), None

    def tiles(self, ids: Array | None, width: int) -> Iterator[tuple[slice, Array]]:
        """Each tile's place among the chosen rows, and its row ids."""
        ids = self.xp.arange(self.n, device=self.backend.device) if ids is None else self.backend.asarray(ids)
        return ((part, ids[part]) for part in spans(ids.shape[0], width, self.backend.memory.tile))

    def distances(self, centers: Array | None, ids: Array | None = None) -> Array:
        return self._to_rows(ids) if centers is None else self._to_centers(centers, ids)

    @abstractmethod
    def _to_centers(self, centers: Array, ids: Array | None) -> Array: ...

    def _to_rows(self, ids: Array) -> Array:
        return self.xp.concat(
            [self._to_centers(self.take(tile_ids), None).T for _, tile_ids in self.tiles(ids, self.d)]
        )

    def nearest(
        self,
        centers: Array,
        ids: Array | None = None,
        exclude: Array | None = None,
        *,
        runner_up: bool = False,
        limit: float | None = None,
    ) -> Any:
        if limit is not None and not self._within(limit):
            return None
        if not runner_up:
            return self._labels(centers, ids, exclude)
        xp = self.xp
        first = self._labels(centers, ids, None) if exclude is None else self.backend.asarray(exclude, xp.int32)
        second = self._labels(centers, ids, first) if centers.shape[0] > 1 else xp.full_like(first, -1)
        costs = self.costs(centers, xp.stack([first, second]), ids)
        return TwoNearest(first, second, costs[0, :], costs[1, :])

    def _within(self, limit: float) -> bool:
        return within(self, limit)

    def _labels(self, centers: Array, ids: Array | None, exclude: Array | None) -> Array:
        xp = self.xp
        centers = self.backend.asarray(centers)
        exclude = None if exclude is None else self.backend.asarray(exclude)
        found = [
            self._tile_nearest(centers, tile_ids, None if exclude is None else exclude[part])
            for part, tile_ids in self.tiles(ids, self.width + centers.shape[0])
        ]
        return xp.astype(xp.concat(found), xp.int32)

    def _tile_nearest(self, centers: Array, ids: Array, exclude: Array | None) -> Array:
        xp = self.xp
        scores, error = self.screen(centers, ids)
        if exclude is not None:
            columns = xp.arange(centers.shape[0], device=self.backend.device)
            scores = xp.where(columns == exclude[:, None], xp.inf, scores)
        labels = xp.argmin(scores, axis=1)
        if error is not None:
            close = scores <= (xp.min(scores, axis=1) + 2 * error)[:, None]
            doubtful = xp.count_nonzero(close, axis=1) > 1
            if xp.any(doubtful):
                exact = xp.where(close[doubtful], self.distances(centers, ids[doubtful]), xp.inf)
                labels[doubtful] = xp.argmin(exact, axis=1)
        if self.geometry.metric == "cosine":
            labels = xp.where(xp.take(self.scale, ids) == 0, -1, labels)
        return labels

    def costs(self, centers: Array, labels: Array | None, ids: Array | None = None, *, strip: int = 0) -> Array:
        if labels is None:
            labels = self.backend.zeros((1, self.n), self.xp.int32)
        costs = self._label_costs(centers, labels, ids)
        return strip_sums(self, costs, strip) if strip else costs

    def _label_costs(self, centers: Array, labels: Array, ids: Array | None) -> Array:
        xp = self.xp
        centers = self.backend.asarray(centers)
        labels = self.backend.asarray(labels)
        if labels.ndim == 2:
            return xp.stack([self._label_costs(centers, labels[run, :], ids) for run in range(labels.shape[0])])
        valid = xp.where(labels < 0, 0, labels)
        found = xp.concat(
            [self.tile_costs(centers, valid[part], tile_ids) for part, tile_ids in self.tiles(ids, self.width)]
        )
        return xp.where(labels < 0, 0.0, found)

    def accumulate(self, totals: Totals, to: Array, out_of: Array | None = None, ids: Array | None = None) -> None:
        xp = self.xp
        count = totals.cluster_weights.shape[0]
        clusters = xp.arange(count, device=self.backend.device)[:, None]
        for part, tile_ids in self.tiles(ids, self.width + count):
            signs = xp.astype(clusters == self.backend.asarray(to)[part], xp.float64)
            if out_of is not None:
                signs -= xp.astype(clusters == self.backend.asarray(out_of)[part], xp.float64)
            for limb, weights in enumerate(split(xp.take(self.weights, tile_ids), totals.exact_sum.weights)):
                totals.cluster_weights[:, limb] += signs @ weights
            if totals.sums.shape[2]:
                for limb, sums in enumerate(self.tile_sums(signs, tile_ids, totals.exact_sum)):
                    totals.sums[:, limb, :] += sums

    def track(self, offsets: np.ndarray, exact_sum: ExactSum) -> BlockState:
        return ArrayState(self, offsets, exact_sum)
