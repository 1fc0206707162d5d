"""The reference operations that are the same for dense and sparse rows."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from kmbackend.backends.array_api.state import ArrayState
from kmbackend.backends.protocol import Array, BlockState, Rows, Totals
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.exact_sums import ExactSum, split


class ArrayRows(Rows):
    """Walks the rows in bounded tiles; a subclass says how to score and add a tile."""

    @abstractmethod
    def tile_costs(self, centers: Array, labels: Array, ids: Array) -> Array:
        """The costs of a few rows, whose labels are valid."""

    @abstractmethod
    def tile_sums(self, signs: Array, ids: Array, grid: ExactSum) -> Iterator[Array]:
        """Limb by limb, `signs @ (weight * row)` over a few rows."""

    def screen(self, centers: Array, ids: Array) -> tuple[Array, Array | None]:
        """Scores that order a few rows' centers as costs do, and how far each row's may be off (None: exact)."""
        return self.distances(centers, ids), None

    @property
    def values(self) -> Array:
        """The stored numbers."""
        return self.matrix

    def tiles(self, ids: Array | None, width: int) -> Iterator[tuple[slice, Array]]:
        """Each tile's place among the chosen rows, and its row ids."""
        ids = self.xp.arange(self.n, device=self.backend.device) if ids is None else self.backend.asarray(ids)
        return ((part, ids[part]) for part in spans(ids.shape[0], width, self.backend.memory.tile))

    def within(self, limit: float) -> bool:
        values = self.values
        return 0 in values.shape or (-limit <= float(self.xp.min(values)) and float(self.xp.max(values)) <= limit)

    def between(self, ids: Array) -> Array:
        return self.xp.concat([self.distances(self.take(few)).T for _, few in self.tiles(ids, self.d)])

    def nearer(self, ids: np.ndarray, ceilings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        xp = self.xp
        backend = self.backend
        places = []
        values = []
        ceilings = backend.asarray(ceilings)
        for part in spans(len(ids), self.n, 8 * backend.memory.tile):
            costs = self.between(backend.asarray(ids[part]))
            below = xp.nonzero(xp.reshape(costs < ceilings, (-1,)))[0]
            places.append(backend.to_host(below) + part.start * self.n)
            values.append(backend.to_host(xp.take(xp.reshape(costs, (-1,)), below)))
        return np.concatenate(places), np.concatenate(values)

    def nearest(self, centers: Array, ids: Array | None = None, exclude: Array | None = None) -> Array:
        xp = self.xp
        centers = self.backend.asarray(centers)
        exclude = None if exclude is None else self.backend.asarray(exclude)
        found = [
            self._tile_nearest(centers, few, None if exclude is None else exclude[part])
            for part, few in self.tiles(ids, self.width + centers.shape[0])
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

    def costs(self, centers: Array, labels: Array, ids: Array | None = None) -> Array:
        xp = self.xp
        centers = self.backend.asarray(centers)
        labels = self.backend.asarray(labels)
        if labels.ndim == 2:
            return xp.stack([self.costs(centers, labels[run, :], ids) for run in range(labels.shape[0])])
        valid = xp.where(labels < 0, 0, labels)
        found = xp.concat([self.tile_costs(centers, valid[part], few) for part, few in self.tiles(ids, self.width)])
        return xp.where(labels < 0, 0.0, found)

    def accumulate(self, totals: Totals, to: Array, out_of: Array | None = None, ids: Array | None = None) -> None:
        xp = self.xp
        count = totals.mass.shape[0]
        clusters = xp.arange(count, device=self.backend.device)[:, None]
        for part, few in self.tiles(ids, self.width + count):
            signs = xp.astype(clusters == self.backend.asarray(to)[part], xp.float64)
            if out_of is not None:
                signs -= xp.astype(clusters == self.backend.asarray(out_of)[part], xp.float64)
            for limb, weights in enumerate(split(xp.take(self.weights, few), totals.grid.weights)):
                totals.mass[:, limb] += signs @ weights
            if totals.sums.shape[2]:
                for limb, sums in enumerate(self.tile_sums(signs, few, totals.grid)):
                    totals.sums[:, limb, :] += sums

    def track(self, offsets: np.ndarray, grid: ExactSum) -> BlockState:
        return ArrayState(self, offsets, grid)
