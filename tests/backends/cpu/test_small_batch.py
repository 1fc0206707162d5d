import numpy as np
import pytest

import kmbackend as kmb
from kmbackend import prediction
from kmbackend.contract import oracle
from kmbackend.errors import DeviceError, InputError


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i8"])
@pytest.mark.parametrize("d", [1, 5, 140])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_a_few_rows_get_their_nearest_centers_and_the_lowest_among_ties(metric, normalize, d, dtype):
    rng = np.random.default_rng(d)
    X = rng.integers(1, 4, (40, d)).astype(dtype)
    centers = np.tile(oracle.seen(rng.normal(size=(6, d)) + 1, metric), (2, 1))
    labels = prediction.predict_small_batch(X, centers, metric, normalize)
    assert labels.dtype == np.int32
    assert labels.max() < 6
    costs = oracle.costs(oracle.seen(X, metric, normalize), centers, metric)
    np.testing.assert_allclose(costs[np.arange(40), labels], costs.min(axis=1), atol=1e-13)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_anything_odd_is_treated_as_in_a_large_call(metric):
    X = np.random.default_rng(0).normal(size=(300, 9))
    model = kmb.KMeans(5, metric, random_state=0).fit(X)
    for rows in X[:20], np.asfortranarray(X[:20]), X[:20].astype(">f8"), X[:20].tolist():
        np.testing.assert_array_equal(model.predict(rows), model.labels_[:20])
    assert (model.predict(np.zeros((1, 9)))[0] == -1) == (metric == "cosine")
    for value in np.nan, np.inf, -np.inf, 1e200:
        with pytest.raises(InputError, match="row 0, column 8"):
            model.predict(np.array([[1.0] * 8 + [value]]))
    with pytest.raises(ValueError, match="expecting 9 features"):
        model.predict(X[:1, :8].copy())
    model.cluster_centers_[2] *= 3
    expected = oracle.nearest(oracle.seen(X[:50], metric), oracle.seen(model.cluster_centers_, metric), metric)
    np.testing.assert_array_equal(model.predict(X[:50]), expected)
    model.cluster_centers_[4, 0] = np.nan
    with pytest.raises(InputError, match="the centres have a NaN"):
        model.predict(X[:1])


@pytest.mark.parametrize("setting", [{"n_threads": 0}, {"memory": "junk"}])
def test_bad_settings_are_refused(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        kmb.KMeans(2).fit(np.eye(4)).set_params(**setting).predict(np.eye(4))


def test_a_gpu_that_was_asked_for_is_not_passed_over():
    model = kmb.KMeans(2).fit(np.eye(4)).set_params(device="cuda:99")
    with pytest.raises(DeviceError):
        model.predict(np.eye(4))
