import numpy as np
import pytest
from sklearn.cluster import kmeans_plusplus
from sklearn.datasets import make_blobs

from kmbackend.contract import oracle
from kmbackend.engine.seeding.sample import draw_sample
from kmbackend.engine.seeding.seeder import Seeder
from kmbackend.options import Options
from kmbackend.sources import open_source


def starts(X, k, restarts, method="k-means++", weights=None):
    with open_source(X, Options(), weights) as source:
        return [source.backend.to_host(start) for start in Seeder(source, method, 0).starts(k, restarts)]


@pytest.mark.parametrize("n", [2000, 20_000], ids=["all rows", "sampled"])
def test_as_good_as_scikit_learn_s_greedy_seeding(backend, n):
    X = make_blobs(n, 6, centers=25, random_state=0)[0]
    ours = starts(X, 25, list(range(12)))
    theirs = [kmeans_plusplus(X, 25, random_state=seed)[0] for seed in range(12)]
    costs = [np.mean([oracle.costs(X[:2000], start).min(axis=1).sum() for start in side]) for side in (ours, theirs)]
    assert costs[0] < 1.1 * costs[1]


@pytest.mark.parametrize("method", ["k-means++", "random"])
def test_a_start_is_distinct_weighted_rows_whatever_its_company(backend, layout, method):
    X, weights = np.random.default_rng(0).normal(size=(200, 3)), np.arange(200) % 2
    together = starts(layout(X), 20, [0, 1, 2], method, weights)
    np.testing.assert_array_equal(starts(layout(X), 20, [2], method, weights)[0], together[2])
    for start in together:
        assert len({tuple(row) for row in start} & {tuple(row) for row in X[1::2]}) == 20


def test_the_sample_stands_for_the_input_and_holds_far_rows(backend):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(100_000, 2)), rng.integers(0, 3, 100_000).astype(float)
    X[77_777], weights[77_777] = 300, 1
    with open_source(X, Options(), weights) as source:
        sample = draw_sample(source, 0, 500)
        rows, stands_for = (source.backend.to_host(array) for array in (sample.rows.matrix, sample.weights))
    assert rows.max() == 300
    assert stands_for.sum() == pytest.approx(weights.sum(), rel=0.05)
    assert stands_for @ rows**2 == pytest.approx(weights @ X**2, rel=0.1)


def test_rounds_cover_many_clusters_better_than_scikit_learn_s_greedy_seeding():
    X = make_blobs(3000, 8, centers=120, random_state=0)[0]
    ours = starts(X, 120, list(range(8)))
    theirs = [kmeans_plusplus(X, 120, random_state=seed)[0] for seed in range(8)]
    costs = [np.mean([oracle.costs(X, start).min(axis=1).sum() for start in side]) for side in (ours, theirs)]
    assert costs[0] < costs[1]


def test_rounds_reach_rows_on_every_scale_and_repeat_none_while_others_are_left(backend, layout):
    X = np.repeat(8.0 ** np.arange(60), 3)[:, None]
    for k in 60, 70:
        (start,) = starts(layout(X), k, [0])
        assert len(start) == k
        assert set(start[:60, 0]) == set(X[:, 0])
