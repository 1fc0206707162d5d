"""Rows with their screens and sorted columns, which are made once and serve every run."""

import numpy as np

from kmbackend.backends.cuda.kernel_rows import KernelRows
from kmbackend.backends.cuda.medians import SortedColumns
from kmbackend.backends.cuda.screen import Screen
from kmbackend.backends.cuda.tensor import HalfRows, TensorScreen, worth_it
from kmbackend.backends.cuda.tensor_trial import trusted
from kmbackend.backends.protocol import Array
from kmbackend.numerics.lazy import cached_property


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

    def _labels(self, centers: Array, ids: Array | None, exclude: Array | None) -> Array:
        ids, count = self._chosen(ids)
        offsets = np.array([0, centers.shape[0]])
        screen = Screen(self, offsets, count)
        if exclude is None:
            self.use_tensor_cores(screen, offsets)
        screen.nearest(centers, self.xp.ones(1, dtype=bool), ids, self._per_row(exclude, count))
        return screen.found[0]
