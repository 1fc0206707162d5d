import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import adjusted_rand_score

import kmbackend as kmb
from kmbackend.backends.array_api import ArrayBackend
from kmbackend.contract import oracle


def blobs(n, k, d=8, seed=0):
    rng = np.random.default_rng(seed)
    classes = rng.integers(k, size=n)
    return 12 * rng.normal(size=(k, d))[classes] + rng.normal(size=(n, d)), classes


def fed(model, X, size, weights=None):
    for first in range(0, X.shape[0], size):
        part = slice(first, first + size)
        model.partial_fit(X[part], sample_weight=None if weights is None else weights[part])
    return model


def test_from_given_centers_it_keeps_scikit_learns_running_means(backend, layout):
    X, _ = blobs(900, 3)
    weights = np.random.default_rng(1).uniform(0.5, 3, 900)
    start = X[:7].copy()
    ours = fed(kmb.KMeans(7, init=start), layout(X), 200, weights)
    theirs = fed(MiniBatchKMeans(7, init=start, n_init=1, reassignment_ratio=0), X, 200, weights)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-6)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    np.testing.assert_array_equal(start, X[:7])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("size", [100, 1000, 30_000])
def test_one_pass_finds_every_cluster(metric, size):
    X, classes = blobs(30_000, 30, 24)
    model = fed(kmb.KMeans(30, metric, random_state=0), X, size)
    assert adjusted_rand_score(classes, model.predict(X)) == 1
    assert not model.run_.converged


def test_clusters_that_come_late_get_centers_and_early_ones_keep_theirs():
    X, classes = blobs(20_000, 10, 24)
    order = np.argsort(classes, kind="stable")
    model = fed(kmb.KMeans(10, random_state=0), X[order], 200)
    assert adjusted_rand_score(classes, model.predict(X)) > 0.99


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_pickling_between_batches_changes_nothing_on_any_back_end(backend, layout, use_backend, metric):
    X = layout(blobs(600, 4)[0])
    model = kmb.KMeans(6, metric, random_state=0)
    for first in range(0, 600, 100):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[first : first + 100])))
    use_backend(ArrayBackend)
    expected = fed(kmb.KMeans(6, metric, random_state=0), X, 100)
    assert model.cluster_centers_.tobytes() == expected.cluster_centers_.tobytes()


def test_sparse_batches_may_bring_new_columns():
    X = sp.csr_array(np.kron(np.eye(3), np.ones((20, 2))) * np.random.default_rng(0).uniform(1, 2, (60, 6)))
    sparse, dense = (fed(kmb.KMeans(2, random_state=0), rows, 20) for rows in (X, X.toarray()))
    np.testing.assert_allclose(sparse.cluster_centers_, dense.cluster_centers_, atol=1e-9)
    assert sparse.cluster_centers_[:, 4:].any()


def test_it_goes_on_from_a_fit_and_from_centers_that_were_set(layout):
    X, _ = blobs(500, 3)
    model = kmb.KMeans(3, refine=False, random_state=0).fit(layout(X[:400]))
    labels = np.concatenate([model.labels_, model.predict(X[400:])])
    model.partial_fit(layout(X[400:]))
    np.testing.assert_allclose(model.cluster_centers_, [X[labels == j].mean(axis=0) for j in range(3)], atol=1e-6)
    model.cluster_centers_ = model.cluster_centers_[::-1].copy()
    np.testing.assert_array_equal(model.partial_fit(layout(X[:1])).labels_, 2 - labels[:1])
    np.testing.assert_array_equal(model.labels_, oracle.nearest(X[:1], model.cluster_centers_))


def test_a_fit_starts_afresh():
    X, _ = blobs(300, 3)
    used, fresh = kmb.KMeans(3, random_state=0).partial_fit(X + 50), kmb.KMeans(3, random_state=0)
    for model in (used, fresh):
        model.fit(X).partial_fit(X[:50])
    np.testing.assert_array_equal(used.cluster_centers_, fresh.cluster_centers_)


def test_a_bad_batch_is_refused_and_loses_nothing():
    frame = pd.DataFrame(blobs(200, 3, 3)[0], columns=list("abc"))
    model, expected = (kmb.KMeans(3, random_state=0).partial_fit(frame[:100]) for _ in range(2))
    for bad, message in ((frame * np.nan, "NaN"), (frame[list("cba")], "same order"), (frame[list("ab")], "missing")):
        with pytest.raises(ValueError, match=message):
            model.partial_fit(bad)
    for each in (model, expected):
        each.partial_fit(frame[100:])
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


def test_what_it_cannot_do_is_refused():
    with pytest.raises(kmb.InputError, match="more clusters than there are rows"):
        kmb.KMeans(5).partial_fit(np.eye(3))
    with pytest.raises(kmb.InputError, match="median"):
        kmb.KMeans(2, "manhattan").partial_fit(np.eye(3))


@pytest.mark.parametrize("change", [{"n_clusters": 4}, {"metric": "cosine"}, {"normalize": True}])
def test_a_parameter_that_cannot_change_between_batches_is_not_ignored(change):
    X, _ = blobs(100, 3)
    model = kmb.KMeans(3, random_state=0).partial_fit(X).set_params(**change)
    with pytest.raises(kmb.InputError, match="cannot change between batches"):
        model.partial_fit(X)


@pytest.mark.parametrize(("centers", "message"), [(np.ones((2, 8)), "shape"), (np.full((3, 8), np.nan), "NaN")])
def test_unusable_centers_that_were_set_are_refused(layout, centers, message):
    X = layout(blobs(100, 3)[0])
    model = kmb.KMeans(3, random_state=0).partial_fit(X)
    model.cluster_centers_ = centers
    with pytest.raises(kmb.InputError, match=message):
        model.partial_fit(X)


def test_a_center_may_be_set_in_a_column_that_no_sparse_batch_has_used():
    X = sp.csr_array(np.eye(3, 50))
    model = kmb.KMeans(3, refine=False, random_state=0).partial_fit(X)
    model.cluster_centers_[0, 40] = 99
    assert model.partial_fit(X).cluster_centers_[0, 40] == 99
