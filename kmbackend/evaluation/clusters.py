"""The clusters that labels stand for: their sizes and means. Every row counts once, whatever its weight in a fit."""

from dataclasses import dataclass

import numpy as np

from kmbackend.backends.grid import Grid
from kmbackend.backends.protocol import Array, Geometry, Rows, Totals
from kmbackend.backends.reference.tracker import mean_centres
from kmbackend.sources import Source


@dataclass(frozen=True, eq=False)
class Clusters:
    """Clusters numbered from 0, none of them empty, on the host. A row with the label -1 is left out of scores."""

    labels: np.ndarray
    sizes: np.ndarray
    means: np.ndarray

    @property
    def k(self) -> int:
        return len(self.sizes)

    @property
    def n(self) -> int:
        return int(self.sizes.sum())

    @classmethod
    def of(cls, source: Source, labels: np.ndarray, means: np.ndarray | None = None) -> "Clusters":
        """`labels` count from 0, or are -1. `means` saves a pass over the rows, if a fit already has them."""
        sizes = np.bincount(labels + 1, minlength=1 + (0 if means is None else len(means)))[1:]
        if not (used := sizes > 0).all():
            labels = np.append(np.cumsum(used) - 1, -1)[labels]
            sizes, means = sizes[used], None if means is None else means[used]
        labels = labels.astype(np.int32, copy=False)
        return cls(labels, sizes, _means(source, labels, len(sizes)) if means is None else means)


def _means(source: Source, labels: np.ndarray, k: int) -> np.ndarray:
    grid = Grid.covering(source.summary, None, source.dtype.itemsize > 4)
    sums, mass = (sum(parts[1:], parts[0]) for parts in zip(*source.map(_totals, labels, k, grid), strict=True))
    return mean_centres(np, "euclidean", sums, mass, np.zeros(1))


def _totals(rows: Rows, labels: np.ndarray, k: int, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    backend, totals = rows.backend, Totals.zeros(rows.backend, grid, k, rows.d)
    (rows if rows.sample_weight is None else as_euclidean(rows)).accumulate(totals, block_labels(rows, labels))
    return backend.to_host(totals.sums), backend.to_host(totals.mass)


def as_euclidean(rows: Rows) -> Rows:
    """The same stored rows, unweighted, with squared Euclidean distances for costs."""
    geometry = Geometry("euclidean", "mean", rows.geometry.unit)
    if rows.geometry == geometry and rows.sample_weight is None:
        return rows
    return rows.backend.load(rows.matrix, None, geometry, rows.start)


def block_labels(rows: Rows, labels: np.ndarray) -> Array:
    """This block's part of the labels of all rows (the last axis), on its device."""
    return rows.backend.asarray(np.ascontiguousarray(labels[..., rows.start : rows.start + rows.n]))
