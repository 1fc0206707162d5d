import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kmbackend.evaluation import neighbors
from kmbackend.evaluation.neighbors import NeighborGraph
from kmbackend.options import Options
from kmbackend.sources import open_source


def graph_of(X, metric="euclidean", usable=None):
    with open_source(X, Options(metric)) as source:
        return NeighborGraph(source, np.ones(source.n, bool) if usable is None else usable, 0)


@pytest.mark.parametrize(
    ("metric", "name"), [("euclidean", "sqeuclidean"), ("manhattan", "cityblock"), ("cosine", "cosine")]
)
def test_cohesion_is_that_of_brute_force(backend, layout, metric, name):
    X = np.random.default_rng(0).normal(size=(260, 5))
    labels = (X[:, 0] > 0.5) + 2 * (X[:, 1] > 0)
    graph = graph_of(layout(X), metric)
    nearest = np.argsort(cdist(X, X, name), axis=1)[:, 1:]
    chance = ((np.bincount(labels) / 260) ** 2).sum()
    inside = np.array([np.mean(labels[nearest[:, :size]] == labels[:, None]) for size in (16, 8, 4)])
    assert graph.cohesion(labels) == pytest.approx((inside - chance) / (1 - chance))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_duplicates_lend_random_labels_no_cohesion(layout, metric):
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 5)).repeat(3, axis=0)
    assert graph_of(layout(X), metric).cohesion(random.integers(4, size=200).repeat(3)).max() < 0.1


def test_the_sample_is_bounded_and_holds_only_usable_rows():
    X = np.random.default_rng(0).normal(size=(9000, 2))
    graph = graph_of(X, usable=np.arange(9000) % 2 == 0)
    assert len(graph.ids) == neighbors.SAMPLE_ROWS
    assert not (graph.ids % 2).any()


@pytest.mark.parametrize("n", [1, 2, 40])
def test_rows_that_are_all_alike_have_no_neighbors(n):
    assert not graph_of(np.ones((n, 3))).cohesion(np.arange(n) % 2).any()
