"""Which centers a row meets during the search: all of them or, where they are very many, those around it."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from kmbackend.backends.protocol import Array, Backend, Geometry, Rows, Shortlists
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.metrics import Cost

Labeller = Callable[[np.ndarray], tuple[np.ndarray, Array]]

LISTED_CENTERS = 4096  # with more, a row meets only some
CELLS = 2  # times the square root of k
LISTED_CELLS = 16  # that list each center
TILE = 1 << 21  # costs held at once


class Candidates:
    """All centers."""

    complete = True

    def nearest(
        self, rows: Rows, centers: Array, ids: np.ndarray, exclude_own: bool = False
    ) -> tuple[np.ndarray, Array]:
        """The ids, in any order, and each one's nearest candidate. With `exclude_own`, row i passes over center i."""
        return ids, rows.nearest(centers, ids, ids if exclude_own else None)

    def labeller(self, rows: Rows, centers: Array) -> Labeller:
        """`nearest` for batch after batch of these rows, while the centers change in place."""
        if not self.complete:
            return partial(self.nearest, rows, centers)
        labels = rows.labeller(centers)
        return lambda ids: (ids, labels(ids))

    def renew(self, backend: Backend, metric: Cost, centers: Array) -> None:
        """Take note of where the centers now are."""

    def follow(self, moved: np.ndarray, beside: np.ndarray) -> None:
        """Take note that some centers have been put beside others."""


class NearbyCandidates(Candidates):
    """A few fixed points part the space into cells. Each center is listed in the cells nearest to it.

    A row meets the centers that its own cell lists, so nothing is remembered for any row.
    """

    complete = False

    def __init__(self, cells: np.ndarray):
        self.cells = cells

    def nearest(
        self, rows: Rows, centers: Array, ids: np.ndarray, exclude_own: bool = False
    ) -> tuple[np.ndarray, Array]:
        cells = rows.nearest(self._in_use, ids)
        found = rows.nearest_in_cells(centers, ids, cells, self._members, self._starts, ids if exclude_own else None)
        if found is not None:
            return ids, found
        # A zero row has no cell under cosine, and no center in any.
        cells = np.maximum(rows.backend.to_host(cells), 0)
        order, row_starts = _grouped(cells, len(self._in_use))
        ids = ids[order]
        shortlists = Shortlists(self._members, self._starts, row_starts)
        return ids, rows.nearest_among(centers, ids, shortlists, ids if exclude_own else None)

    def renew(self, backend: Backend, metric: Cost, centers: Array) -> None:
        k = centers.shape[0]
        rows = as_rows(backend, metric, centers)
        self._listings = np.empty((k, LISTED_CELLS), np.uint16)
        for part in spans(k, len(self.cells), TILE):
            costs = backend.to_host(rows.distances(self.cells, np.arange(part.start, part.stop)))
            self._listings[part] = _lowest(costs, LISTED_CELLS)
        self._make_lists()

    def follow(self, moved: np.ndarray, beside: np.ndarray) -> None:
        self._listings[moved] = self._listings[beside]
        self._make_lists()

    def _make_lists(self) -> None:
        order, starts = _grouped(self._listings.ravel(), len(self.cells))
        self._members = (order // LISTED_CELLS).astype(np.int32)
        self._starts = np.unique(starts)
        self._in_use = self.cells[np.diff(starts) > 0]


def cell_count(k: int) -> int:
    """How many cells serve k centers; 0 if every row may as well meet them all."""
    return round(CELLS * math.sqrt(k)) if k > LISTED_CENTERS else 0


def as_rows(backend: Backend, metric: Cost, centers: Array) -> Rows:
    return backend.load(centers, None, Geometry(metric, unit=metric == "cosine"))


def _lowest(costs: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's lowest costs. A column's number replaces the last bits of its cost, and so parts ties.

    Sorting those keys is quicker than `argpartition`, whose choice among ties also depends on the CPU.
    """
    mask = (1 << costs.shape[1].bit_length()) - 1
    keys = costs.view(np.int64) & ~mask
    keys |= np.arange(costs.shape[1])
    keys.sort()
    return keys[:, :count] & mask


def _grouped(groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts these group numbers, and where each group then starts."""
    order = np.argsort(groups.astype(np.min_scalar_type(count), copy=False), kind="stable")
    return order, np.concatenate([[0], np.bincount(groups, minlength=count).cumsum()])
