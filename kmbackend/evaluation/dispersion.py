"""Calinski-Harabasz and Davies-Bouldin: how tight clusters are, against how far apart. Both are Euclidean."""

import math

import numpy as np

from kmbackend.backends.protocol import Backend, Geometry, Rows
from kmbackend.backends.reference.arithmetic import spans
from kmbackend.evaluation.clusters import Clusters, as_euclidean, block_labels
from kmbackend.sources import Source

PAIRS_AT_ONCE = 1 << 20


def dispersion_scores(source: Source, partitions: list[Clusters]) -> list[dict[str, float]]:
    """Both scores for each partition, from one pass over the rows."""
    firsts = np.cumsum([0] + [clusters.k for clusters in partitions]).tolist()
    labels = np.stack([np.where(c.labels < 0, -1, c.labels + at) for c, at in zip(partitions, firsts, strict=False)])
    means = np.concatenate([clusters.means for clusters in partitions])
    squares = np.concatenate(source.map(_squared_distances, means, labels), axis=1)
    return [
        {
            "calinski_harabasz": _calinski_harabasz(clusters, float(own.sum())),
            "davies_bouldin": _davies_bouldin(source.backend, clusters, np.sqrt(own)),
        }
        for clusters, own in zip(partitions, squares, strict=True)
    ]


def _squared_distances(rows: Rows, means: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return rows.backend.to_host(as_euclidean(rows).costs(means, block_labels(rows, labels)))


def _calinski_harabasz(clusters: Clusters, within: float) -> float:
    offsets = clusters.means - clusters.means[0]
    offsets -= np.einsum("j,jd->d", clusters.sizes / clusters.n, offsets)
    between = float(np.sum(clusters.sizes * np.einsum("jd,jd->j", offsets, offsets)))
    if within == 0:
        return math.inf if between else 0.0
    return between / within * (clusters.n - clusters.k) / (clusters.k - 1)


def _davies_bouldin(backend: Backend, clusters: Clusters, distances: np.ndarray) -> float:
    """Like scikit-learn, this passes over a pair of clusters with the same mean."""
    xp = backend.xp
    spread = backend.asarray(np.bincount(clusters.labels + 1, distances)[1:] / clusters.sizes)
    means = backend.load(clusters.means, None, Geometry())
    worst = []
    for part in spans(clusters.k, clusters.k, PAIRS_AT_ONCE):
        gaps = xp.sqrt(means.distances(means.matrix, np.arange(part.start, part.stop)))
        ratios = (spread[part][:, None] + spread) / xp.where(gaps > 0, gaps, xp.inf)
        worst.append(backend.to_host(xp.max(ratios, axis=1)))
    return float(np.concatenate(worst).mean())
