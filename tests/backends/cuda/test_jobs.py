"""Whole public calls on the CUDA back end give what they give on the CPU."""

import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.backends.array_api import ArrayBackend
from tests.backends.cuda.test_state import blobs


def to_rounding(scores):
    return {name: value and pytest.approx(value, rel=1e-12) for name, value in scores.items()}


@pytest.fixture
def on_both(kernels, use_backend):
    def call(function):
        for make in (lambda: kernels, ArrayBackend):
            use_backend(make)
            yield function()

    return call


@pytest.fixture
def X(layout, many):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4, 5))[np.arange(90 * many) % 4] * 2 + rng.normal(size=(90 * many, 5))
    X[3] = 0
    return layout((X * (rng.random(X.shape) < 0.8)).astype(np.float32))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_a_sweep(on_both, X, metric):
    found, expected = on_both(lambda: kmb.sweep(X, [1, 5], np.arange(X.shape[0]) % 4, metric, n_init=2))
    for k in (1, 5):
        np.testing.assert_array_equal(found[k].labels, expected[k].labels)
        np.testing.assert_array_equal(found[k].centers, expected[k].centers)
        assert (found[k].n_iter, found[k].stop) == (expected[k].n_iter, expected[k].stop)
        assert found[k].objective == pytest.approx(expected[k].objective, rel=1e-12)
        assert found[k].scores == to_rounding(expected[k].scores)


def test_the_estimator_with_weights_and_an_empty_cluster(on_both, X):
    weights, start = np.arange(X.shape[0]) % 3, np.arange(15.0).reshape(3, 5) ** 3 / 100

    def outputs():
        model = kmb.KMeans(3, init=start).fit(X, sample_weight=weights)
        return model.labels_, model.cluster_centers_, model.predict(X), model.transform(X)

    for found, expected in zip(*on_both(outputs), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_seeding_and_searching_on_samples(on_both, layout, metric, monkeypatch):
    """The samples' weights come from sums that a card adds in its own order. No center may show it."""
    monkeypatch.setattr("kmbackend.engine.seeding.seeder.LEAST_SAMPLE", 64)
    monkeypatch.setattr("kmbackend.engine.restarts.SAMPLE_ROWS", 64)
    monkeypatch.setattr("kmbackend.engine.search.far_rows.MOST_ROWS", 8)
    monkeypatch.setattr("kmbackend.engine.search.schedule.STEP_ROWS", 0)
    X = layout(blobs(900, 3, count=9))
    found, expected = on_both(lambda: kmb.KMeans(6, metric, n_init=2, random_state=0, passes=2).fit(X))
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_)


def test_partial_fit(on_both, X):
    def learn():
        model = kmb.KMeans(4, "cosine", random_state=0)
        return [model.partial_fit(X[part::3]).cluster_centers_.copy() for part in range(3)]

    np.testing.assert_array_equal(*on_both(learn))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_an_svd(on_both, X, metric):
    found, expected = on_both(lambda: kmb.svd(X, 3, metric))
    np.testing.assert_allclose(found.components, expected.components, atol=1e-9)
    np.testing.assert_allclose(found.rows, expected.rows, atol=1e-5)


def test_an_unusable_value_is_named(kernels, layout, use_backend):
    use_backend(lambda: kernels)
    X = np.ones((40, 3), np.float32)
    X[31, 2] = np.nan
    with pytest.raises(kmb.InputError, match="row 31, column 2 of X is NaN"):
        kmb.fit(layout(X), 2)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_card_too_small_for_the_rows_streams_them(on_both, kernels, X, metric, monkeypatch):
    monkeypatch.setattr(kernels.memory, "free", lambda: 90 * X.shape[0])
    X = X.astype(np.float64)
    found, expected = on_both(lambda: kmb.fit(X, 2, metric=metric, n_init=1, max_iter=2, refine=False))
    assert any("streamed" in note for note in found.notes)
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_array_equal(found.centers, expected.centers)
