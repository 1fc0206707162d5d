"""Ward's merging of clusters, from their centers and sizes alone. It runs on the host."""

from typing import Any

import numpy as np

from kmbackend.numerics.blas import one_blas_thread
from kmbackend.numerics.chunking import spans

MOST_MERGES = 256  # in one call
NOISE = 0.05  # in the logarithm of each pair's price, so that a second try differs and rounding breaks no tie
TILE = 1 << 20  # prices held at once


def merged(centers: np.ndarray, sizes: np.ndarray, count: int, metric: str, rng: np.random.Generator) -> np.ndarray:
    """The centers that are left after merging the cheapest pair `count` times. A pair takes its first one's place.

    Under cosine the results are not of unit length.
    """
    # Distances come from products, which keep more digits about a point in the data than about the origin.
    points = centers if metric == "cosine" else centers - centers[sizes.argmax()]
    ids = _candidates(points, sizes, metric)
    points = points if len(ids) == len(points) else points[ids]
    size = sizes[ids]
    gram = _products(points, points)
    squares = gram.diagonal()  # a view, which follows the merges
    noise = np.exp(NOISE * rng.standard_normal(gram.shape))
    prices = _prices(squares[:, None] + squares - 2 * gram, size[:, None], size, metric) * noise
    np.fill_diagonal(prices, np.inf)
    left = dict(enumerate(centers))
    gone = np.zeros(len(ids))
    for _ in range(count):
        a, b = sorted(divmod(int(prices.argmin()), len(ids)))
        total = size[a] + size[b]
        share = size[b] / total if total else 0.0
        left[ids[a]] = left[ids[a]] + share * (left.pop(ids[b]) - left[ids[a]])
        gram[a] += share * (gram[b] - gram[a])
        gram[:, a] += share * (gram[:, b] - gram[:, a])
        size[a] = total
        gone[b] = np.inf
        prices[a] = prices[:, a] = _prices(squares[a] + squares - 2 * gram[a], total, size, metric) * noise[a] + gone
        prices[b] = prices[:, b] = prices[a, a] = np.inf
    return np.stack(list(left.values()))


def _prices(squares: np.ndarray, one: Any, other: np.ndarray, metric: str) -> np.ndarray:
    """How much the objective rises when clusters of these sizes and squared distances merge; exact if Euclidean."""
    squares = np.maximum(squares, 0.0)
    return (np.sqrt(squares) if metric == "manhattan" else squares) * (one / np.maximum(one + other, 1e-300) * other)


def _candidates(points: np.ndarray, sizes: np.ndarray, metric: str) -> np.ndarray:
    """The clusters of the cheapest pairs: few enough for a square matrix, and enough for the most merges."""
    count = len(points)
    if count <= 4 * MOST_MERGES:
        return np.arange(count)
    squares = np.einsum("kd,kd->k", points, points)
    least = np.empty(count)
    partners = np.empty(count, int)
    for part in spans(count, count, TILE):
        apart = squares[part, None] + squares - 2 * _products(points[part], points)
        prices = _prices(apart, sizes[part, None], sizes, metric)
        np.fill_diagonal(prices[:, part], np.inf)
        least[part] = prices.min(axis=1)
        partners[part] = prices.argmin(axis=1)
    cheapest = np.argsort(least, kind="stable")[: 2 * MOST_MERGES]
    return np.union1d(cheapest, partners[cheapest])


def _products(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    with one_blas_thread():
        return one @ other.T
