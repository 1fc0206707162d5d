"""Small inputs that k-means libraries are known to get wrong, on every back end and layout, and tiled large."""

import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import kmbackend as kmb
from kmbackend.contract import oracle


@pytest.fixture(params=[1, 3000], ids=["once", "tiled"])
def copies(request):
    return request.param


@pytest.fixture
def fit(backend, layout, copies):
    """Fits copies of some rows; returns the model, the first copy's labels and the objective of one copy."""

    def fit(rows, k, dtype=np.float64, weights=None, **options):
        rows = np.asarray(rows, dtype).reshape(len(rows), -1)
        X = layout(np.tile(rows, (copies, 1)))
        weights = None if weights is None else np.tile(weights, copies)
        model = kmb.KMeans(k, **{"random_state": 0} | options).fit(X, sample_weight=weights)
        np.testing.assert_array_equal(model.predict(X), model.labels_)
        assert np.isfinite(model.cluster_centers_).all()
        return model, model.labels_[: len(rows)].tolist(), model.inertia_ / copies

    return fit


def two_pairs(labels):
    return labels[:4] in ([0, 0, 1, 1], [1, 1, 0, 0])


def test_float32_far_from_the_origin(fit):
    _, labels, objective = fit([10000, 10000.125, 10001, 10001.125], 2, np.float32)
    assert two_pairs(labels)
    assert objective == pytest.approx(0.015625, rel=1e-12)


def test_a_tiny_objective_is_not_zero(fit):
    assert fit([-1.0001, -0.9999, 0.9999, 1.0001], 2, np.float32)[2] == pytest.approx(4.0013e-8, rel=1e-4)


def test_sums_past_the_reach_of_float32():
    model = kmb.KMeans(1).fit(np.tile(np.float32([[1], [3]]), (9_000_000, 1)))
    assert (model.cluster_centers_.item(), model.inertia_) == (2, 18_000_000)


def test_sums_past_the_reach_of_float16(backend):
    model = kmb.KMeans(1).fit(np.full((3000, 1), 50, np.float16))
    assert (model.cluster_centers_.item(), model.inertia_) == (50, 0)


def test_squares_past_the_reach_of_float32(fit):
    _, labels, objective = fit([1e20, 1.1e20, -1e20, -1.1e20], 2, np.float32)
    assert two_pairs(labels)
    assert objective == pytest.approx(1e38, rel=1e-5)


def test_a_fill_value_does_not_blur_the_other_centers(fit):
    model, _, objective = fit([9.97e36, 0.125, 0.25, 7.125, 7.25], 3, np.float32)
    assert sorted(model.cluster_centers_.ravel())[:2] == [0.1875, 7.1875]
    assert objective == pytest.approx(0.015625)


def test_cosine_ignores_length(fit):
    np.testing.assert_allclose(fit([[100, 0], [0, 1]], 1, metric="cosine")[0].cluster_centers_, [[0.5**0.5] * 2])


def test_a_zero_row_has_no_cosine(fit, copies):
    model, labels, _ = fit([[1, 0], [1, 0.1], [0, 1], [0.1, 1], [0, 0]], 2, metric="cosine")
    assert two_pairs(labels)
    assert labels[4] == -1
    assert any(f"{copies:,} of" in note or f"{copies} of" in note for note in model.run_.notes)


def test_opposite_rows_have_no_mean_direction(fit):
    assert fit([[1, 0], [-1, 0]], 1, metric="cosine")[2] == pytest.approx(2)


def test_the_median_counts_implicit_zeros(fit):
    model, _, objective = fit([[0, 10], [1, 0], [2, 5]], 1, metric="manhattan")
    assert (model.cluster_centers_.tolist(), objective) == ([[1, 5]], 12)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_weightless_rows_are_labelled_but_move_nothing(fit, metric):
    model, labels, objective = fit([1, 1, 5, 5, 100, 100], 2, weights=[1, 1, 1, 1, 0, 0], metric=metric)
    assert (sorted(model.cluster_centers_.ravel()), objective) == ([1, 5], 0)
    assert labels[4:] == labels[2:4]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_fewer_distinct_rows_than_clusters(fit, layout, metric):
    distinct = "directions" if metric.startswith("cosine") else "rows"
    rows = np.repeat([[0.1, 0.7], [0.9, 0.3], [-0.4, 0.2]], 5, axis=0)
    with pytest.warns(UserWarning, match=f"fewer than 5 distinct {distinct}"):
        model, labels, objective = fit(rows, 5, metric=metric)
    assert (model.run_.n_iter, len(set(labels))) == (0, 3)
    assert objective <= (1e-14 if metric == "cosine" else 0)
    assert [run.k for run in kmb.sweep(layout(rows), range(1, 7), metric=metric, n_init=2)] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("ones", [248, 30_000])
