"""Rows with their screens and sorted columns, which are made once and serve every run."""

import math

import numpy as np

from kmbackend.backends.cuda.kernel_rows import KernelRows
from kmbackend.backends.cuda.medians import SortedColumns
from kmbackend.backends.cuda.screen import Screen
from kmbackend.backends.cuda.tensor import HalfRows, TensorScreen, worth_it
from kmbackend.backends.cuda.tensor_trial import trusted
from kmbackend.backends.protocol import Array, Shortlists
from kmbackend.numerics.lazy import cached_property

EXACT_COST = 16, 128  # of a float64 cost, by estimate: in scores of the float32 screen, and of the tensor screen
PAIR_PRODUCTS = 32  # what an exact cost takes beside its terms


class CudaRows(KernelRows):
    _screened_pairs = 0  # by all screens so far, so that the batches of a search count together

    @cached_property
    def halves(self) -> HalfRows | None:
        return HalfRows.if_room(self) if trusted(self) else None

    @cached_property
    def sorted_columns(self) -> SortedColumns:
        return SortedColumns(self)

    def use_tensor_cores(self, screen: Screen, offsets: np.ndarray) -> None:
        """Screen in float16 first, if that pays and there is room. Such a screen cannot pass over a center."""
        pairs = screen.count * screen.clusters
        self._screened_pairs += pairs
        if worth_it(self, pairs, math.inf if screen.keys is not None else self._screened_pairs) and self.halves:
            screen.tensor = TensorScreen(self.halves, self, offsets, screen.count)

    def _labels(self, centers: Array, ids: Array | None, exclude: Array | None) -> Array:
        return self._nearest(centers, ids, exclude, None)

    def nearest_among(self, centers: Array, ids: Array, shortlists: Shortlists, exclude: Array | None = None) -> Array:
        members, starts, row_starts = shortlists
        cells = np.repeat(np.arange(len(starts) - 1), np.diff(row_starts))
        return self.nearest_in_cells(centers, ids, cells, members, starts, exclude)

    def nearest_in_cells(
        self, centers: Array, ids: Array, cells: Array, members: np.ndarray, starts: np.ndarray, exclude: Array | None
    ) -> Array:
        return self._nearest(centers, ids, exclude, (members, starts, cells))

    def _nearest(self, centers: Array, ids: Array | None, exclude: Array | None, lists: tuple | None) -> Array:
        """Where it pays, all centers are screened. That leaves to exact costs only the rows whose list misses."""
        ids, count = self._chosen(ids)
        exclude = self._per_row(exclude, count)
        centers = self.backend.contiguous(centers, np.float64)
        k = len(centers)
        met = k if lists is None else len(lists[0]) / (len(lists[1]) - 1)
        screen = self._screen(k, met, count, exclude is not None)
        if screen:
            screen.nearest(centers, ids, exclude)
        found = screen.found[0] if screen else self.xp.empty(count, dtype=np.int32)
        if lists or not screen:
            listed = (self.backend.contiguous(part, np.int32) for part in lists or (None, None, None))
            slots = (k, ids, count, exclude, *listed, screen is not None)
            self.kernels.threads("settle_listed", 32 * count, *self.arguments, *self.exact(centers), *slots, found)
        return found

    def _screen(self, k: int, met: float, count: int, excluding: bool) -> Screen | None:
        """One of all k centers, unless exact costs at the `met` that a row needs are quicker."""
        if k == 1 and excluding:
            return None
        if count * met * (self.width + PAIR_PRODUCTS) <= self.backend.unscreened_products:
            return None
        offsets = np.array([0, k])
        screen = Screen(self, offsets, count)
        if not excluding:
            self.use_tensor_cores(screen, offsets)
        return screen if k < EXACT_COST[screen.tensor is not None] * met else None
