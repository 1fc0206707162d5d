"""How many rows each class shares with each cluster."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kmbackend.errors import InputError
from kmbackend.evaluation.labels import Groups, encode

MAX_DENSE_CELLS = 1 << 28


@dataclass(frozen=True, eq=False)
class Contingency:
    """The non-zero cells of the table with a row for each class and a column for each cluster, in row order."""

    classes: np.ndarray  # the rows' names
    clusters: np.ndarray  # the columns' names
    row: np.ndarray
    column: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, classes: Groups, clusters: Groups) -> "Contingency":
        if len(classes.codes) != len(clusters.codes):
            raise InputError(f"there are {len(classes.codes)} classes in y, but {len(clusters.codes)} labels")
        cells, counts = tally(classes.codes * len(clusters) + clusters.codes, len(classes) * len(clusters))
        row, column = np.divmod(cells, len(clusters))
        return cls(classes.names, clusters.names, row, column, counts)

    @property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.row, self.count).astype(np.int64)

    @property
    def cluster_sizes(self) -> np.ndarray:
        return np.bincount(self.column, self.count).astype(np.int64)

    def toarray(self, k: int | None = None) -> np.ndarray:
        """The table as int64. With `k`, the columns are the clusters 0 to k - 1, empty ones included, and not -1."""
        column, width = (self.column, len(self.clusters)) if k is None else (self.clusters[self.column], k)
        if len(self.classes) * width > MAX_DENSE_CELLS:
            raise InputError(f"a table of {len(self.classes)} classes by {width} clusters is too large; use its cells")
        table = np.zeros((len(self.classes), width), np.int64)
        kept = column >= 0
        table[self.row[kept], column[kept]] = self.count[kept]
        return table


def tally(cells: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct indices into a table of `size` cells, and their counts. A mostly empty table is never laid out."""
    if size > 2 * len(cells):
        return np.unique(cells, return_counts=True)
    counts = np.bincount(cells)
    (filled,) = counts.nonzero()
    return filled, counts[filled]


def contingency(y: Any, labels: Any) -> Contingency:
    """The table of the classes `y` against the clusters `labels`. `toarray()` gives it as a plain array."""
    return Contingency.of(encode(y, "y"), encode(labels))
