import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import kmbackend as kmb

X, CLASSES = make_blobs(600, 5, centers=4, cluster_std=2.5, random_state=0)
SEEDING_DIFFERS = "repeated rows draw other starting centres than weights do, as in scikit-learn's KMeans"


@parametrize_with_checks(
    [kmb.KMeans(3)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{layout}_data": SEEDING_DIFFERS for layout in ("dense", "sparse")
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("tol", [0, 1e-4, 0.05])
def test_agrees_with_scikit_learn_from_the_same_start(backend, layout, tol):
    weights = np.random.default_rng(0).random(len(X))
    ours, theirs = (
        make(6, init=X[:6], n_init=1, tol=tol).fit(layout(X), sample_weight=weights)
        for make in (kmb.KMeans, cluster.KMeans)
    )
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    np.testing.assert_allclose(ours.transform(layout(X)), theirs.transform(X))
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(layout(X[:50])) == pytest.approx(theirs.score(X[:50]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("metric", "name"), [("euclidean",) * 2, ("manhattan", "cityblock"), ("cosine",) * 2])
def test_transform_gives_the_metric(layout, metric, name, dtype):
    rows = np.random.default_rng(0).normal(size=(5000, 40)).astype(dtype)
    model = kmb.KMeans(30, metric=metric, init=rows[:30], max_iter=2).fit(layout(rows))
    found = model.transform(layout(rows))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, cdist(rows, model.cluster_centers_, name), rtol=100 * np.finfo(dtype).eps)


def test_cosine_similarity_is_the_cosine_clustering_turned_over():
    distance, similarity = (kmb.KMeans(4, metric=m, random_state=0).fit(X) for m in ("cosine", "cosine-similarity"))
    np.testing.assert_array_equal(distance.labels_, similarity.labels_)
    np.testing.assert_allclose(similarity.transform(X), 1 - distance.transform(X))
    assert similarity.inertia_ == pytest.approx(len(X) - distance.inertia_)
    assert similarity.score(X) == pytest.approx(similarity.inertia_)


def test_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), kmb.KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 4, 9]}, scoring="adjusted_rand_score", cv=2)
    assert search.fit(X, CLASSES).best_params_ == {"kmeans__n_clusters": 4}


def test_column_names_are_checked():
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = kmb.KMeans(2).set_output(transform="pandas").fit(frame)
    assert model.transform(frame).columns.tolist() == ["kmeans0", "kmeans1"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("edcba")])


def test_centers_can_be_set_and_a_new_fit_replaces_them():
    model = kmb.KMeans(2, random_state=0)
    assert not hasattr(model, "cluster_centers_")
    with pytest.raises(NotFittedError):
        model.predict(X)
    labels = model.fit_predict(X)
    model.cluster_centers_ = model.cluster_centers_[::-1]
    np.testing.assert_array_equal(model.predict(X), 1 - labels)
    np.testing.assert_array_equal(model.fit(X).predict(X), labels)


def test_unused_columns_cost_nothing():
    narrow = sp.csr_array(X)
    wide = sp.csr_array((narrow.data, narrow.indices.astype(np.int64) * 10**11, narrow.indptr), shape=(600, 10**12))
    model = pickle.loads(pickle.dumps(kmb.KMeans(4, tol=0, random_state=0).fit(wide)))
    np.testing.assert_array_equal(model.predict(wide), kmb.KMeans(4, tol=0, random_state=0).fit_predict(narrow))


@pytest.mark.parametrize(
    "option",
    [
        {"metric": "l3"}, {"center": "median"}, {"init": "best"}, {"init": X[:2]}, {"init": X[:3, :2]}, {"n_init": 0},
        {"max_iter": 0}, {"tol": -1}, {"refine": "yes"}, {"random_state": -1}, {"device": "tpu"}, {"n_threads": 1.5},
    ],
    ids=str,
)  # fmt: skip
def test_a_bad_option_is_named(option):
    with pytest.raises(kmb.InputError, match=f"{next(iter(option))}|starting centres"):
        kmb.KMeans(3, **option).fit(X)


def some_rows(rows, k, random_state):
    chosen = rows[random_state.choice(rows.shape[0], k, replace=False)]
    return chosen.toarray() if sp.issparse(chosen) else chosen


@pytest.mark.parametrize("n_init", ["auto", 1, 3])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame, np.ndarray.tolist])
def test_a_callable_init_gives_scikit_learns_clustering(form, n_init):
    ours, theirs = (
        make(7, init=some_rows, n_init=n_init, random_state=1).fit(form(X)) for make in (kmb.KMeans, cluster.KMeans)
    )
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)


def test_the_best_start_of_a_callable_has_the_highest_similarity():
    one, many = (
        kmb.KMeans(9, "cosine-similarity", init=some_rows, n_init=n, random_state=np.random.default_rng(0)).fit(X)
        for n in (1, 10)
    )
    assert many.inertia_ > one.inertia_


def test_numpys_global_seed_fixes_a_fit_without_a_random_state():
    def centers(seed):
        np.random.seed(seed)  # noqa: NPY002
        return kmb.KMeans(20, refine=False).fit(X).cluster_centers_.tobytes()

    assert centers(1) == centers(1) != centers(2)


def test_scikit_learns_other_parameters_change_no_result(capsys):
    rows = X.copy()
    expected = kmb.KMeans(4, random_state=0).fit(X)
    assert capsys.readouterr().out == ""
    model = kmb.KMeans(4, random_state=0, algorithm="elkan", copy_x=False, verbose=1).fit(rows)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(rows, X)
    assert f"inertia {expected.inertia_}" in capsys.readouterr().out
    with pytest.raises(kmb.InputError, match="algorithm"):
        kmb.KMeans(algorithm="hartigan").fit(X)


@pytest.mark.parametrize("method", ["fit_predict", "fit_transform"])
def test_weights_may_come_by_position(method):
    weights = np.random.default_rng(0).random(len(X))
    ours, theirs = (getattr(make(4, init=X[:4]), method)(X, None, weights) for make in (kmb.KMeans, cluster.KMeans))
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize(
    "drop", [lambda model: delattr(model, "labels_"), lambda model: setattr(model, "labels_", None)]
)
def test_a_pickle_is_small_without_the_labels(layout, drop):
    rows = layout(np.tile(X, (20, 1)))
    model = kmb.KMeans(4, random_state=0).fit(rows)
    labels = model.labels_
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).run_.labels, labels)
    drop(model)
    pickled = pickle.dumps(model)
    assert len(pickled) < 3000
    loaded = pickle.loads(pickled)
    np.testing.assert_array_equal(loaded.predict(rows), labels)
    np.testing.assert_array_equal(loaded.cluster_centers_, model.cluster_centers_)


def test_a_pickle_that_lacks_a_parameter_can_be_fitted():
    model = kmb.KMeans(4)
    del model.algorithm
    assert pickle.loads(pickle.dumps(model)).fit(X).get_params()["algorithm"] == "lloyd"


@pytest.mark.parametrize("chunked", [False, True])
def test_an_xarray_is_the_array_that_it_wraps(chunked):
    pytest.importorskip("dask.array")
    rows = pytest.importorskip("xarray").DataArray(X, dims=("station", "month"))
    rows = rows.chunk(station=200) if chunked else rows
    expected = kmb.KMeans(4, init=X[:4]).fit_predict(X)
    model = kmb.KMeans(4, init=X[:4]).fit(rows)
    np.testing.assert_array_equal(model.labels_, expected)
    np.testing.assert_array_equal(model.predict(rows), expected)
    np.testing.assert_array_equal(kmb.fit(rows, 4, init=X[:4]).labels, expected)
