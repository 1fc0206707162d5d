"""The search within a budget, through the public calls."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.cluster import KMeans as Sklearn
from sklearn.metrics import adjusted_rand_score

import kmbackend as kmb
from kmbackend.backends.array_api import ArrayBackend
from kmbackend.contract import oracle

GEOMETRIES = [
    {"metric": "euclidean"},
    {"metric": "euclidean", "normalize": True},
    {"metric": "cosine"},
    {"metric": "manhattan"},
]


def blobs(sizes, d, seed=0, spread=6.0):
    """Sorted by class."""
    rng = np.random.default_rng(seed)
    classes = np.arange(len(sizes)).repeat(sizes)
    X = spread * rng.standard_normal((len(sizes), d), np.float32)[classes]
    return X + rng.standard_normal(X.shape, np.float32), classes


def awkward(seed, n=1500):
    """With zero rows and repeats; for odd seeds, with weights from zero to heavy, and float64."""
    rng = np.random.default_rng(seed)
    d = int(rng.integers(2, 150))
    X = (rng.normal(size=(n, d)) * (rng.random((n, d)) < 0.5))[rng.integers(n, size=n)]
    X[::97] = 0
    weights = rng.choice([0, 0.01, 1, 1, 3, 50], n) if seed % 2 else None
    return X if seed % 2 else X.astype(np.float32), weights, int(rng.integers(2, 40))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_labels_are_exact_and_every_back_end_gives_the_same_bytes(backend, layout, use_backend, geometry, seed):
    X, weights, k = awkward(seed)
    options = {"passes": 3, "n_init": 1 + seed, "sample_weight": weights, **geometry}
    run = kmb.fit(layout(X), k, **options)
    rows = oracle.seen(X, "cosine" if geometry.get("normalize") else run.metric)
    costs, labelled = oracle.costs(rows, run.centers, run.metric), run.labels >= 0
    own = costs[np.arange(len(X)), run.labels]
    np.testing.assert_allclose(own[labelled], costs.min(axis=1)[labelled], atol=1e-12)
    np.testing.assert_array_equal(labelled, X.any(axis=1) | (run.metric != "cosine"))
    assert run.objective == pytest.approx(((1 if weights is None else weights) * own)[labelled].sum())
    assert len(set(run.labels[labelled])) == k
    use_backend(ArrayBackend)
    assert kmb.fit(layout(X), k, **options).centers.tobytes() == run.centers.tobytes()


def test_a_k_is_the_same_alone_as_in_a_sweep_and_at_any_thread_count():
    X, _ = blobs([2500] * 8, 120, spread=0.3)
    result = kmb.sweep(X, [1, 3, 12, 100], n_threads=4)
    for k in (3, 12, 100):
        assert result[k].stop == "passes"
        assert kmb.fit(X, k, n_threads=1).centers.tobytes() == result[k].centers.tobytes()
    assert result[3].scores["stability"] is not None


def test_a_run_that_its_budget_ended_says_so_without_a_warning():
    X = np.random.default_rng(0).normal(size=(6000, 8))
    with warnings.catch_warnings(action="error"):
        run = kmb.KMeans(30, passes=0.5, random_state=0).fit(X).run_
    assert (run.stop, run.converged, run.n_iter, run.notes) == ("passes", False, 1, ())
    assert kmb.fit(X, 30).converged
    assert kmb.fit(X, 30, passes=50).converged


def test_more_passes_give_a_lower_objective():
    X = np.random.default_rng(0).standard_normal((20_000, 128), np.float32) / np.arange(1, 129, dtype=np.float32)
    objectives = [kmb.KMeans(200, passes=passes, random_state=0).fit(X).inertia_ for passes in (0.25, 1, 4, 16)]
    assert objectives == sorted(objectives, reverse=True)
    assert objectives[2] < Sklearn(200, init="random", n_init=1, random_state=0).fit(X).inertia_


def test_a_tolerance_of_zero_still_waits_for_no_change():
    X, _ = blobs([5000] * 4, 120, spread=0.2)
    run = kmb.fit(X, 3, n_init=1, tol=0)
    assert run.stop == "stable"
    np.testing.assert_allclose(run.centers, [X[run.labels == j].mean(axis=0, dtype=float) for j in range(3)], atol=1e-7)


@pytest.mark.parametrize("passes", [0, -1, np.nan, np.inf, 1e9, True, "many", None])
def test_a_bad_budget_is_refused(passes):
    with pytest.raises(kmb.InputError, match="passes must be"):
        kmb.fit(np.eye(3), 2, passes=passes)


def test_plain_lloyd_is_not_changed_by_a_budget():
    X = np.random.default_rng(0).normal(size=(300, 4))
    run = kmb.fit(X, 5, init=X[:5], passes=1, tol=0)
    np.testing.assert_array_equal(run.labels, oracle.lloyd(X, X[:5], "euclidean")[0])
    assert "passes had no effect" in run.notes[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("d", "metric"), [(16, "euclidean"), (64, "euclidean"), (64, "cosine")])
def test_sorted_clusters_of_very_unlike_sizes_are_all_found(d, metric, seed):
    X, classes = blobs(np.geomspace(20, 12_000, 60).astype(int), d, seed, spread=12)
    run = kmb.KMeans(60, metric, random_state=seed).fit(X).run_
    assert run.stop == "passes"
    assert adjusted_rand_score(classes, run.labels) == 1


@pytest.mark.parametrize("passes", ["auto", 2])
@pytest.mark.parametrize(("n", "factor"), [(100, 1e6), (2000, 1e3), (2000, 1e6)])
def test_outliers_take_one_center_each_and_no_more(n, factor, passes):
    X, classes = blobs([n] * 30, 32, spread=2)
    outliers = np.arange(7, len(X), len(X) // 8)
    X[outliers] *= factor
    classes[outliers] = 30 + np.arange(8)
    labels = kmb.KMeans(38, passes=passes, random_state=0).fit(X).labels_
    assert adjusted_rand_score(classes, labels) == 1


def test_a_tight_budget_is_kept_where_few_rows_leave_centers_empty():
    X = np.random.default_rng(0).standard_normal((4000, 64), np.float32)
    assert kmb.KMeans(1000, passes=2, random_state=0).fit(X).n_iter_ == 2


def test_a_few_weighted_rows_among_many_end_as_well_as_they_do_alone():
    X, _ = blobs([4000] * 20, 16, spread=2)
    weights = np.arange(len(X)) % 200 == 0
    model = kmb.KMeans(20, random_state=0).fit(X, sample_weight=weights)
    assert model.run_.converged
    assert model.inertia_ < 1.01 * kmb.KMeans(20, random_state=0).fit(X[weights]).inertia_


def test_heavy_rows_are_served_within_a_tight_budget():
    X, _ = blobs([2000] * 40, 16, spread=2)
    weights = np.random.default_rng(0).zipf(1.7, len(X))
    tight, usual = (kmb.KMeans(40, passes=p, random_state=0).fit(X, sample_weight=weights) for p in (1, "auto"))
    assert tight.inertia_ < 1.5 * usual.inertia_


def test_weights_decide_where_centers_go():
    X, classes = blobs([3000] * 12, 64)
    weights = np.where(classes < 6, 1.0, 0.0)
    labels = kmb.KMeans(6, random_state=0).fit(X, sample_weight=weights).labels_
    assert adjusted_rand_score(classes[:18_000], labels[:18_000]) == 1


@pytest.mark.parametrize(("offset", "scale"), [(1e12, 1.0), (0.0, 1e-100), (0.0, 1e100)])
def test_offsets_and_scales_do_not_mislead_it(offset, scale):
    X, classes = blobs([400] * 25, 6, spread=30)
    assert kmb.fit(X.astype(float) * scale + offset, 25, classes, passes=4, n_init=1).scores["ari"] == 1


def test_fewer_distinct_rows_than_centers():
    X = np.eye(7).repeat(500, axis=0)
    run = kmb.fit(X, 20, passes=2)
    assert (run.stop, run.objective, len(set(run.labels))) == ("few_distinct_rows", 0, 7)


def test_large_sparse_text_ends_converged_with_its_topics():
    rng = np.random.default_rng(0)
    topics = rng.integers(5, size=20_000)
    words = np.hstack(
        [100 * topics[:, None] + rng.integers(100, size=(20_000, 3)), rng.integers(500, 3000, (20_000, 12))]
    )
    X = sp.csr_array((np.ones(words.size), (np.arange(20_000).repeat(15), words.ravel())))
    run = kmb.fit(X, 5, topics, "cosine")
    assert run.converged
    assert run.scores["ari"] > 0.98


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rows_that_meet_only_nearby_centers_end_nearly_as_well(backend, use_backend, monkeypatch, metric):
    X, _ = blobs([12] * 150, 5)
    X[0] = 0
    among_all = kmb.fit(X, 300, metric=metric, passes=3)
    monkeypatch.setattr("kmbackend.engine.search.candidates.LISTED_CENTERS", 100)
    monkeypatch.setattr("kmbackend.engine.search.candidates.LISTED_CELLS", 3)
    run = kmb.fit(X, 300, metric=metric, passes=3)
    assert among_all.objective != run.objective < 1.1 * among_all.objective
    np.testing.assert_array_equal(run.labels[1:], oracle.nearest(oracle.seen(X, metric), run.centers, metric)[1:])
    use_backend(ArrayBackend)
    assert kmb.fit(X, 300, metric=metric, passes=3).centers.tobytes() == run.centers.tobytes()


@pytest.mark.parametrize(("d", "sizes"), [(3, [20_000] * 8), (12, [40_000] * 3)], ids=["few columns", "part of a pass"])
def test_lloyds_loop_finishes_where_it_is_cheap(d, sizes):
    X, classes = blobs(sizes, d, spread=40)
    run = kmb.fit(X, len(sizes), n_init=1)
    assert run.converged
    means = [X[run.labels == j].mean(axis=0, dtype=float) for j in range(run.k)]
    np.testing.assert_allclose(run.centers, means, atol=1e-6)
    assert adjusted_rand_score(classes, run.labels) == 1


def test_a_generous_budget_also_moves_single_rows(monkeypatch):
    X = np.random.default_rng(0).standard_normal((16_000, 128), np.float32)
    run = kmb.fit(X, 400, passes=12)
    assert (run.n_iter, run.stop) == (12, "passes")
    np.testing.assert_array_equal(run.labels[:500], oracle.nearest(X[:500], run.centers))
    monkeypatch.setattr("kmbackend.engine.search.budget.MOST_STEPS", 0)
    assert run.objective < kmb.fit(X, 400, passes=12).objective
