"""The silhouette: how much nearer a row is, on average, to its own cluster than to the next one."""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import groupby
from typing import Any

import numpy as np

from kmbackend.backends.blas import one_blas_thread
from kmbackend.backends.protocol import Array, Backend, Rows
from kmbackend.backends.reference.arithmetic import spans
from kmbackend.engine.randomness import stream
from kmbackend.evaluation.clusters import Clusters, sum_of_pieces
from kmbackend.sources import ByRow, Source

EXACT_ROWS = 4096
# On larger input, a sample of probes is compared with a pool of rows, which grows with k so that it holds clusters.
POOL_ROWS, POOL_ROWS_A_CLUSTER = 1024, 16
SAMPLED_PAIRS, FEWEST_PROBES = 1 << 20, 256
ROUNDING = 2.0**-49  # one minus a unit row's product with itself can be this much
PRODUCT_CLUSTERS = 128  # up to here, a matrix product is the quickest way to add distances by cluster


def silhouettes(source: Source, partitions: list[Clusters], seed: int, exact: bool) -> list[dict[str, Any]]:
    """Each partition's `silhouette`, and `silhouette_sample` if it is the mean over only that many rows."""
    if source.geometry.metric == "cosine":
        return [{"silhouette": value} for value in _cosine(source, partitions)]
    scores = []
    whole = exact or source.n <= EXACT_ROWS
    for size, group in groupby(partitions, lambda clusters: source.n if whole else _pool_size(source.n, clusters.k)):
        random = stream(seed, "silhouette", size)
        pool = None if size == source.n else np.sort(random.choice(source.n, size, replace=False))
        count = size if whole else max(SAMPLED_PAIRS // size, FEWEST_PROBES)
        probes = np.sort(random.choice(size, count, replace=False))
        labels = [clusters.labels if pool is None else clusters.labels[pool] for clusters in group]
        sample = {} if whole else {"silhouette_sample": count}
        values = _pairwise(source.gather(pool), probes, labels, source.working_bytes)
        scores += [{"silhouette": value} | sample for value in values]
    return scores


def silhouette_work(n: int, metric: str) -> float:
    """About how many more centres a fit could score in the silhouette's time. It helps to choose the back end."""
    if metric.startswith("cosine"):
        return 0
    return (n if n <= EXACT_ROWS else SAMPLED_PAIRS / max(EXACT_ROWS, n)) / 4


def _pool_size(n: int, k: int) -> int:
    """A power of two, so that a sweep needs few pools, and a k has the same one alone as in company."""
    return min(n, max(POOL_ROWS, 1 << (POOL_ROWS_A_CLUSTER * k - 1).bit_length()))


def _widths(total: np.ndarray, other: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Silhouettes, from each row's summed distance to its cluster, mean distance to the next, and cluster size."""
    own = total / np.maximum(size - 1, 1)
    larger = np.maximum(own, other)
    return np.asarray(np.divide(other - own, larger, out=np.zeros_like(own), where=(size > 1) & (larger > 0)))


def _cosine(source: Source, partitions: list[Clusters]) -> list[float]:
    """A unit row's mean cosine distance to a cluster is one minus its product with the cluster's mean."""
    labels, known = ByRow([clusters.labels for clusters in partitions]), [(c.means, c.sizes) for c in partitions]
    sums = sum(source.map(_cosine_sums, known, labels, source.working_bytes))
    return [float(total) / clusters.n for total, clusters in zip(np.asarray(sums), partitions, strict=True)]


def _cosine_sums(
    rows: Rows, clusters: list[tuple[np.ndarray, np.ndarray]], partitions: list[np.ndarray], spare: float
) -> np.ndarray:
    return np.array([_cosine_sum(rows, *own, labels, spare) for own, labels in zip(clusters, partitions, strict=True)])


def _cosine_sum(rows: Rows, means: np.ndarray, sizes: np.ndarray, labels: np.ndarray, spare: float) -> np.ndarray:
    backend, centres = rows.backend, rows.backend.asarray(means)

    def total(part: slice, ids: np.ndarray | None) -> np.ndarray:
        own = backend.asarray(labels[part])
        costs = backend.to_host(rows.costs(centres, rows.xp.stack([own, rows.nearest(centres, ids, own)]), ids))
        costs[costs < ROUNDING] = 0
        size = np.append(sizes, 0)[labels[part]]
        return _widths(costs[0] * size, costs[1], size).sum()

    return sum_of_pieces(total, rows, 2, len(means), spare)


def _pairwise(pool: Rows, probes: np.ndarray, partitions: list[np.ndarray], spare: float) -> list[float | None]:
    """The probes' mean silhouette within the pool, for several labellings of it. They share the distances."""
    backend, xp = pool.backend, pool.xp
    codes, sizes = zip(*(np.unique(p, return_inverse=True, return_counts=True)[1:] for p in partitions), strict=True)
    adders = [_adder(backend, labels, size) for labels, size in zip(codes, sizes, strict=True)]
    totals, others = np.empty((2, len(partitions), len(probes)))

    def compare(part: slice) -> None:
        distances = _summable_distances(pool, probes[part])
        for run, (labels, size, add) in enumerate(zip(codes, sizes, adders, strict=True)):
            sums, own = add(distances), backend.asarray(labels[probes[part], None])
            means = sums / backend.asarray(size, xp.float64)
            is_own = own == backend.asarray(np.arange(len(size)))
            totals[run, part] = backend.to_host(xp.take_along_axis(sums, own, axis=1))[:, 0]
            others[run, part] = backend.to_host(xp.min(xp.where(is_own, xp.inf, means), axis=1))

    parts = list(spans(len(probes), pool.n, backend.tile))
    # BLAS's own threads would spin after each product, on the cores that the next distances need.
    with one_blas_thread() if len(parts) > 1 else nullcontext():
        backend.side_by_side(compare, parts, max(1, int(spare // (32 * backend.tile))))
    return [
        float(_widths(total, other, size[labels[probes]]).mean()) if len(size) > 1 else None
        for total, other, labels, size in zip(totals, others, codes, sizes, strict=True)
    ]


def _summable_distances(pool: Rows, probes: np.ndarray) -> Array:
    """Distances without the last bits that a probe's sum would lose, so that any order adds to the same bytes."""
    xp, distances = pool.xp, pool.between(probes)
    if pool.geometry.metric == "euclidean":
        distances = np.sqrt(distances, out=distances) if xp is np else xp.sqrt(distances)
    _, exponents = np.frexp(pool.backend.to_host(xp.max(distances, axis=1, keepdims=True)) * pool.n)
    constants = pool.backend.asarray(np.ldexp(1.0, exponents))
    distances += constants
    distances -= constants
    return distances


def _adder(backend: Backend, labels: np.ndarray, sizes: np.ndarray) -> Callable[[Array], Array]:
    """A function that adds up the columns of a tile by cluster."""
    xp = backend.xp
    if len(sizes) <= PRODUCT_CLUSTERS:
        members = backend.asarray((labels[:, None] == np.arange(len(sizes))).astype(np.float64))
        return lambda tile: tile @ members
    order, ends = backend.asarray(np.argsort(labels)), backend.asarray(np.append(0, np.cumsum(sizes)))

    def add(tile: Array) -> Array:
        running = xp.take(xp.cumulative_sum(xp.take(tile, order, axis=1), axis=1, include_initial=True), ends, axis=1)
        return running[:, 1:] - running[:, :-1]

    return add
