import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.evaluation.outliers import _left_out
from kmbackend.models import shifted


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_left_out_distances_are_those_of_brute_force(metric):
    X = np.random.default_rng(0).normal(1, 1, (7, 5))
    X /= np.linalg.norm(X, axis=1, keepdims=True)

    def distance(row, others):
        mean = others.mean(axis=0)
        return np.linalg.norm(row - mean) if metric == "euclidean" else 1 - row @ mean / np.linalg.norm(mean)

    near = np.array([distance(row, X) for row in X])
    wanted = [distance(X[i], np.delete(X, i, axis=0)) for i in range(7)]
    np.testing.assert_allclose(_left_out(near, np.full(7, 7), near.mean(), metric), wanted)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "cosine-similarity"])
def test_few_new_rows_are_marked_even_by_small_clusters_and_foreign_rows_are(metric):
    random = np.random.default_rng(0)
    means = 2 * random.normal(size=(50, 100))
    X = means[np.arange(4000) % 50] + random.normal(size=(4000, 100))
    known = X[np.arange(4000) % 50 < 40]
    model = kmb.cluster(known[:400], 40, init=means[:40], metric=metric).model
    assert 0.005 < kmb.apply_model(model, known[400:]).outlier.mean() < 0.06
    assert kmb.apply_model(model, X[np.arange(4000) % 50 >= 40]).outlier.all()


def test_a_small_wide_cluster_is_not_all_outliers():
    random = np.random.default_rng(0)
    X = np.concatenate([random.normal(0, 1, (3000, 2)), random.normal(200, 10, (60, 2))])
    assert kmb.cluster(X, 2, init=X[[0, -1]]).rows.outlier[3000:].mean() < 0.25


@pytest.mark.parametrize("k", [2, 10, 200])
def test_chance_seldom_shifts_a_share(k):
    random = np.random.default_rng(0)
    shares = random.dirichlet(np.full(k, 5))
    draws = [shifted(random.multinomial(5000, shares), random.multinomial(9000, shares)).any() for _ in range(500)]
    assert np.mean(draws) < 0.02
