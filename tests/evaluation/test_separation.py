import numpy as np
import pytest

from kmbackend.evaluation.clusters import Clusters
from kmbackend.evaluation.separation import Separation
from kmbackend.options import Options
from kmbackend.sources import open_source


def excess(X, labels):
    with open_source(X, Options()) as source:
        return Separation(source, np.ones(source.n, bool), 0).excess(Clusters.of(source, labels))


@pytest.mark.parametrize(("n", "k", "tolerance"), [(2000, 4, 0.02), (20_000, 80, 0.08)])
def test_it_is_the_shrinking_of_the_scatter_less_the_entropy(backend, layout, n, k, tolerance):
    random = np.random.default_rng(0)
    labels = random.integers(k, size=n)
    X = random.normal(size=(k, 2))[labels] * 20 + random.normal(size=(n, 2)) + 1000
    means, shares = np.array([X[labels == j].mean(axis=0) for j in range(k)]), np.bincount(labels) / n
    ratio = np.linalg.det(np.cov(X.T)) / np.linalg.det(np.cov((X - means[labels]).T))
    assert excess(layout(X), labels) == pytest.approx(np.log(ratio) / 2 + shares @ np.log(shares), abs=tolerance)


def test_random_labels_in_many_dimensions_gain_nothing():
    assert excess(np.random.default_rng(0).normal(size=(100, 2000)), np.arange(100) % 4) < -np.log(4)


def test_clusters_with_one_mean_are_not_separated():
    assert excess(np.array([[-1.0], [1], [-2], [2]]), np.array([0, 0, 1, 1])) == -np.inf
