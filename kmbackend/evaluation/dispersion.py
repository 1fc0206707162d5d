"""Calinski-Harabasz and Davies-Bouldin: how tight clusters are, against how far apart. Both are Euclidean."""

import math

import numpy as np

from kmbackend.backends.protocol import Array, Backend, Rows
from kmbackend.evaluation.clusters import Clusters, sum_of_pieces
from kmbackend.evaluation.overlap import worst_overlaps
from kmbackend.numerics.chunking import spans
from kmbackend.sources import ByRow, Source
from kmbackend.sources.means import as_euclidean

TILE = 1 << 17  # values of means at a time, on every back end, so that the sums are the same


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
    between = _scatter_between(clusters.means, clusters.sizes)
    within = float(squares.sum())
    if within:
        ratio = between / within
    elif between:
        ratio = math.inf
    else:
        ratio = 0.0
    return {
        "calinski_harabasz": ratio * (clusters.n - clusters.k) / (clusters.k - 1),
        "davies_bouldin": float(worst_overlaps(backend, clusters.means, distances / clusters.sizes).mean()),
    }


def _scatter_between(means: np.ndarray, sizes: np.ndarray) -> float:
    """Measured from the largest cluster's mean, so that nothing cancels on rows far from the origin."""
    origin = means[sizes.argmax()]
    parts = list(spans(len(means), means.shape[1], TILE))
    middle = sum(np.einsum("i,ij->j", sizes[part], means[part] - origin) for part in parts) / sizes.sum()
    offsets = (means[part] - origin - middle for part in parts)
    squares = np.concatenate([np.einsum("ij,ij->i", tile, tile) for tile in offsets])
    return float(np.sum(sizes * squares))
