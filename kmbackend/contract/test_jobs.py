"""Whole jobs on a back end: plain Lloyd as brute force has it, and everything else as the reference has it."""

import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.backends.array_api import ArrayBackend
from kmbackend.contract import oracle

METRICS = pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])


def blobs(n, d=11, dtype=np.float32):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4, d))[np.arange(n) % 4] * 2 + rng.normal(size=(n, d))
    X[7] = 0
    return X.astype(dtype)


@pytest.fixture
def on_both(backend, use_backend):
    """Calls a function on the back end under test, and then on the reference."""
    if type(backend) is ArrayBackend and backend.xp is np:
        pytest.skip("this is the reference")

    def call(function):
        found = function()
        use_backend(ArrayBackend)
        return found, function()

    return call


@METRICS
def test_plain_lloyd(backend, metric):
    X = blobs(120)
    labels, centers = oracle.lloyd(oracle.seen(X, metric), X[:5], metric)
    run = kmb.fit(X, 5, metric=metric, init=X[:5], tol=0)
    assert run.device == backend.name
    np.testing.assert_array_equal(run.labels, labels)
    np.testing.assert_allclose(run.centers, centers, atol=1e-7)


@METRICS
@pytest.mark.parametrize(
    ("n", "dtype", "options"),
    [
        (100, np.float64, {"sample_weight": np.arange(100) % 3 * 0.3}),
        (9000, np.float32, {"max_iter": 2, "refine": False}),
    ],
    ids=["searched", "seeded from a sample"],
)
def test_a_scored_sweep(on_both, metric, n, dtype, options):
    X = blobs(n, 9, dtype)
    found, expected = on_both(lambda: kmb.sweep(X, [1, 5], np.arange(n) % 4, metric, n_init=2, **options))
    for k in (1, 5):
        np.testing.assert_array_equal(found[k].labels, expected[k].labels)
        np.testing.assert_array_equal(found[k].centers, expected[k].centers)
        for name, score in expected[k].scores.items():
            assert found[k].scores[name] == (None if score is None else pytest.approx(score, rel=1e-12)), name


@METRICS
@pytest.mark.parametrize("dtype", ["u1", "u2", "i8"])
def test_the_estimator_with_integers_and_an_empty_cluster(on_both, metric, dtype):
    X = np.abs(blobs(120, 5) * 9).astype(dtype)[::-1]
    X.flags.writeable = False
    start = np.arange(15.0).reshape(3, 5) ** 3

    def outputs():
        model = kmb.KMeans(3, metric, init=start).fit(X)
        return model.labels_, model.cluster_centers_, model.predict(X), model.transform(X)

    for found, expected in zip(*on_both(outputs), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@METRICS
def test_streamed_rows(on_both, metric):
    X = np.asfortranarray(blobs(20_000, 60))
    found, expected = on_both(lambda: kmb.KMeans(3, metric, init=X[:3], max_iter=2, memory="4MB").fit(X).run_)
    assert "streamed" in found.notes[0]
    np.testing.assert_array_equal(found.labels, expected.labels)
    # For streamed rows on a card, a center's length is a sum of CuPy's, in its own order.
    rounding = 1e-14 if metric == "cosine" and found.device.startswith("cuda:") else 0
    np.testing.assert_allclose(found.centers, expected.centers, rtol=rounding)


def test_svd(on_both):
    found, expected = on_both(lambda: kmb.svd(blobs(100), 3, "cosine").rows)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "row 5, column 0"), (1e-170, "row 5 of X is shorter")])
def test_an_unusable_row_is_named(backend, value, message):
    X = blobs(20, dtype=np.float64)
    X[5] = value
    with pytest.raises(kmb.InputError, match=message):
        kmb.fit(X, 2, metric="cosine")
