"""Rows with their screens and sorted columns, which are made once and serve every run."""

import numpy as np

from kmbackend.backends.cuda.kernel_rows import KernelRows
from kmbackend.backends.cuda.medians import SortedColumns
from kmbackend.backends.cuda.screen import Screen
from kmbackend.backends.cuda.tensor import HalfRows, TensorScreen, worth_it
from kmbackend.backends.cuda.tensor_trial import trusted
from kmbackend.backends.protocol import Array, Shortlists
from kmbackend.numerics.lazy import cached_property

EXACT_COST = 8, 64  # of a float64 cost, by estimate: in scores of the float32 screen, and of the tensor screen


class CudaRows(KernelRows):
    @cached_property
    def halves(self) -> HalfRows | None:
        return HalfRows.if_room(self) if trusted(self) else None

    @cached_property
    def sorted_columns(self) -> SortedColumns:
        return SortedColumns(self)

    def use_tensor_cores(self, screen: Screen, offsets: np.ndarray) -> None:
        """Screen in float16 first, if that pays and there is room. Such a screen cannot pass over a center."""
        if worth_it(self, screen.count * screen.clusters, lasting=screen.keys is not None) and self.halves:
            screen.tensor = TensorScreen(self.halves, self, offsets, screen.count)

    def _screen(self, k: int, count: int, excluding: bool) -> Screen:
        offsets = np.array([0, k])
        screen = Screen(self, offsets, count)
        if not excluding:
            self.use_tensor_cores(screen, offsets)
        return screen

    def _labels(self, centers: Array, ids: Array | None, exclude: Array | None) -> Array:
        ids, count = self._chosen(ids)
        screen = self._screen(centers.shape[0], count, exclude is not None)
        screen.nearest(centers, ids, self._per_row(exclude, count))
        return screen.found[0]

    def nearest_among(self, centers: Array, ids: Array, shortlists: Shortlists, exclude: Array | None = None) -> Array:
        members, starts, row_starts = shortlists
        cells = np.repeat(np.arange(len(starts) - 1), np.diff(row_starts))
        return self.nearest_in_cells(centers, ids, cells, members, starts, exclude)

    def nearest_in_cells(
        self, centers: Array, ids: Array, cells: Array, members: np.ndarray, starts: np.ndarray, exclude: Array | None
    ) -> Array:
        """Unless the lists are very short, all centers are screened, which leaves only the rows whose list misses."""
        ids, count = self._chosen(ids)
        exclude = self._per_row(exclude, count)
        exact = self.exact(centers)
        k = len(exact[0])
        screen = self._screen(k, count, exclude is not None)
        guessed = 1 < k < EXACT_COST[screen.tensor is not None] * len(members) / (len(starts) - 1)
        if guessed:
            screen.nearest(exact[0], ids, exclude)
        lists = (self.backend.contiguous(part, np.int32) for part in (members, starts, cells))
        slots = (ids, count, exclude)
        self.kernels.threads(
            "settle_listed", 32 * count, *self.arguments, *exact, *slots, *lists, guessed, screen.found
        )
        return screen.found[0]
