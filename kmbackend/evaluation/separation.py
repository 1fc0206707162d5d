"""Whether clusters are more than slices of one cloud.

Naming a row's cluster takes H nats, the entropy of the cluster sizes. By the rate-distortion bound, no partition of
Gaussian rows buys more than it spends, whatever their covariance: (1/2) log(det total / det within) <= H, for the
total and within-cluster scatter. A uniform box just reaches that bound. Groups with gaps between them beat it.
"""

import math

import numpy as np

from kmbackend.backends.protocol import Geometry, Rows
from kmbackend.engine.randomness import draw_among, stream
from kmbackend.evaluation.clusters import Clusters
from kmbackend.numerics.blas import one_blas_thread
from kmbackend.numerics.lazy import cached_property
from kmbackend.sources import Source
from kmbackend.sources.means import as_euclidean

SAMPLE_ROWS = 2048
LANDMARKS = 64  # scatter is measured in the span of at most this many means
FLAT = 1e-12  # a variance under this share of the largest is rounding
# Random labels would gain by chance, and chosen labels gain more: these many times as much.
MEAN_CHANCE = 1.5
SCATTER_CHANCE = 4.0


class Separation:
    """Measures the partitions of one source, on one sample of its rows."""

    def __init__(self, source: Source, usable: np.ndarray, seed: int):
        """`usable` marks the rows that may be drawn."""
        self.source = source
        self.ids = draw_among(usable, SAMPLE_ROWS, stream(seed, "separation"))

    @cached_property
    def sample(self) -> Rows:
        return as_euclidean(self.source.sample(None if len(self.ids) == self.source.n else self.ids))

    @one_blas_thread()
    def excess(self, clusters: Clusters) -> float:
        """The nats by which the clusters beat the bound, after an allowance for chance. Noise gives 0 or less."""
        labels = clusters.labels[self.ids]
        shares = clusters.sizes / clusters.n
        if not 1 < clusters.k < clusters.n:
            return -math.inf
        clusters = clusters.loaded()
        backend = self.sample.backend
        marks = np.argsort(-clusters.sizes, kind="stable")[:LANDMARKS]
        worker = backend.for_work(clusters.k * len(marks) * clusters.means.shape[1])
        means, rows = (
            points.backend.to_host(points.distances(clusters.means[marks]))
            for points in (worker.load(clusters.means, None, Geometry()), self.sample)
        )
        rows = rows - means[labels]
        axes = _axes(means[marks])
        offsets = (means - shares @ means) @ axes
        residuals = rows @ axes
        variances, turn = np.linalg.eigh(offsets.T @ (offsets * shares[:, None]))
        if not len(variances):
            return -math.inf
        # In many dimensions, a row is near its mean merely because it is part of that mean. Take its part out.
        own_part = MEAN_CHANCE * rows.mean() / clusters.n
        between = variances * np.maximum(1 - own_part / variances, 0) ** 2
        within = np.einsum("ia,ib->ab", *[residuals @ turn] * 2) / len(rows)
        within += np.eye(len(within)) * (FLAT * max(variances[-1], within.max()))
        gain = np.linalg.slogdet(within + np.diag(between)).logabsdet - np.linalg.slogdet(within).logabsdet
        chance = SCATTER_CHANCE * len(between) * (clusters.k - 1) / (clusters.n - clusters.k)
        return float((gain - chance) / 2 + shares @ np.log(shares))


def _axes(squares: np.ndarray) -> np.ndarray:
    """The matrix that turns squared distances to some points into coordinates in their span (classical scaling)."""
    centering = np.eye(len(squares)) - 1 / len(squares)
    values, vectors = np.linalg.eigh(centering @ squares @ centering / -2)
    kept = values > FLAT * values[-1]
    return np.asarray(centering @ vectors[:, kept] / (-2 * np.sqrt(values[kept])))
