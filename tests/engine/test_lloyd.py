import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.backends.protocol import LloydState
from kmbackend.contract import oracle
from kmbackend.engine.lloyd import converge
from kmbackend.engine.runs import RunBatch, Stop
from kmbackend.options import Options
from kmbackend.sources import open_source

GEOMETRIES = [("euclidean", "auto"), ("cosine", "auto"), ("manhattan", "auto"), ("manhattan", "mean")]


def overlapping(seed, n=300, d=7):
    """Groups that overlap, so that Lloyd's loop has work to do, with a third of the values zero."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) + 2 * rng.normal(size=(4, d))[rng.integers(4, size=n)]
    return X * (rng.random((n, d)) > 1 / 3)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("metric", "center"), GEOMETRIES)
def test_equals_brute_force_from_the_same_start(backend, layout, metric, center, seed):
    X = overlapping(seed)
    run = kmb.fit(layout(X), 5, metric=metric, center=center, init=X[:5], tol=0, max_iter=40)
    rows = oracle.seen(X, metric)
    labels, centers = oracle.lloyd(rows, X[:5], metric, center, max_iter=40)
    np.testing.assert_array_equal(run.labels, labels)
    np.testing.assert_allclose(run.centers, centers, atol=1e-12)
    assert run.objective == pytest.approx(oracle.costs(rows, centers, metric).min(axis=1)[labels >= 0].sum())


@pytest.mark.parametrize(
    ("options", "stop"), [({"tol": 0}, "stable"), ({"tol": 0.02}, "tol"), ({"tol": 0, "max_iter": 3}, "max_iter")]
)
def test_stops_where_scikit_learn_does_and_says_why(backend, layout, options, stop):
    from sklearn.cluster import KMeans

    X = np.random.default_rng(0).normal(size=(500, 3))
    run = kmb.fit(layout(X), 6, init=X[:6], **options)
    peer = KMeans(6, init=X[:6], n_init=1, **options).fit(X)
    assert (run.stop, run.n_iter, run.converged) == (stop, peer.n_iter_, stop != "max_iter")
    np.testing.assert_array_equal(run.labels, peer.labels_)
    np.testing.assert_array_equal(run.labels, oracle.nearest(X, run.centers))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_weights_equal_repeated_rows(backend, layout, metric):
    X = overlapping(4)
    weights = np.random.default_rng(4).integers(0, 4, len(X))
    weighted = kmb.fit(layout(X), 4, metric=metric, init=X[:4], tol=0, sample_weight=weights)
    repeated = kmb.fit(layout(X.repeat(weights, axis=0)), 4, metric=metric, init=X[:4], tol=0)
    np.testing.assert_array_equal(weighted.labels.repeat(weights), repeated.labels)
    assert weighted.objective == pytest.approx(repeated.objective)


def test_runs_in_one_batch_stop_on_their_own(backend):
    X = overlapping(5)
    starts = [X[:1], X[:3], X[10:17]]
    with open_source(X, Options()) as source:
        batch = RunBatch(source, starts)
        converge(batch, 300, 0)
        for run, start in enumerate(starts):
            np.testing.assert_array_equal(batch.labels(run), oracle.lloyd(X, start)[0])
    assert len(set(batch.n_iter)) == 3
    assert set(batch.stop) == {Stop.STABLE}


def test_no_iterations_only_assign(backend):
    X = overlapping(6)
    with open_source(X, Options()) as source:
        batch = RunBatch(source, [X[:4]])
        converge(batch, 0, 0)
        solution = batch.solution(0, batch.objectives()[0])
    labels = oracle.nearest(X, X[:4])
    np.testing.assert_array_equal(solution.centers, X[:4])
    np.testing.assert_array_equal(solution.labels, labels)
    np.testing.assert_allclose(solution.means, [X[labels == j].mean(axis=0) for j in range(4)], atol=1e-12)


@pytest.mark.parametrize("max_iter", [1, 2, 5, 300])
@pytest.mark.parametrize("tol", [0, 0.01])
def test_fast_forward_changes_nothing(backend, monkeypatch, max_iter, tol):
    """Far and repeated starts leave clusters empty, and the last run loses one after its first update."""
    X = np.concatenate([overlapping(7, 100, 1), [[100.0], [101.0], [110.0], [111.0]]])
    starts = [X[:1], X[:6], X[[0, 0, 0, 1]], X[:5] * 1000, np.array([[0.0], [95.5], [105.5], [115.5]])]
    outcomes = []
    with open_source(X, Options()) as source:
        for plain in (False, True):
            batch = RunBatch(source, starts)
            if plain:
                monkeypatch.setattr(type(batch.state), "fast_forward", LloydState.fast_forward)
            converge(batch, max_iter, tol)
            assert (batch.weights() > 0).all()
            outcomes.append((batch.stop, batch.n_iter.tolist(), source.backend.to_host(batch.centers.values).tolist()))
    assert outcomes[0] == outcomes[1]
