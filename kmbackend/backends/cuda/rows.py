"""The operations on a block of rows, each a kernel or two. What is not here is the reference's."""

from typing import TYPE_CHECKING

import numpy as np

from kmbackend.backends.array_api.dense import DenseRows
from kmbackend.backends.array_api.rows import ArrayRows
from kmbackend.backends.array_api.sparse import SparseRows
from kmbackend.backends.cuda.medians import SortedColumns
from kmbackend.backends.cuda.module import COST_ROWS, Kernels
from kmbackend.backends.cuda.screen import Frame, Screen
from kmbackend.backends.cuda.state import CudaState
from kmbackend.backends.cuda.tensor import HalfRows
from kmbackend.backends.cuda.tensor_trial import trusted
from kmbackend.backends.protocol import Array, BlockState, Geometry, Matrix, Totals
from kmbackend.numerics.centers import limb_sum
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.numerics.lazy import cached_property
from kmbackend.numerics.metrics import COSTS
from kmbackend.numerics.summary import Summary

if TYPE_CHECKING:
    from kmbackend.backends.cuda.backend import CudaBackend

SCAN_THREADS = 1 << 18  # enough to fill a card
STRIPE_SUMS = 1 << 22  # that stripes keep in all


class CudaRows(ArrayRows):
    """What dense and sparse rows share, which is nearly all: the kernels are compiled for each."""

    backend: "CudaBackend"
    team: int  # lanes that work on one cost
    structure: tuple[Array | None, Array | None] = (None, None)  # CSR's indices and indptr

    def __init__(
        self,
        backend: "CudaBackend",
        matrix: Matrix,
        weights: Array | None,
        geometry: Geometry,
        start: int,
        kernels: Kernels,
        floats: Array,
    ):
        super().__init__(backend, matrix, backend.contiguous(weights, np.float64), geometry, start)
        self.kernels = kernels
        self.floats = floats
        self.metric = COSTS.index(geometry.metric)

    @cached_property
    def arguments(self) -> tuple:
        """What the kernels declare as ROWS."""
        return self.floats, *self.structure, self.scale, self.d, self.metric

    @cached_property
    def scale(self) -> Array | None:
        if not self.geometry.unit:
            return None
        scale = self.xp.empty(self.n)
        stored = (self.floats, *self.structure, None, self.d, COSTS.index("euclidean"))
        self.kernels.threads("row_origins", self.n * self.team, *stored, self.n, True, scale)
        return scale

    @cached_property
    def columns(self) -> tuple[np.ndarray, Array]:
        """Each column's peak, on the host, and its sum (dense rows) or its count of stored values (sparse rows)."""
        sparse = self.kernels.variant.sparse
        stripes = 1 if sparse else max(1, min(SCAN_THREADS // self.d, self.n // 8))
        peaks = self.backend.zeros(self.d)
        tallies = self.backend.zeros((stripes, self.d))
        threads = 32 * self.n if sparse else stripes * self.d
        self.kernels.threads("scan_columns", threads, *self.arguments, self.n, stripes, peaks, tallies)
        return self.backend.to_host(peaks), self.xp.sum(tallies, axis=0)

    @cached_property
    def mean(self) -> Array:
        return self.columns[1] / max(self.n, 1)

    @cached_property
    def frame(self) -> Frame:
        return Frame(self, float(self.columns[0].max()))

    @cached_property
    def halves(self) -> HalfRows | None:
        return HalfRows.if_room(self) if trusted(self) else None

    @cached_property
    def sorted_columns(self) -> SortedColumns:
        return SortedColumns(self)

    def summary(self) -> Summary:
        scatter, least_peak, zero_rows = self.backend.to_host(self.frame.facts).tolist()
        return Summary(self.n, self.backend.to_host(self.mean), scatter, self.columns[0], least_peak, int(zero_rows))

    def _chosen(self, ids: Array | None) -> tuple[Array | None, int]:
        return self.backend.contiguous(ids, np.int32), self.n if ids is None else len(ids)

    def _per_row(self, labels: Array | None, count: int) -> Array | None:
        if labels is not None and labels.shape[-1] != count:
            raise ValueError(f"there are {labels.shape[-1]} labels for {count} rows")
        return self.backend.contiguous(labels, np.int32)

    def take(self, ids: Array) -> Array:
        ids, count = self._chosen(ids)
        taken = self.backend.zeros((count, self.d))
        self.kernels.threads("take_rows", 32 * count, *self.arguments, ids, count, taken)
        return taken

    def exact(self, centers: Array) -> tuple[Array, Array | None]:
        """What the kernels declare as CENTERS."""
        centers = self.backend.contiguous(centers, np.float64)
        origins = None
        if centers.shape[1] != self.d:
            raise ValueError(f"centres of {centers.shape[1]} columns do not fit rows of {self.d}")
        if self.kernels.variant.sparse and self.geometry.metric != "cosine":
            origins = self.xp.empty(len(centers))
            self.kernels.blocks("origin_costs", len(centers), centers, self.d, self.metric, origins)
        return centers, origins

    def pair_costs(self, exact: tuple, ids: Array | None, labels: Array | None, mutual: bool = False) -> Array:
        """Costs at the centers in (runs, rows) `labels`; or else at all centers, with a row for each if `mutual`."""
        ids, count = self._chosen(ids)
        runs = len(exact[0] if labels is None else labels)
        by_row = labels is None and not mutual
        costs = self.xp.empty((count, runs) if by_row else (runs, count))
        strides = (1, runs) if by_row else (count, 1)
        threads = -(-count // COST_ROWS) * 256 * runs
        pairs = (ids, count, self._per_row(labels, count), runs, *strides)
        self.kernels.threads("pair_costs", threads, *self.arguments, *exact, mutual, *pairs, costs)
        return costs

    def _to_centers(self, centers: Array, ids: Array | None) -> Array:
        return self.pair_costs(self.exact(centers), ids, None)

    def _to_rows(self, ids: Array) -> Array:
        parts = [self.pair_costs(self._as_centers(few), None, None, True) for _, few in self.tiles(ids, self.d)]
        return parts[0] if len(parts) == 1 else self.xp.concat(parts)

    def _as_centers(self, ids: Array) -> tuple[Array, Array | None]:
        return self.take(ids), None

    def _label_costs(self, centers: Array, labels: Array, ids: Array | None) -> Array:
        if labels.ndim == 1:
            return self._label_costs(centers, labels[None, :], ids)[0]
        return self.pair_costs(self.exact(centers), ids, labels)

    def _labels(self, centers: Array, ids: Array | None, exclude: Array | None) -> Array:
        ids, count = self._chosen(ids)
        offsets = np.array([0, centers.shape[0]])
        screen = Screen(self, offsets, count)
        if exclude is None:
            screen.use_tensor_cores(offsets)
        screen.nearest(centers, self.xp.ones(1, dtype=bool), ids, self._per_row(exclude, count))
        return screen.found[0]

    def cluster_sums(self, labels: Array, values: Array, clusters: int) -> np.ndarray:
        contiguous = self.backend.contiguous
        count = len(values)
        stripes = max(1, min(SCAN_THREADS, STRIPE_SUMS // clusters, count // (4 * clusters)))
        sums = self.backend.zeros((clusters, stripes))
        terms = (contiguous(labels, np.int32), contiguous(values, np.float64), count)
        self.kernels.threads("sum_by_label", stripes, *terms, stripes, sums)
        return self.backend.to_host(self.xp.sum(sums, axis=1))

    def constants(self, grid: ExactSum) -> Array:
        """A grid as the kernels take it."""
        return self.backend.asarray(np.concatenate([grid.values, grid.weights]))

    def accumulate(self, totals: Totals, to: Array, out_of: Array | None = None, ids: Array | None = None) -> None:
        self._move(totals, to, out_of, ids, self.uneven_weights)

    def _move(self, totals: Totals, to: Array, out_of: Array | None, ids: Array | None, weights: Array | None) -> None:
        ids, count = self._chosen(ids)
        labels = (self._per_row(to, count), self._per_row(out_of, count), None)
        slots = (None, None, None, count, ids)
        target = (
            self.constants(totals.grid),
            totals.grid.limbs,
            totals.sums if totals.sums.size else None,
            totals.mass,
        )
        self.kernels.tasks("move_rows", count, 1, *self.arguments, *slots, *labels, weights, *target)

    def track(self, offsets: np.ndarray, grid: ExactSum) -> BlockState:
        return CudaState(self, offsets, grid)


class CudaDenseRows(CudaRows, DenseRows):
    team = 8


class CudaSparseRows(CudaRows, SparseRows):
    team = 1

    @cached_property
    def structure(self) -> tuple[Array, Array]:
        contiguous = self.backend.contiguous
        return contiguous(self.matrix.indices, np.int32), contiguous(self.matrix.indptr, np.int64)

    @cached_property
    def mean(self) -> Array:
        """Summed in limbs, because plain atomic additions would round differently from run to run."""
        peaks = self.columns[0]
        if not peaks.max() < 2.0**900:
            return self.backend.zeros(self.d) + np.nan
        grid = ExactSum.covering(Summary(self.n, peaks, 0.0, peaks, np.inf, 0), None, wide=True)
        totals = Totals.zeros(self.backend, grid, 1, self.d)
        self._move(totals, self.backend.zeros(self.n, np.int32), None, None, None)
        return limb_sum(totals.sums)[0] / max(self.n, 1)

    @cached_property
    def origin(self) -> Array:
        origin = self.xp.empty(self.n)
        self.kernels.threads("row_origins", self.n, *self.arguments, self.n, False, origin)
        return origin

    def _as_centers(self, ids: Array) -> tuple[Array, Array | None]:
        return self.take(ids), None if self.geometry.metric == "cosine" else self.xp.take(self.origin, ids)
