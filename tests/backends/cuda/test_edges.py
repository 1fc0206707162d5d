"""Every kernel once, on shapes that end inside a tile. It is short, so that it can run under the sanitizers."""

import numpy as np
import pytest
import scipy.sparse as sp

from kmbackend.backends.cuda.module import SHARED_RUNS, Kernels, SearchVariant, signatures
from kmbackend.backends.protocol import Geometry, Shortlists
from tests.backends.cuda.test_partial_rows import assert_bounds_hold, assert_right_as_a_few_centers_jump, move, uniform
from tests.backends.cuda.test_state import GEOMETRIES, Twins, blobs


@pytest.mark.parametrize(
    ("store", "dtype"),
    [(np.asarray, np.float32), (np.asarray, np.float16), (sp.csr_array, np.float64)],
    ids=["dense", "float16", "csr"],
)
def test_every_kernel(kernels, store, dtype, monkeypatch, screens_at_any_size):
    launched, launch = set(), Kernels.blocks
    monkeypatch.setattr(Kernels, "blocks", lambda self, name, *rest: launched.add(name) or launch(self, name, *rest))
    for n, d, k, geometry in [
        (1, 1, 1, Geometry()),
        (35, 131, 3, Geometry("euclidean", unit=True)),
        (131, 20, 66, Geometry("cosine", unit=True)),
        (1027, 3, 4, Geometry("manhattan", "median")),
    ]:
        X = store(np.round(blobs(n, d) / 2).astype(dtype))
        twins = Twins(kernels, X, geometry, [k, 1], np.arange(n) % 3 + 0.5)
        twins.step()
        twins.step()
        twins.state.fast_forward(twins.centers, kernels.zeros(2) + 1, 1, 0.0)
        rows, reference, ids = twins.state.rows, twins.sides[1][0].rows, np.array([n - 1, 0])
        np.testing.assert_array_equal(kernels.to_host(rows.distances(None, ids)), reference.distances(None, ids))
        centers = reference.take(ids[[0, 1, 0, 0]])
        np.testing.assert_array_equal(kernels.to_host(rows.nearest(centers, ids)), reference.nearest(centers, ids))
        with monkeypatch.context() as small:
            small.setattr(kernels, "unscreened_products", np.inf)
            np.testing.assert_array_equal(kernels.to_host(rows.nearest(centers)), reference.nearest(centers))
        lists = Shortlists(np.array([1, 2, 3, 0], np.int32), np.array([0, 3, 4]), np.array([0, 1, 2]))
        found, expected = (side.nearest_among(centers, ids, lists) for side in (rows, reference))
        np.testing.assert_array_equal(kernels.to_host(found), expected)
        found, expected = (side.sides(centers, centers[::-1] / 2, np.array([3, -1]), ids) for side in (rows, reference))
        np.testing.assert_array_equal(kernels.to_host(found), expected)
        assert kernels.to_host(twins.state.run_labels(1)).max() <= 0
        for strip in (8, 128):
            found, expected = (side.costs(centers[:1], None, strip=strip) for side in (rows, reference))
            np.testing.assert_array_equal(kernels.to_host(found), expected)
        labels, values = np.arange(n) % k, np.arange(n) / 4
        np.testing.assert_array_equal(rows.cluster_sums(labels, values, k), np.bincount(labels, values, k))
    assert set(rows.kernels.signatures) - launched <= ({"origin_costs"} if store is np.asarray else set())


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=lambda geometry: geometry.metric)
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array], ids=["dense", "csr"])
def test_ragged_partial_rows(kernels, store, geometry, many):
    X = uniform(530 * many, 5)
    X[3] = 0
    assert_right_as_a_few_centers_jump(Twins(kernels, store(X), geometry, [3, 75]), 1)


def test_ragged_lists_of_several_runs_and_chunks(kernels, monkeypatch, many):
    """Most of one run's centers are fast, so that its partial rows meet them all, and two small runs share a pass."""
    monkeypatch.setattr("kmbackend.backends.cuda.module.MOST_BLOCKS", 2 * many)  # so that every kernel has to loop
    twins = Twins(kernels, uniform(2100 * many, 3), Geometry(), [66, 4, 70, 5, 67])
    screen = twins.state.screen
    twins.step(update=False)
    move(twins, 0, np.where(np.arange(66) % 9, 0, 0.9))
    move(twins, 1, np.ones(4))
    move(twins, 2, np.where(np.arange(70) % 9, 0.02, 0))
    move(twins, 3, np.ones(5))
    move(twins, 4, np.where(np.arange(67) % 9, 0, 0.2))
    twins.step(update=False)
    assert_bounds_hold(twins)
    assert twins.host(screen.counts)[SHARED_RUNS] == 2
    assert twins.host(screen.partial_rows)[::2].all()


def test_sums_of_many_clusters_are_spread_over_many_threads(kernels, monkeypatch):
    rows = kernels.load(blobs(4, 2), None, Geometry())
    threads = []
    launch = Kernels.threads
    monkeypatch.setattr(
        Kernels, "threads", lambda self, name, count, *rest: threads.append(count) or launch(self, name, count, *rest)
    )
    labels, values = np.arange(2000) % 600, np.arange(2000) / 4
    np.testing.assert_array_equal(rows.cluster_sums(labels, values, 600), np.bincount(labels, values))
    assert threads[0] > 32


def test_every_kernel_of_the_search(kernels, monkeypatch):
    """Their check at first use has ragged shapes, and reaches them all."""
    launched, launch = set(), Kernels.blocks
    monkeypatch.setattr(Kernels, "blocks", lambda self, name, *rest: launched.add(name) or launch(self, name, *rest))
    monkeypatch.setattr("kmbackend.backends.cuda.backend._proved", set())
    kernels.batch_table(1, 1, np.zeros(1))
    assert launched == set(signatures(SearchVariant()))
