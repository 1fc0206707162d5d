from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.cluster import KMeans as Sklearn
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import kmbackend as kmb
from kmbackend.backends.array_api import ArrayBackend
from kmbackend.contract import oracle

GEOMETRIES = [("euclidean", "auto"), ("cosine", "auto"), ("manhattan", "auto"), ("manhattan", "mean")]


def short_documents(seed):
    """1,200 documents in 4 topics, each with 3 of its topic's 100 words and 7 of 2,000 shared ones."""
    rng = np.random.default_rng(seed)
    topics = rng.integers(4, size=1200)
    words = [[*100 * t + rng.choice(100, 3, replace=False), *400 + rng.choice(2000, 7, replace=False)] for t in topics]
    return sp.csr_array((np.ones(12000), np.ravel(words), np.arange(0, 12001, 10)), shape=(1200, 2400)), topics


def grid_of_blobs(side, each, seed=0):
    rng = np.random.default_rng(seed)
    classes = rng.permutation(np.arange(side * side).repeat(each))
    return np.stack(np.divmod(classes, side), axis=1) + 0.1 * rng.normal(size=(len(classes), 2)), classes


def awkward(seed):
    """Few rows, with zero rows, repeats, and weights from zero to dominant."""
    rng = np.random.default_rng(seed)
    n, d = rng.integers(20, 90), rng.integers(2, 30)
    X = (rng.normal(size=(n, d)) * (rng.random((n, d)) < 0.5))[rng.integers(n, size=n)]
    X[0] = 0
    weights = rng.choice([0, 0.01, 1, 1, 1, 3, 50], n) if seed % 2 else None
    return X, weights, int(rng.integers(2, 8))


@pytest.mark.parametrize("seed", range(2))
def test_finds_the_topics_of_short_documents(backend, seed):
    X, topics = short_documents(seed)
    plain = kmb.KMeans(4, metric="cosine", random_state=seed, refine=False).fit(X)
    refined = kmb.KMeans(4, metric="cosine", random_state=seed).fit(X)
    assert adjusted_rand_score(topics, plain.labels_) < 0.7
    assert adjusted_rand_score(topics, refined.labels_) > 0.98


def test_finds_the_topics_of_short_documents_held_dense():
    X, topics = short_documents(3)
    assert kmb.fit(X.toarray(), 4, topics, "cosine").scores["ari"] > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_finds_the_topics_of_short_documents_under_idf_with_restarts(seed):
    X, topics = short_documents(seed)
    X.data *= np.log(1200 / np.bincount(X.indices)[X.indices])
    assert kmb.fit(X, 4, topics, "cosine", random_state=seed).scores["ari"] > 0.98


@pytest.mark.parametrize(("metric", "center"), [pair for pair in GEOMETRIES if pair[0] != "cosine"])
def test_moves_centers_to_clusters_that_lack_one(backend, layout, metric, center):
    X, classes = grid_of_blobs(4, 25)
    options = {"metric": metric, "center": center, "init": "random", "n_init": 1}
    assert kmb.fit(layout(X), 16, classes, refine=False, **options).scores["ari"] < 0.95
    assert kmb.fit(layout(X), 16, classes, **options).scores["ari"] == 1


def test_moves_centers_under_cosine(backend, layout):
    rng = np.random.default_rng(0)
    classes = np.arange(12).repeat(20)
    X = (np.eye(12)[classes] + 0.03 * rng.normal(size=(240, 12))) * rng.uniform(1, 9, (240, 1))
    start = X[[0, 1, 2, 3, *range(20, 180, 20)]]
    assert kmb.fit(layout(X), 12, classes, "cosine", init=start).scores["ari"] < 0.95
    assert kmb.fit(layout(X), 12, classes, "cosine", init=start, refine=True).scores["ari"] == 1


