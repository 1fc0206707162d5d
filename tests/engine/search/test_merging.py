import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, ward

from kmbackend.engine.search import merging

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("count", [1, 12, 28])
def test_equals_scipy_on_repeated_points(monkeypatch, count, offset):
    monkeypatch.setattr(merging, "NOISE", 0)
    rng = np.random.default_rng(count)
    points, sizes = rng.normal(size=(30, 4)) + offset, rng.integers(1, 6, 30)
    rows = points.repeat(sizes, axis=0)
    groups = fcluster(ward(rows), 30 - count, "maxclust")
    expected = [rows[groups == group].mean(axis=0) for group in dict.fromkeys(groups)]
    found = merging.merged(points, sizes.astype(float), count, "euclidean", RNG)
    np.testing.assert_allclose(found - offset, np.array(expected) - offset, atol=1e-5)


def test_an_empty_cluster_goes_first_and_moves_nothing():
    found = merging.merged(np.array([[9.0], [0.0], [0.5]]), np.array([0.0, 1.0, 1.0]), 1, "euclidean", RNG)
    assert sorted(found.ravel()) == [0, 0.5]


def test_the_closest_pairs_are_found_among_thousands():
    points = np.stack(np.divmod(np.arange(1600.0), 40), axis=1)
    twins = RNG.choice(1600, merging.MOST_MERGES, replace=False)
    centers = np.vstack([points, points[twins] + 0.02])
    found = merging.merged(centers, np.ones(len(centers)), len(twins), "euclidean", RNG)
    points[twins] += 0.01
    np.testing.assert_allclose(found, points)


def test_manhattan_cares_less_for_a_far_row():
    centers, sizes = np.array([[0.0], [1.0], [30.0]]), np.array([200.0, 200.0, 1.0])
    assert merging.merged(centers, sizes, 1, "euclidean", RNG)[1] == 30
    assert merging.merged(centers, sizes, 1, "manhattan", RNG)[1] < 2
