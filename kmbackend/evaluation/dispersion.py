"""Calinski-Harabasz and Davies-Bouldin: how tight clusters are, against how far apart. Both are Euclidean."""

import math

import numpy as np

from kmbackend.backends.protocol import Array, Backend, Geometry, Matrix, Rows
from kmbackend.evaluation.clusters import Clusters, sum_of_pieces
from kmbackend.numerics.chunking import spans
from kmbackend.sources import ByRow, Source
from kmbackend.sources.means import as_euclidean

# Many means of sparse rows are sparse too, and comparing them as such is far less work.
SPARSE_CLUSTERS = 128
SPARSE_SHARE = 0.05


def dispersion_scores(source: Source, partitions: list[Clusters]) -> list[dict[str, float]]:
    """Both scores for each partition, from one pass over the rows."""
    means = np.concatenate([clusters.means for clusters in partitions])
    firsts = np.cumsum([0] + [clusters.k for clusters in partitions[:-1]]).tolist()
    labels = ByRow([clusters.labels for clusters in partitions])
    sums = sum(source.map(_distance_sums, means, firsts, labels, source.working_bytes))
    return [
        _scores(source.backend, clusters, *own)
        for clusters, own in zip(partitions, np.split(sums, firsts[1:], axis=1), strict=True)
    ]


def _distance_sums(
    rows: Rows, means: np.ndarray, firsts: list[int], partitions: list[np.ndarray], spare: float
) -> np.ndarray:
    """For each of the stacked means, the sum of its rows' squared distances, and the sum of their distances."""
    centers = rows.backend.asarray(means)
    rows = as_euclidean(rows)
    xp = rows.xp
    offsets = rows.backend.asarray(np.array(firsts, np.int32)[:, None])

    def sums(part: slice, ids: np.ndarray | None) -> np.ndarray:
        own = xp.stack([rows.backend.asarray(labels[part]) for labels in partitions])
        stacked = xp.where(own < 0, own, own + offsets)
        squares = xp.reshape(rows.costs(centers, stacked, ids), (-1,))
        stacked = xp.reshape(xp.where(own < 0, 0, stacked), (-1,))  # a row with no cluster costs nothing
        return np.array([_sums_by_label(rows, stacked, each, len(means)) for each in (squares, xp.sqrt(squares))])

    return sum_of_pieces(sums, rows, len(partitions), len(means), spare)


def _sums_by_label(rows: Rows, labels: Array, values: Array, clusters: int) -> np.ndarray:
    found = rows.cluster_sums(labels, values, clusters)
    if found is not None:
        return found
    return np.bincount(rows.backend.to_host(labels), rows.backend.to_host(values), clusters)


def _scores(backend: Backend, clusters: Clusters, squares: np.ndarray, distances: np.ndarray) -> dict[str, float]:
    """Both follow from the distances between means, and so neither cancels on rows far from the origin."""
    xp = backend.xp
    k = clusters.k
    spread = backend.asarray(distances / clusters.sizes)
    shares = backend.asarray(clusters.sizes / clusters.n)
    means = backend.load(_compact(clusters.means), None, Geometry())
    found = []
    for part in spans(k, k, backend.memory.tile):
        gaps = means.distances(None, np.arange(part.start, part.stop))
        # Like scikit-learn, Davies-Bouldin passes over a pair of clusters with the same mean.
        ratios = (spread[part][:, None] + spread) / xp.where(gaps > 0, xp.sqrt(gaps), xp.inf)
        found.append(backend.to_host(xp.stack([xp.max(ratios, axis=1), xp.sum(gaps * shares, axis=1)])))
    worst, apart = np.concatenate(found, axis=1)
    between = float(np.sum(clusters.sizes * apart)) / 2
    within = float(squares.sum())
    if within:
        ratio = between / within
    elif between:
        ratio = math.inf
    else:
        ratio = 0.0
    return {"calinski_harabasz": ratio * (clusters.n - k) / (k - 1), "davies_bouldin": float(worst.mean())}


def _compact(means: np.ndarray) -> Matrix:
    if len(means) < SPARSE_CLUSTERS or np.count_nonzero(means) > SPARSE_SHARE * means.size:
        return means
    from scipy.sparse import csr_array

    return csr_array(means)
