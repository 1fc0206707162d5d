"""Davies-Bouldin's term for each cluster: the most, over its rivals, of their two spreads over the gap between means.

Many clusters are put into groups of like spread. The nearest mean of a group then bounds the overlap with all of it,
and a back end finds a nearest mean far sooner than exact gaps. Only the groups that could hold the worst rival are
measured, which is two or three for most clusters. The result is that of measuring every pair.
"""

from typing import Any

import numpy as np

from kmbackend.backends.protocol import Array, Backend, Geometry, Matrix
from kmbackend.numerics.chunking import spans

GROUP = 512
FEWEST_GROUPS = 4  # with fewer, bounds would rule out too little
BOUNDS = 1 << 22  # held at once
MARGIN = 1 - 1e-9  # the gap between sparse means rounds differently from either side
# Many means of sparse rows are sparse too, and comparing them as such is far less work.
SPARSE_CLUSTERS = 128
SPARSE_SHARE = 0.05


def worst_overlaps(backend: Backend, means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Like scikit-learn, this passes over a pair of clusters with the same mean."""
    k = len(means)
    if k < FEWEST_GROUPS * GROUP:
        every = np.arange(k)
        return _measure(backend, means, spreads, every, every)
    order = np.argsort(spreads, kind="stable")
    groups = [order[part] for part in spans(k, 1, GROUP)]
    doubts = [_in_doubt(backend, means, spreads, groups, part) for part in spans(k, len(groups), BOUNDS)]
    worst = np.zeros(k)
    for group, parts in zip(groups, zip(*doubts, strict=True), strict=True):
        ids = np.concatenate(parts)
        worst[ids] = np.maximum(worst[ids], _measure(backend, means, spreads, ids, group))
    return worst


def _in_doubt(
    backend: Backend, means: np.ndarray, spreads: np.ndarray, groups: list[np.ndarray], part: slice
) -> list[np.ndarray]:
    """For each group, those clusters of `part` whose worst rival it may hold. A cluster's own group is one such."""
    rows = backend.load(_compact(means[part]), None, Geometry())
    own = spreads[part]
    reached = np.zeros(rows.n)
    bounds = []
    for group in groups:
        centers = backend.asarray(means[group])
        nearest = rows.nearest(centers)
        squares = backend.to_host(rows.costs(centers, nearest))
        reached = np.maximum(reached, _overlaps(np, own + spreads[group][backend.to_host(nearest)], squares))
        bounds.append(np.where(squares > 0, _overlaps(np, own + spreads[group].max(), squares), np.inf))
    # Two clusters without spread, such as single rows, have the bound 0 and need no measuring.
    return [part.start + np.flatnonzero((bound >= reached * MARGIN) & (bound > 0)) for bound in bounds]


def _measure(
    backend: Backend, means: np.ndarray, spreads: np.ndarray, ids: np.ndarray, rivals: np.ndarray
) -> np.ndarray:
    """The worst overlap of each of the clusters `ids` with any of `rivals`."""
    backend = backend.for_work(len(ids) * len(rivals) * means.shape[1])
    xp = backend.xp
    rows = backend.load(_compact(means if len(rivals) == len(means) else means[rivals]), None, Geometry())
    theirs = backend.asarray(spreads[rivals])[:, None]
    found = []
    for part in spans(len(ids), max(rows.n, rows.d // 16), backend.memory.tile):
        squares = rows.distances(backend.asarray(means[ids[part]]))
        overlaps = _overlaps(xp, theirs + backend.asarray(spreads[ids[part]]), squares)
        found.append(backend.to_host(xp.max(overlaps, axis=0)))
    return np.concatenate(found)


def _overlaps(xp: Any, spreads: Array, squares: Array) -> Array:
    return spreads / xp.where(squares > 0, xp.sqrt(squares), xp.inf)


def _compact(means: np.ndarray) -> Matrix:
    if len(means) < SPARSE_CLUSTERS or np.count_nonzero(means) > SPARSE_SHARE * means.size:
        return means
    from scipy.sparse import csr_array

    return csr_array(means)