def test_a_lone_row_gets_its_cluster(backend, layout, init, ones):
    X = layout(np.vstack([np.ones((ones, 3)), np.full((1, 3), 2.0)]))
    for seed in range(5):
        model = kmb.KMeans(2, init=init, n_init=1, random_state=seed).fit(X)
        assert (sorted(np.bincount(model.labels_)), model.inertia_) == ([1, ones], 0)


def test_an_empty_cluster_is_refilled(fit):
    _, labels, objective = fit([0, 1, 10, 11], 3, init=[[0], [10], [1000]])
    assert (len(set(labels)), objective) == (3, 0.5)


def test_untidy_sparse_input_equals_its_canonical_form(backend):
    rng = np.random.default_rng(0)
    parts = rng.integers(1, 100, 4000).astype(np.int8), rng.integers(0, 12, 4000), np.arange(0, 4001, 20)
    X = sp.csr_array(tuple(part.copy() for part in parts), shape=(200, 12))
    dense = np.zeros((200, 12))
    np.add.at(dense, (np.repeat(np.arange(200), 20), parts[1]), parts[0])
    found, expected = (kmb.KMeans(4, random_state=0).fit(rows) for rows in (X, sp.csr_array(dense)))
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_)
    for stored, original in zip((X.data, X.indices, X.indptr), parts, strict=True):
        np.testing.assert_array_equal(stored, original)


def test_dtype_order_and_writability_change_no_label(backend):
    X = np.random.default_rng(0).normal(size=(3000, 30)).astype(np.float32)
    model, frozen = kmb.KMeans(6, random_state=0, max_iter=10).fit(X), X.copy()
    frozen.flags.writeable = False
    for form in (X.astype(np.float64), frozen, np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2]):
        np.testing.assert_array_equal(model.predict(form), model.labels_)
        np.testing.assert_array_equal(kmb.KMeans(6, random_state=0, max_iter=10).fit(form).labels_, model.labels_)


def test_many_centers_in_bounded_memory():
    from scipy.spatial import KDTree

    rng = np.random.default_rng(0)
    X, centers = rng.random((250_000, 2), np.float32), rng.random((10_000, 2))
    model = kmb.KMeans(2).fit(X[:10])
    model.cluster_centers_ = centers
    model.predict(X[:5000])
    tracemalloc.start()
    labels = model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(labels, KDTree(centers).query(X)[1])
    assert peak < 50e6


@pytest.mark.parametrize("d", [1, 3, 17, 768, 4096])
def test_any_width(backend, layout, d):
    X = np.random.default_rng(d).normal(size=(100, d)).astype(np.float32)
    model = kmb.KMeans(7, init=X[:7], tol=0).fit(layout(X))
    np.testing.assert_array_equal(model.labels_, oracle.lloyd(oracle.seen(X), X[:7])[0])


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e200, "overflow")])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_an_unusable_value_is_named(backend, layout, copies, metric, value, cause):
    X = np.ones((4 * copies, 5))
    X[:, 1] = 0
    model = kmb.KMeans(1, metric=metric).fit(layout(X))
    X[-2, 3] = value
    for call in (model.predict, model.transform, model.score, model.fit):
        with pytest.raises(kmb.InputError, match=f"row {len(X) - 2}, column 3 .*{cause}"):
            call(layout(X))


@pytest.mark.parametrize(
    ("rows", "k", "weights", "message"),
    [
        (4, 2, [1, -1, 1, 1], r"sample_weight\[1\] is -1"),
        (4, 0, None, "1 or more, not 0"),
        (4, 5, None, "k=5 is more clusters than there are rows"),
        (0, 1, None, "no rows"),
    ],
)
def test_impossible_requests_are_named(layout, rows, k, weights, message):
    with pytest.raises(kmb.InputError, match=message):
        kmb.KMeans(k).fit(layout(np.eye(4)[:rows]), sample_weight=weights)


def sweep_bytes(sparse, metric, threads):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 150)) * (rng.random((12_000, 150)) < 0.3)
    result = kmb.sweep(
        sp.csr_array(X) if sparse else X, [3, 9], metric=metric, n_init=2, max_iter=6, n_threads=threads, device="cpu"
    )
    return [(run.labels.tobytes(), run.centers.tobytes(), run.objective, run.scores) for run in result]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("sparse", "metric"), [(False, "euclidean"), (False, "manhattan"), (True, "cosine")])
def test_threads_concurrent_fits_and_forks_change_no_byte(sparse, metric):
    alone = sweep_bytes(sparse, metric, 1)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(sweep_bytes, [sparse] * 2, [metric] * 2, [2, 7])) == [alone] * 2
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(sweep_bytes, (sparse, metric, 2)).get(120) == alone
