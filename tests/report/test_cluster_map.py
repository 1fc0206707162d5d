import numpy as np
import pytest
from scipy.spatial.distance import cdist

import kmbackend as kmb
from kmbackend.report.cluster_map import cluster_map


def test_two_columns_are_drawn_as_they_are(layout):
    X = np.random.default_rng(0).normal(size=(20, 2))
    run = kmb.fit(X, 3, n_init=1)
    np.testing.assert_allclose(cluster_map(layout(X), run, run.labels).points, X)


def test_two_clusters_are_drawn_on_the_principal_axes(layout):
    X = 50 + np.random.default_rng(0).normal(size=(100, 5)) * [1, 9, 1, 4, 1]
    run = kmb.fit(X, 2, n_init=1)
    left, values, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    np.testing.assert_allclose(
        abs(cluster_map(layout(X), run, run.labels).points), abs(left * values)[:, :2], atol=1e-6
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_equally_distant_clusters_stay_apart(metric, layout):
    y = np.repeat(np.arange(7), 30)
    X = np.eye(7, 20)[y] + np.random.default_rng(0).normal(0, 0.03, (210, 20))
    run = kmb.fit(X, 7, metric=metric, init=np.eye(7, 20))
    points = cluster_map(layout(X), run, run.labels).points
    middles = np.array([points[y == cluster].mean(axis=0) for cluster in range(7)])
    np.testing.assert_array_equal(cdist(points, middles).argmin(axis=1), y)


def test_large_input_is_sampled_and_rows_without_a_cluster_are_left_out(monkeypatch):
    monkeypatch.setattr("kmbackend.report.cluster_map.MAX_POINTS", 10)
    X = np.random.default_rng(0).normal(size=(40, 4)) * (np.arange(40) % 2)[:, None]
    run = kmb.fit(X, 3, metric="cosine", n_init=1)
    flat = cluster_map(X, run, run.labels)
    assert 0 < len(flat.points) == len(flat.rows) <= 10
    assert (flat.rows % 2 == 1).all()
