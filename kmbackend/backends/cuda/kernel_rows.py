"""A block of rows as the kernels take it, and the operations that are a kernel or two. The screens build on it."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.array_api.rows import ArrayRows
from kmbackend.backends.cuda.module import C_TYPES, COST_ROWS, Kernels
from kmbackend.backends.protocol import Array, Geometry, Matrix, Totals
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.numerics.lazy import cached_property
from kmbackend.numerics.metrics import COSTS
from kmbackend.numerics.summary import Summary

SCAN_THREADS = 1 << 18  # enough to fill a card
STRIPE_SUMS = 1 << 22  # that stripes keep in all
STRIPE_VALUES = 32  # the fewest that are worth a stripe

PEAK_BITS = 30  # the largest value is scaled to about 2**30
MOST_SCALE_BITS = {"float": 120, "double": 500}


class KernelBackend(ArrayBackend):
    """What rows need of their back end."""

    unscreened_products = 1 << 26  # up to these, exact costs are done in the time that a screen's launches take

    @property
    @abstractmethod
    def misproved(self) -> Array: ...

    @abstractmethod
    def contiguous(self, array: Array | None, dtype: Any) -> Array | None: ...

    @abstractmethod
    def unset(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """An array with every bit set: integers are -1, and floats are no number."""


class KernelRows(ArrayRows):
    """What dense and sparse rows share, which is nearly all: the kernels are compiled for each."""

    backend: KernelBackend
    team: int  # lanes that work on one cost
    structure: tuple[Array | None, Array | None] = (None, None)  # CSR's indices and indptr

    def __init__(
        self,
        backend: KernelBackend,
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
    def columns(self) -> np.ndarray:
        """On the host: each column's peak, and its sum (dense rows) or its count of stored values (sparse rows)."""
        sparse = self.kernels.variant.sparse
        stripes = 1 if sparse else max(1, min(SCAN_THREADS // self.d, self.n // 8))
        found = self.backend.zeros((2, self.d))
        peaks, sums = found
        tallies = sums if stripes == 1 else self.xp.empty((stripes, self.d))
        threads = 32 * self.n if sparse else stripes * self.d
        self.kernels.threads("scan_columns", threads, *self.arguments, self.n, stripes, peaks, tallies)
        if stripes > 1:
            self.kernels.blocks("add_lines", self.d, tallies, stripes, 1, self.d, sums)
        return self.backend.to_host(found)

    @cached_property
    def mean(self) -> np.ndarray:
        mean: np.ndarray = self.columns[1] / max(self.n, 1)
        return mean

    @cached_property
    def frame(self) -> "Frame":
        return Frame(self, float(self.columns[0].max()))

    def _within(self, limit: float) -> bool:
        """The screen needs the columns' peaks anyway, so they cost no further wait."""
        return super()._within(limit) if self.geometry.unit else bool(self.columns[0].max() <= limit)

    def summary(self) -> Summary:
        scatter, least_peak, zero_rows = self.backend.to_host(self.frame.facts).tolist()
        if self.kernels.variant.sparse:
            scatter += float(np.sum((self.n - self.columns[1]) * self.mean * self.mean))
        return Summary(self.n, self.mean, scatter, self.columns[0], least_peak, int(zero_rows))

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

    def exact(self, centers: Array, axes: Array | None = None) -> tuple[Array, Array | None]:
        """What the kernels declare as CENTERS. With `axes`, the costs from the origin are those of both ends."""
        centers = self.backend.contiguous(centers, np.float64)
        origins = None
        if centers.shape[1] != self.d:
            raise ValueError(f"centers of {centers.shape[1]} columns do not fit rows of {self.d}")
        if self.kernels.variant.sparse and self.geometry.metric != "cosine":
            origins = self.xp.empty(len(centers) * (1 if axes is None else 2))
            self.kernels.blocks("origin_costs", len(origins), centers, axes, self.d, self.metric, origins)
        return centers, origins

    def sides(self, centers: Array, axes: Array, labels: Array, ids: Array) -> Array:
        ids, count = self._chosen(ids)
        axes = self.backend.contiguous(axes, np.float64)
        sides = self.xp.empty(count, dtype=np.int32)
        ends = (*self.exact(centers, axes), axes, len(centers))
        slots = (ids, count, self._per_row(labels, count))
        self.kernels.threads("side_labels", self.team * count, *self.arguments, *ends, *slots, sides)
        return sides

    def pair_costs(
        self, exact: tuple, ids: Array | None, labels: Array | None, mutual: bool = False, strip: int = 0
    ) -> Array:
        """Costs at the centers in (runs, rows) `labels`; or else at all centers, with a row for each if `mutual`."""
        ids, count = self._chosen(ids)
        runs = len(exact[0] if labels is None else labels)
        by_row = labels is None and not mutual and not strip
        length = -(-count // strip) if strip else count
        costs = self.xp.empty((length, runs) if by_row else (runs, length))
        strides = (1, runs) if by_row else (length, 1)
        pairs = (mutual, ids, count, self._per_row(labels, count), runs)
        results = (strip, self.uneven_weights if strip else None, *strides, costs)
        self.kernels.tasks("pair_costs", count, runs, *self.arguments, *exact, *pairs, *results, chunk=COST_ROWS)
        return costs

    def costs(self, centers: Array, labels: Array | None, ids: Array | None = None, *, strip: int = 0) -> Array:
        if strip:
            return self.pair_costs(self.exact(centers), None, labels, strip=strip)
        return super().costs(centers, labels, ids)

    def _to_centers(self, centers: Array, ids: Array | None) -> Array:
        return self.pair_costs(self.exact(centers), ids, None)

    def _to_rows(self, ids: Array) -> Array:
        parts = [
            self.pair_costs(self._as_centers(tile_ids), None, None, True) for _, tile_ids in self.tiles(ids, self.d)
        ]
        return parts[0] if len(parts) == 1 else self.xp.concat(parts)

    def _as_centers(self, ids: Array) -> tuple[Array, Array | None]:
        return self.take(ids), None

    def _label_costs(self, centers: Array, labels: Array, ids: Array | None) -> Array:
        if labels.ndim == 1:
            return self._label_costs(centers, labels[None, :], ids)[0]
        return self.pair_costs(self.exact(centers), ids, labels)

    def cluster_sums(self, labels: Array, values: Array, clusters: int) -> np.ndarray:
        contiguous = self.backend.contiguous
        count = len(values)
        stripes = max(1, min(SCAN_THREADS, STRIPE_SUMS // clusters, count // STRIPE_VALUES))
        sums = self.backend.zeros((clusters, stripes))
        terms = (contiguous(labels, np.int32), contiguous(values, np.float64), count)
        self.kernels.threads("sum_by_label", stripes, *terms, stripes, sums)
        totals = self.xp.empty(clusters)
        self.kernels.blocks("add_lines", clusters, sums, stripes, stripes, 1, totals)
        return self.backend.to_host(totals)

    def constants(self, exact_sum: ExactSum) -> Array:
        """The rounding constants as the kernels take them."""
        return self.backend.asarray(np.concatenate([exact_sum.values, exact_sum.weights]))

    def accumulate(self, totals: Totals, to: Array, out_of: Array | None = None, ids: Array | None = None) -> None:
        self._move(totals, to, out_of, ids, self.uneven_weights)

    def _move(self, totals: Totals, to: Array, out_of: Array | None, ids: Array | None, weights: Array | None) -> None:
        ids, count = self._chosen(ids)
        labels = (self._per_row(to, count), self._per_row(out_of, count), None)
        slots = (None, None, None, None, None, None, count, ids)
        target = (
            self.constants(totals.exact_sum),
            totals.exact_sum.limbs,
            totals.sums if totals.sums.size else None,
            totals.cluster_weights,
        )
        self.kernels.tasks("move_rows", count, 1, *self.arguments, *slots, *labels, weights, *target)


class Frame:
    """How the screen sees the rows (see kernels/verdicts.cu). No copy is made: rows are framed as they are read."""

    def __init__(self, rows: KernelRows, peak: float):
        backend = rows.backend
        variant = rows.kernels.variant
        n = rows.n
        self.scale = 2.0 ** min(PEAK_BITS - math.frexp(peak)[1], MOST_SCALE_BITS[variant.number])
        self.depth = -(-rows.d // 4) * 4
        self.shift = None
        if not variant.sparse:
            with np.errstate(all="ignore"):  # such rows are refused once they have been measured
                shift = np.pad(rows.mean * self.scale, (0, self.depth - rows.d))
                self.shift = backend.contiguous(shift, C_TYPES[variant.number])
        self.sizes = rows.xp.empty(n, dtype=np.float32)
        self.row_errors = rows.xp.empty(n, dtype=np.float32)
        self.largest_size = backend.zeros(1, np.float32)
        self.facts = backend.asarray(np.array([0, np.inf, 0]))  # the summary's scatter, least row peak and zero rows
        threads = min(-(-8 * n // 256) * 256, SCAN_THREADS)
        scatters = backend.zeros(threads // 32)
        view = (backend.asarray(rows.mean), self.shift, self.scale)
        outputs = (self.sizes, self.row_errors, self.largest_size, scatters, self.facts[1:], self.facts[2:])
        rows.kernels.threads("gauge_rows", threads, *rows.arguments, n, *view, *outputs)
        rows.kernels.blocks("add_lines", 1, scatters, len(scatters), 0, 1, self.facts)
