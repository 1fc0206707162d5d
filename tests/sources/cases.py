"""Inputs and comparisons that the tests of blocked sources share."""

import uuid
from functools import partial
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from kmbackend.sources.shards import Shard, Shards

GEOMETRIES = [
    {"metric": "euclidean"},
    {"metric": "cosine"},
    {"metric": "manhattan"},
    {"metric": "manhattan", "center": "mean", "normalize": True},
]
# Uneven, with empty pieces first, last and in between.
CUTS = [0, 0, 1, 130, 130, 137, 420, 600, 600]


def blobs(n=600, d=8, seed=0):
    """Overlapping groups with many zeros, a column that nothing uses and a zero row."""
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(5, d)) * 2)[rng.integers(5, size=n)] + rng.normal(size=(n, d))
    X[rng.random((n, d)) < 0.3] = 0
    X[:, 2] = X[7] = 0
    return X.astype(np.float32)


def pieces(X, cuts=CUTS):
    return [X[start:stop] for start, stop in pairwise(cuts)]


def _noted(reads, place, rows):
    reads.append(place)
    return rows.copy()


def encoded(parts, reads=None):
    """Shards that must be decoded, which note each read in `reads`."""
    reads = [] if reads is None else reads
    return Shards(
        Shard(f"part-{i}", rows.shape, rows.dtype, partial(_noted, reads, i, rows), getattr(rows, "nnz", None))
        for i, rows in enumerate(parts)
    )


def chunked(X):
    """A Dask array with empty chunks, which declares them dense even if they are not."""
    import dask.array as da  # the other cases also serve on machines that have a card and no Dask

    name = f"rows-{uuid.uuid4().hex}"
    graph = {(name, i, 0): part for i, part in enumerate(pieces(X))}
    return da.Array(graph, name, (tuple(np.diff(CUTS).tolist()), X.shape[1:]), X.dtype)


def dense(X):
    return X.toarray() if sp.issparse(X) else np.asarray(X)


def assert_same_run(found, expected):
    np.testing.assert_array_equal(np.asarray(found.labels), expected.labels)
    np.testing.assert_array_equal(found.centers, expected.centers)
    assert (found.n_iter, found.stop) == (expected.n_iter, expected.stop)
    np.testing.assert_allclose(found.objective, expected.objective, rtol=1e-12)
    for name, score in expected.scores.items():
        assert found.scores[name] == score or abs(found.scores[name] - score) <= 1e-9 * abs(score), name