def test_a_large_input_keeps_its_small_far_cluster(backend):
    X, classes = grid_of_blobs(3, 8000)
    X, classes = np.vstack([X, [[60, 60], [60, 61]]]), np.append(classes, [9, 9])
    options = {"init": np.vstack([X[classes == 0][:9], [60, 60]]), "tol": 1e-3}
    assert adjusted_rand_score(classes, kmb.KMeans(10, **options).fit(X).labels_) < 0.95
    model = kmb.KMeans(10, refine=True, random_state=0, **options).fit(X)
    assert adjusted_rand_score(classes, model.labels_) > 0.999
    assert np.count_nonzero(model.labels_ == model.labels_[-1]) == 2
    np.testing.assert_array_equal(model.labels_, oracle.nearest(X, model.cluster_centers_))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("n", [3, 4, 9])
def test_hardly_more_rows_than_centers(backend, metric, n):
    X = np.random.default_rng(n).normal(size=(n, 3))
    run = kmb.fit(X, n - 1, metric=metric, init="random", n_init=1)
    rows = oracle.seen(X, metric)
    pairs = (rows[list(pair)] for pair in combinations(range(n), 2))
    least = min(oracle.costs(pair, [oracle.center_of(pair, metric)], metric).sum() for pair in pairs)
    assert len(set(run.labels)) == n - 1
    # Under Manhattan the price of a merge is only estimated.
    assert run.objective == pytest.approx(least, rel=0.1 if metric == "manhattan" else 1e-9)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("metric", "center"), GEOMETRIES)
def test_never_raises_the_objective_and_ends_where_lloyd_would_stay(backend, layout, metric, center, seed):
    X, weights, k = awkward(seed)
    options = {"metric": metric, "center": center, "sample_weight": weights, "n_init": 1, "tol": 0}
    plain, run = (kmb.fit(layout(X), k, refine=refine, **options) for refine in (False, True))
    rows, weights = oracle.seen(X, metric), np.ones(len(X)) if weights is None else weights
    costs, labelled = oracle.costs(rows, run.centers, metric), run.labels >= 0
    own = costs[np.arange(len(X)), run.labels]
    assert run.objective <= plain.objective
    assert run.objective == pytest.approx((weights * own)[labelled].sum())
    np.testing.assert_allclose(own[labelled], costs.min(axis=1)[labelled], atol=1e-12)
    np.testing.assert_array_equal(labelled, X.any(axis=1) | (metric != "cosine"))
    assert np.bincount(run.labels[labelled], weights[labelled], k).min() > 0
    if metric != "manhattan":
        means = [np.average(rows, axis=0, weights=weights * (run.labels == j)) for j in range(k)]
        np.testing.assert_allclose(run.centers, oracle.seen(means, metric), atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_every_back_end_gives_the_bytes_of_the_reference(backend, layout, use_backend, metric):
    noise = np.random.default_rng(1).normal(size=(200, 64))  # whole numbers would add alike in any order
    X = layout((load_digits().data[:200] + noise).astype(np.float32))
    run = kmb.fit(X, 12, metric=metric, n_init=1)
    assert run.objective < kmb.fit(X, 12, metric=metric, n_init=1, refine=False).objective
    use_backend(ArrayBackend)
    assert kmb.fit(X, 12, metric=metric, n_init=1).centers.tobytes() == run.centers.tobytes()


@pytest.mark.parametrize("max_iter", [1, 3, 8, 12, 20])
def test_keeps_to_max_iter(max_iter):
    X = np.random.default_rng(2).normal(size=(300, 5))
    plain, run = (kmb.fit(X, 5, n_init=1, max_iter=max_iter, refine=refine) for refine in (False, True))
    assert plain.n_iter <= run.n_iter <= max_iter
    if not plain.converged:
        assert (run.objective, run.stop) == (plain.objective, "max_iter")
    if not run.converged:
        assert run.n_iter == max_iter


def test_trial_moves_bring_one_fit_to_the_best_of_many_restarts():
    X = load_digits().data
    best = min(Sklearn(10, n_init=1, random_state=seed).fit(X).inertia_ for seed in range(20))
    excess = [kmb.KMeans(10, random_state=seed).fit(X).inertia_ / best - 1 for seed in range(16)]
    assert max(excess) < 5e-4
