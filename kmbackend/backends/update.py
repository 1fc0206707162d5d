"""The plain update step: from totals to centers."""

from abc import abstractmethod

import numpy as np

from kmbackend.backends.protocol import Array, Backend, Centers, Geometry, LloydState, Totals
from kmbackend.numerics.centers import ROUND_UP, mean_centers
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.costs import row_sums
from kmbackend.numerics.exact_sums import ExactSum


class UpdatingState(LloydState):
    """Turns totals into centers, however many blocks they came from."""

    def __init__(self, backend: Backend, geometry: Geometry, offsets: np.ndarray, exact_sum: ExactSum, d: int):
        self.backend = backend
        self.geometry = geometry
        self.offsets = offsets
        self.totals = Totals.zeros(backend, exact_sum, int(offsets[-1]), d if geometry.center == "mean" else 0)

    @abstractmethod
    def medians(self, centers: Centers, run: int) -> Array:
        """The medians of one run's clusters; a cluster with no weight keeps its center."""

    def runs(self, live: Array) -> list[int]:
        runs: list[int] = np.flatnonzero(self.backend.to_host(live)).tolist()
        return runs

    def update(self, centers: Centers, live: Array) -> Array:
        shifts = self.backend.zeros(live.shape[0])
        for run in self.runs(live):
            span = centers.span(run)
            if self.geometry.center == "median":
                new = self.medians(centers, run)
            else:
                sums = self.totals.sums[span, ...]
                cluster_weights = self.totals.cluster_weights[span, ...]
                new = mean_centers(self.backend.xp, self.geometry.metric, sums, cluster_weights, centers.of(run))
            shifts[run] = self.place(centers, span.start, new)
        return shifts

    def place(self, centers: Centers, first: int, values: Array) -> Array:
        xp = self.backend.xp
        values = self.backend.asarray(values)
        parts = spans(values.shape[0], values.shape[1], self.backend.memory.tile)
        squares = [self._place_tile(centers, first + part.start, values[part, ...]) for part in parts]
        return xp.sum(squares[0] if len(squares) == 1 else xp.concat(squares))

    def _place_tile(self, centers: Centers, first: int, values: Array) -> Array:
        """Overwrite a few centers, and return the squared shift of each."""
        xp = self.backend.xp
        span = slice(first, first + values.shape[0])
        step = values - centers.values[span, ...]
        squares = row_sums(xp, step * step)
        lengths = row_sums(xp, xp.abs(step)) if self.geometry.metric == "manhattan" else xp.sqrt(squares)
        drift = centers.drift[span]
        centers.drift[span] = xp.where(lengths > 0, (drift + lengths) * ROUND_UP, drift)
        centers.values[span, ...] = values
        return squares
