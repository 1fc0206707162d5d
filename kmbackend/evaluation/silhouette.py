"""The silhouette: how much nearer a row is, on average, to its own cluster than to the next one."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import reduce
from itertools import groupby
from operator import add
from typing import Any

import numpy as np

from kmbackend.backends.protocol import Array, Backend, Rows
from kmbackend.engine.randomness import stream
from kmbackend.evaluation.clusters import Clusters, sum_of_pieces
from kmbackend.numerics.blas import one_blas_thread
from kmbackend.numerics.chunking import spans
from kmbackend.sources import ByRow, Source

EXACT_ROWS = 4096
# On larger input, some probes are compared with a sample of rows, which grows with k so that it holds clusters.
SAMPLE_ROWS = 1024
SAMPLE_ROWS_A_CLUSTER = 16
SAMPLED_PAIRS = 1 << 20
FEWEST_PROBES = 256
PROBES_A_PASS = 8  # over a large sample, these take little longer than one
ROUNDING = 2.0**-49  # one minus a unit row's product with itself can be this much
TOLERANCE = 2.0**-24  # the most that rounding may move the larger of the two mean distances, as a share of it
PRODUCT_CLUSTERS = 128  # up to here, a matrix product is the quickest way to add distances by cluster


def silhouettes(source: Source, partitions: list[Clusters], seed: int, exact: bool) -> list[dict[str, Any]]:
    """Each partition's `silhouette`, and `silhouette_sample` if it is the mean over only that many rows."""
    if source.geometry.metric == "cosine":
        return [{"silhouette": value} for value in _cosine(source, partitions)]
    scores = []
    whole = exact or source.n <= EXACT_ROWS
    for size, group in groupby(partitions, lambda clusters: source.n if whole else _sample_size(source.n, clusters.k)):
        random = stream(seed, "silhouette", size)
        ids = None if size == source.n else np.sort(random.choice(source.n, size, replace=False))
        count = size if whole else max(SAMPLED_PAIRS // size, FEWEST_PROBES)
        probes = np.sort(random.choice(size, count, replace=False))
        labels = [clusters.labels if ids is None else clusters.labels[ids] for clusters in group]
        note = {} if whole else {"silhouette_sample": count}
        values = _pairwise(source.gather() if exact else source.sample(ids), probes, labels, source.working_bytes)
        scores += [{"silhouette": value} | note for value in values]
    return scores


def silhouette_work(n: int, metric: str) -> float:
    """About how many more centers a fit could score in the silhouette's time. It helps to choose the back end."""
    if metric.startswith("cosine"):
        return 0
    return (n if n <= EXACT_ROWS else SAMPLED_PAIRS / max(EXACT_ROWS, n)) / 4


def _sample_size(n: int, k: int) -> int:
    """A power of two, so that a sweep needs few samples, and a k has the same one alone as in company."""
    return min(n, max(SAMPLE_ROWS, 1 << (SAMPLE_ROWS_A_CLUSTER * k - 1).bit_length()))


def _widths(xp: Any, total: Array, other: Array, size: Array) -> Array:
    """Silhouettes, from each row's summed distance to its cluster, mean distance to the next, and cluster size."""
    own = total / xp.where(size > 1, size - 1, 1)
    larger = xp.maximum(own, other)
    return (other - own) / xp.where((size > 1) & (larger > 0), larger, xp.inf)


def _cosine(source: Source, partitions: list[Clusters]) -> list[float]:
    """A unit row's mean cosine distance to a cluster is one minus its product with the cluster's mean."""
    labels = ByRow([clusters.labels for clusters in partitions])
    known = [(c.means, c.sizes) for c in partitions]
    sums = sum(source.map(_cosine_sums, known, labels, source.working_bytes))
    return [float(total) / clusters.n for total, clusters in zip(np.asarray(sums), partitions, strict=True)]


def _cosine_sums(
    rows: Rows, clusters: list[tuple[np.ndarray, np.ndarray]], partitions: list[np.ndarray], spare: float
) -> np.ndarray:
    return np.array([_cosine_sum(rows, *own, labels, spare) for own, labels in zip(clusters, partitions, strict=True)])


def _cosine_sum(rows: Rows, means: np.ndarray, sizes: np.ndarray, labels: np.ndarray, spare: float) -> np.ndarray:
    backend = rows.backend
    centers = rows.backend.asarray(means)
    xp = rows.xp
    padded_sizes = backend.asarray(np.append(0.0, sizes))  # the label -1 has the first

    def total(part: slice, ids: np.ndarray | None) -> np.ndarray:
        own = backend.asarray(labels[part])
        found = rows.nearest(centers, ids, own, runner_up=True)
        near, far = (xp.where(costs < ROUNDING, 0.0, costs) for costs in (found.costs, found.runner_up_costs))
        size = xp.take(padded_sizes, own + 1)
        return backend.to_host(xp.sum(_widths(xp, near * size, far, size)))

    return sum_of_pieces(total, rows, 2, len(means), spare)


class _Labelling:
    """One partition of the sample."""

    def __init__(self, backend: Backend, labels: np.ndarray):
        _, self.labels, self.sizes = np.unique(labels, return_inverse=True, return_counts=True)
        self._xp = backend.xp
        self._add = _adder(backend, self.labels, self.sizes)
        self._labels = backend.asarray(self.labels)
        self._sizes = backend.asarray(self.sizes, backend.xp.float64)
        self._clusters = backend.asarray(np.arange(len(self.sizes)))

    def measure(self, probes: Array, limbs: list[Array]) -> tuple[Array, Array]:
        """Each probe's summed distance to its own cluster, and its mean distance to the next."""
        xp = self._xp
        sums = reduce(add, map(self._add, reversed(limbs)))
        own = xp.take(self._labels, probes)[:, None]
        others = xp.where(own == self._clusters, xp.inf, sums / self._sizes)
        return xp.take_along_axis(sums, own, axis=1)[:, 0], xp.min(others, axis=1)


def _pairwise(sample: Rows, probes: np.ndarray, partitions: list[np.ndarray], spare: float) -> list[float | None]:
    """The probes' mean silhouette within the sample, for several labellings of it. They share the distances.

    One limb serves unless some row is so far away that the distances which count are lost beside it.
    """
    labellings = [_Labelling(sample.backend, labels) for labels in partitions]
    sizes = np.array([each.sizes[each.labels[probes]] for each in labellings])
    widths = np.zeros(sizes.shape)
    doubtful = sizes > 1
    limbs = 1
    while doubtful.any():
        places = np.flatnonzero(doubtful.any(axis=0))
        totals, others, errors = _measure(sample, probes[places], labellings, limbs, spare)
        size = sizes[:, places]
        with np.errstate(invalid="ignore"):  # a sample may hold only one cluster
            widths[:, places] = np.where(doubtful[:, places], _widths(np, totals, others, size), widths[:, places])
        doubtful[:, places] &= errors > TOLERANCE * np.maximum(totals / size, others)
        limbs *= 2
    return [float(own.mean()) if len(each.sizes) > 1 else None for own, each in zip(widths, labellings, strict=True)]


def _measure(
    sample: Rows, probes: np.ndarray, labellings: list[_Labelling], limbs: int, spare: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both (labellings, probes) results of `measure`, and the most by which each probe's distances were rounded."""
    backend = sample.backend
    xp = sample.xp
    ids = backend.asarray(probes)

    def compare(part: slice) -> Array:
        distances = sample.distances(None, ids[part])
        if sample.geometry.metric == "euclidean":
            distances = np.sqrt(distances, out=distances) if xp is np else xp.sqrt(distances)
        pieces, errors = _split(xp, distances, limbs)
        return xp.stack([errors, *(result for each in labellings for result in each.measure(ids[part], pieces))])

    tile = max(backend.memory.tile, int(min(PROBES_A_PASS * sample.n * limbs, spare / 32)))
    parts = list(spans(len(probes), sample.n * limbs, tile))
    with one_blas_thread() if len(parts) > 1 else nullcontext():
        tiles = backend.executor.map(compare, parts, max(1, int(spare // (32 * tile))))
    found = backend.to_host(xp.concat(tiles, axis=1))
    return found[1::2], found[2::2], found[0]


def _split(xp: Any, rest: Array, count: int) -> tuple[list[Array], Array]:
    """Distances as limbs, each so coarse that a probe's sum is exact in any order; and a bound on what is left over."""
    limbs: list[Array] = []
    while True:
        peaks = xp.max(xp.abs(rest) if limbs else rest, axis=1, keepdims=True)
        constants = peaks * (2.0 * rest.shape[1])
        if len(limbs) == count - 1:
            rest += constants
            rest -= constants
            return [*limbs, rest], constants[:, 0] * 2.0**-52
        limbs.append((rest + constants) - constants)
        rest -= limbs[-1]


def _adder(backend: Backend, labels: np.ndarray, sizes: np.ndarray) -> Callable[[Array], Array]:
    """A function that adds up the columns of a tile by cluster."""
    xp = backend.xp
    if len(sizes) <= PRODUCT_CLUSTERS:
        members = backend.asarray((labels[:, None] == np.arange(len(sizes))).astype(np.float64))
        return lambda tile: tile @ members
    order = backend.asarray(np.argsort(labels))
    ends = backend.asarray(np.append(0, np.cumsum(sizes)))

    def add_sorted(tile: Array) -> Array:
        running = xp.take(xp.cumulative_sum(xp.take(tile, order, axis=1), axis=1, include_initial=True), ends, axis=1)
        return running[:, 1:] - running[:, :-1]

    return add_sorted
