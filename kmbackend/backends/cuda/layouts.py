"""Dense and CSR rows on a card. What no kernel does is left to the plain back end."""

import numpy as np

from kmbackend.backends.array_api.dense import DenseRows
from kmbackend.backends.array_api.sparse import SparseRows
from kmbackend.backends.cuda.rows import CudaRows
from kmbackend.backends.cuda.state import CudaState
from kmbackend.backends.protocol import Array, BlockState, Totals
from kmbackend.numerics.centers import limb_sum
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.numerics.lazy import cached_property
from kmbackend.numerics.summary import Summary


class CudaDenseRows(CudaRows, DenseRows):
    team = 8

    def track(self, offsets: np.ndarray, exact_sum: ExactSum) -> BlockState:
        return CudaState(self, offsets, exact_sum)


class CudaSparseRows(CudaRows, SparseRows):
    team = 1

    @cached_property
    def structure(self) -> tuple[Array, Array]:
        contiguous = self.backend.contiguous
        return contiguous(self.matrix.indices, np.int32), contiguous(self.matrix.indptr, np.int64)

    @cached_property
    def mean(self) -> np.ndarray:
        """Summed in limbs, because plain atomic additions would round differently from run to run."""
        peaks = self.columns[0]
        if not peaks.max() < 2.0**900:
            return np.full(self.d, np.nan)
        exact_sum = ExactSum.covering(Summary(self.n, peaks, 0.0, peaks, np.inf, 0), None, wide=True)
        totals = Totals.zeros(self.backend, exact_sum, 1, self.d)
        self._move(totals, self.backend.zeros(self.n, np.int32), None, None, None)
        mean: np.ndarray = limb_sum(self.backend.to_host(totals.sums))[0] / max(self.n, 1)
        return mean

    @cached_property
    def origin(self) -> Array:
        origin = self.xp.empty(self.n)
        self.kernels.threads("row_origins", self.n, *self.arguments, self.n, False, origin)
        return origin

    def _as_centers(self, ids: Array) -> tuple[Array, Array | None]:
        return self.take(ids), None if self.geometry.metric == "cosine" else self.xp.take(self.origin, ids)

    def track(self, offsets: np.ndarray, exact_sum: ExactSum) -> BlockState:
        return CudaState(self, offsets, exact_sum)
