"""The dense reference, the engine and the scores use only the array API, and never mix host and device arrays."""

import array_api_compat.numpy
import array_api_strict as strict
import numpy as np
import pytest
import scipy.sparse as sp

import kmbackend as kmb
from kmbackend.backends import ArrayBackend
from kmbackend.backends.protocol import Geometry


def strict_backend():
    """Arrays on this device refuse to meet those of any other, or to become NumPy arrays unasked."""
    return ArrayBackend(strict, strict.Device("device1"))


@pytest.fixture
def on_both(use_backend):
    def call(function):
        for make in (strict_backend, ArrayBackend):
            use_backend(make)
            yield function()

    return call


def blobs(n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4, 5))[np.arange(n) % 4] * 2 + rng.normal(size=(n, 5))
    X[3] = 0
    return X.astype(np.float32)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize(
    ("n", "options"), [(120, {}), (9000, {"max_iter": 2, "refine": False})], ids=["all", "sampled"]
)
def test_a_scored_sweep(on_both, metric, n, options):
    found, expected = on_both(lambda: kmb.sweep(blobs(n), [1, 5], np.arange(n) % 4, metric, n_init=2, **options))
    for k in (1, 5):
        assert found[k].device == strict_backend().name != "cpu"
        np.testing.assert_array_equal(found[k].labels, expected[k].labels)
        np.testing.assert_array_equal(found[k].centers, expected[k].centers)
        assert found[k].scores == expected[k].scores


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_the_estimator_with_weights_and_an_empty_cluster(on_both, metric):
    X, start = blobs(120), np.arange(15.0).reshape(3, 5) ** 3 / 100

    def outputs():
        model = kmb.KMeans(3, metric, init=start, normalize=True).fit(X, sample_weight=np.arange(120) % 3)
        return model.labels_, model.cluster_centers_, model.predict(X), model.transform(X), model.score(X)

    for found, expected in zip(*on_both(outputs), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_internal_scores_of_many_clusters(on_both):
    found, expected = on_both(lambda: kmb.evaluation.internal_scores(blobs(400), np.arange(400) % 150))
    assert found == expected


@pytest.mark.parametrize("xp", [np, array_api_compat.numpy])
def test_numpy_takes_sparse_rows(xp):
    rows = ArrayBackend(xp, "cpu").load(sp.csr_array(np.eye(3)), None, Geometry())
    np.testing.assert_array_equal(rows.distances(np.zeros((1, 3))), np.ones((3, 1)))


def test_other_libraries_never_make_sparse_rows_dense():
    with pytest.raises(kmb.DeviceError, match="takes no sparse rows"):
        strict_backend().load(sp.csr_array(np.eye(3)), None, Geometry())


@pytest.mark.parametrize("name", ["no_float64", "no_x64"])
def test_a_device_without_float64_is_refused(name):
    with pytest.raises(kmb.DeviceError, match="has no float64"):
        ArrayBackend(strict, strict.Device(name))


def test_immutable_arrays_are_refused(monkeypatch):
    def refuse(*args):
        raise TypeError("immutable")

    monkeypatch.setattr(type(strict.zeros(1)), "__setitem__", refuse)
    with pytest.raises(kmb.DeviceError, match="cannot be changed in place"):
        ArrayBackend(strict)


def test_the_default_range(on_both):
    X = np.random.default_rng(0).normal(size=(120, 5)) + 9 * np.random.default_rng(1).normal(size=(12, 5)).repeat(10, 0)
    found, expected = on_both(lambda: kmb.sweep(X, n_init=1, refine=False))
    assert (found.ks, found.choice) == (expected.ks, expected.choice)
    assert found.ks[-1] > 10
