"""The clusters that labels stand for: their sizes and means. Every row counts once, whatever its weight in a fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from kmbackend.backends.grid import Grid
from kmbackend.backends.protocol import Backend, Geometry, Matrix, Rows, Totals
from kmbackend.backends.reference.arithmetic import spans
from kmbackend.backends.reference.tracker import mean_centres
from kmbackend.sources import ByRow, Source
from kmbackend.sources.budget import require

PIECE_ROWS = 1 << 20
PIECE_BYTES = 40  # for each row and run


@dataclass(frozen=True, eq=False)
class Clusters:
    """Clusters numbered from 0, none of them empty, on the host. A row with the label -1 is left out of scores."""

    source: Source
    labels: np.ndarray
    sizes: np.ndarray
    stored_means: Matrix | None  # as `Source.widen` stores them, if a fit had them
    loaded_means: np.ndarray | None = None

    @property
    def means(self) -> np.ndarray:
        """Dense, on the columns in use. Unless they are `loaded`, they are made anew each time."""
        if self.loaded_means is not None:
            return self.loaded_means
        if self.stored_means is not None:
            return self.source.narrow(self.stored_means)
        return _means(self.source, self.labels, self.k)

    def loaded(self) -> "Clusters":
        return replace(self, loaded_means=self.means)

    @property
    def k(self) -> int:
        return len(self.sizes)

    @property
    def n(self) -> int:
        return int(self.sizes.sum())

    @classmethod
    def of(cls, source: Source, labels: np.ndarray, means: Matrix | None = None) -> "Clusters":
        """`labels` count from 0, or are -1. `means` saves a pass over the rows, if a fit already has them."""
        sizes = np.bincount(labels + 1)[1:]
        if not (used := sizes > 0).all():
            labels, sizes = source.keep(np.append(np.cumsum(used) - 1, -1).astype(np.int32)[labels]), sizes[used]
        labels = labels.astype(np.int32, copy=False)
        return cls(source, labels, sizes, means if means is not None and means.shape[0] == len(sizes) else None)


def _means(source: Source, labels: np.ndarray, k: int) -> np.ndarray:
    grid = Grid.covering(source.summary, None, source.dtype.itemsize > 4)
    require(8 * k * source.d * (grid.limbs + 2), f"scoring {k} clusters on {source.d} columns", "use fewer of either")
    totals, means = source.fold(_totals, ByRow(labels), k, grid), np.empty((k, source.d))
    for part in spans(k, source.d, Backend.tile):
        means[part] = mean_centres(np, "euclidean", totals.sums[part], totals.mass[part], np.zeros(1))
    return means


@dataclass(frozen=True)
class _HostTotals:
    sums: np.ndarray
    mass: np.ndarray

    def __add__(self, other: "_HostTotals") -> "_HostTotals":
        return _HostTotals(self.sums + other.sums, self.mass + other.mass)


def _totals(rows: Rows, labels: np.ndarray, k: int, grid: Grid) -> _HostTotals:
    backend, totals = rows.backend, Totals.zeros(rows.backend, grid, k, rows.d)
    (rows if rows.sample_weight is None else as_euclidean(rows)).accumulate(totals, labels)
    return _HostTotals(backend.to_host(totals.sums), backend.to_host(totals.mass))


def as_euclidean(rows: Rows) -> Rows:
    """The same stored rows, unweighted, with squared Euclidean distances for costs."""
    geometry = Geometry("euclidean", "mean", rows.geometry.unit)
    if rows.geometry == geometry and rows.sample_weight is None:
        return rows
    return rows.backend.load(rows.matrix, None, geometry, rows.start)


def sum_of_pieces(
    function: Callable[[slice, np.ndarray | None], np.ndarray], rows: Rows, runs: int, clusters: int, spare: float
) -> np.ndarray:
    """Add up `function` of runs of a block's rows, given as a slice and as ids (None for all).

    Pieces keep per-row temporaries small, and run on as many threads as `spare` bytes allow, with the same result.
    """
    size = min(rows.backend.tile, PIECE_ROWS)
    most = int(spare // (PIECE_BYTES * runs * size + 16 * clusters * rows.d))

    def of_piece(part: slice) -> np.ndarray:
        return function(part, None if part.stop - part.start == rows.n else np.arange(part.start, part.stop))

    return reduce(np.add, rows.backend.side_by_side(of_piece, list(spans(rows.n, 1, size)), max(most, 1)))
