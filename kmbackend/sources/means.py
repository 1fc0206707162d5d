"""Exact, unweighted sums and means of labelled rows, which are the same bytes however the rows are cut into blocks."""

from dataclasses import dataclass

import numpy as np

from kmbackend.backends.memory import TILE
from kmbackend.backends.protocol import Geometry, Rows, Totals
from kmbackend.numerics.centers import mean_centers
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.exact_sums import ExactSum


@dataclass(frozen=True)
class HostTotals:
    sums: np.ndarray
    cluster_weights: np.ndarray

    def __add__(self, other: "HostTotals") -> "HostTotals":
        return HostTotals(self.sums + other.sums, self.cluster_weights + other.cluster_weights)

    def means(self) -> np.ndarray:
        k, _, d = self.sums.shape
        means = np.empty((k, d))
        for part in spans(k, d, TILE):
            means[part] = mean_centers(np, "euclidean", self.sums[part], self.cluster_weights[part], np.zeros(1))
        return means


def block_totals(rows: Rows, labels: np.ndarray, k: int, exact_sum: ExactSum) -> HostTotals:
    backend = rows.backend
    totals = Totals.zeros(rows.backend, exact_sum, k, rows.d)
    (rows if rows.sample_weight is None else as_euclidean(rows)).accumulate(totals, labels)
    return HostTotals(backend.to_host(totals.sums), backend.to_host(totals.cluster_weights))


def block_sum(rows: Rows, exact_sum: ExactSum) -> HostTotals:
    """The totals of one cluster that has every row."""
    return block_totals(as_euclidean(rows), np.zeros(rows.n, np.int32), 1, exact_sum)


def block_scatter(rows: Rows, mean: np.ndarray) -> float:
    return float(rows.xp.sum(as_euclidean(rows).costs(mean, None, strip=128)))


def as_euclidean(rows: Rows) -> Rows:
    """The same stored rows, unweighted, with squared Euclidean distances for costs."""
    geometry = Geometry("euclidean", "mean", rows.geometry.unit)
    if rows.geometry == geometry and rows.sample_weight is None:
        return rows
    return rows.backend.load(rows.matrix, None, geometry, rows.start)
