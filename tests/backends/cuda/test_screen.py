"""Labels from the float32 screen are those of float64, on data made to defeat it, and it still proves most of them."""

import numpy as np
import pytest
import scipy.sparse as sp

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.cuda.module import Kernels
from kmbackend.backends.protocol import Geometry, Shortlists
from kmbackend.contract import oracle

pytestmark = pytest.mark.usefixtures("screens_at_any_size")

METRICS = [Geometry("euclidean"), Geometry("manhattan"), Geometry("cosine", unit=True)]
by_metric = pytest.mark.parametrize("geometry", METRICS, ids=lambda geometry: geometry.metric)

# Each turns standard normal rows into something awkward.
DISTORTIONS = {
    "offset": (np.float32, lambda X: X / 8 + 10000),
    "far offset": (np.float64, lambda X: X + 1e12),
    "two far groups": (np.float32, lambda X: X * 1e14 + np.sign(X[:, :1]) * 1e20),
    "largest floats": (np.float32, lambda X: np.tanh(X) * 3.3e38),
    "denormal": (np.float32, lambda X: X * 1e-41),
    "some denormal": (np.float32, lambda X: X * 1e-38),
    "float16 of every size": (np.float16, lambda X: np.tanh(X) * np.logspace(-8, 4.8, len(X))[:, None]),
    "huge": (np.float64, lambda X: X * 1e135),
    "squares underflow": (np.float64, lambda X: X * 3e-162),
    "rows of every size": (np.float32, lambda X: X * np.logspace(-42, 36, len(X))[:, None]),
    "columns of every size": (np.float64, lambda X: X * np.logspace(-30, 30, X.shape[1])),
    "few values": (np.float32, np.round),
}


def assert_same_two_nearest(backend, X, centers, geometry):
    rows, reference = (side.load(X, None, geometry) for side in (backend, ArrayBackend()))
    costs = reference.distances(centers)
    np.testing.assert_array_equal(backend.to_host(rows.distances(centers)), costs)
    order = np.where((reference.weights > 0)[:, None], costs.argsort(stable=True), -1)
    for backend.unscreened_products in (np.inf, 0):  # small work has no screen
        first = rows.nearest(centers)
        np.testing.assert_array_equal(backend.to_host(first), order[:, 0])
        np.testing.assert_array_equal(backend.to_host(rows.nearest(centers, exclude=first)), order[:, 1])


@by_metric
@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_awkward_magnitudes(kernels, layout, geometry, distortion, many):
    dtype, distort = DISTORTIONS[distortion]
    X = distort(np.random.default_rng(0).normal(size=(70 * many, 6))).astype(dtype)
    centers = ArrayBackend().load(X, None, geometry).take(np.linspace(0, len(X) - 1, 6).astype(int))
    assert_same_two_nearest(kernels, X if dtype == np.float16 else layout(X), centers, geometry)


@by_metric
@pytest.mark.parametrize(("d", "dtype"), [(1, np.float64), (5, np.float32), (16, np.float64), (260, np.float32)])
def test_centers_too_close_for_float32(kernels, layout, geometry, d, dtype, many):
    """Pairs and triples of centers at every distance from float32's rounding to well above it."""
    rng = np.random.default_rng(d)
    X = rng.normal(size=(130 * many, d)).astype(dtype)
    centers = rng.normal(size=(5, d))
    centers = [centers + rng.normal(size=(5, d)) * np.logspace(-9, -5, 5)[::step, None] for step in (1, 1, -1)]
    assert_same_two_nearest(kernels, layout(X), oracle.seen(np.vstack(centers), geometry.metric), geometry)


@by_metric
@pytest.mark.parametrize("length", [0, 1e-3, 0.7, 3, 1e30, 1e100])
def test_centers_of_any_length(kernels, layout, geometry, length):
    rng = np.random.default_rng(1)
    centers = oracle.seen(rng.normal(size=(7, 9)), "cosine")
    centers[::2] *= length
    assert_same_two_nearest(kernels, layout(rng.normal(size=(50, 9)).astype(np.float32)), centers, geometry)


def test_rows_too_small_to_scale_exactly_tie_as_their_costs_do(kernels, layout):
    rng = np.random.default_rng(7)
    centers = oracle.seen(rng.normal(size=(30, 2)), "cosine")
    assert_same_two_nearest(kernels, layout(rng.normal(size=(60, 2)) * 3e-162), centers, METRICS[2])


@pytest.mark.parametrize(("d", "k"), [(2, 300), (17, 33), (20, 64), (32, 65), (48, 97), (4200, 3)])
def test_shapes_around_the_tiles(kernels, layout, d, k, many):
    rng = np.random.default_rng(k)
    X = rng.normal(size=(129 * many if d < 100 else 9, d)).astype(np.float32)
    labels = kernels.load(layout(X), None, Geometry()).nearest(centers := rng.normal(size=(k, d)))
    np.testing.assert_array_equal(kernels.to_host(labels), oracle.nearest(X, centers))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64, np.float16])
def test_other_types_keep_their_values(kernels, dtype):
    top = 2000 if dtype == np.float16 else min(np.iinfo(dtype).max, 2**40)
    X = (top - np.random.default_rng(2).integers(0, 9, (40, 4))).astype(dtype)
    assert_same_two_nearest(kernels, X, X[:5] + 0.25 * np.ones(4), Geometry())


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_rows_at_an_address_that_allows_no_vector_loads(kernels, dtype):
    flat = np.random.default_rng(3).normal(size=1 + 40 * 8).astype(dtype)
    X, on_device = flat[1:].reshape(40, 8), kernels.asarray(flat)[1:].reshape(40, 8)
    labels = kernels.load(on_device, None, Geometry()).nearest(X[:5])
    np.testing.assert_array_equal(kernels.to_host(labels), oracle.nearest(X, X[:5].astype(float)))


def test_wide_indices_and_empty_rows(kernels):
    X = sp.random_array((60, 30), density=0.05, format="csr", rng=np.random.default_rng(4))
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    assert_same_two_nearest(kernels, X, np.random.default_rng(5).random((4, 30)) / 9, Geometry())


@by_metric
@pytest.mark.parametrize("scale", [1e-25, 1, 1e20])
def test_the_screen_proves_nearly_every_label(kernels, layout, geometry, scale, monkeypatch):
    """Without the exact check, a row that the screen could not prove is left with a negative label."""
    rng, launch = np.random.default_rng(6), Kernels.blocks
    offset = 1000 if layout is np.asarray and not geometry.unit else 0
    X = ((rng.normal(size=(256, 40)) + offset) * scale).astype(np.float32)
    rows = kernels.load(layout(X), None, geometry)
    centers = kernels.to_host(rows.take(np.arange(24))).reshape(2, 12, 40).mean(axis=0)
    monkeypatch.setattr(Kernels, "blocks", lambda self, name, *rest: name == "settle" or launch(self, name, *rest))
    assert np.count_nonzero(kernels.to_host(rows.nearest(centers)) < 0) <= 3


@by_metric
@pytest.mark.parametrize("length", [1, 3, 40])
def test_lists_of_any_length(kernels, layout, geometry, length, many):
    """The shortest are not worth a screen."""
    rng = np.random.default_rng(length)
    X = layout(np.round(rng.normal(size=(60 * many, 3))).astype(np.float32))
    centers = oracle.seen(np.round(rng.normal(size=(50, 3))), geometry.metric)
    members = np.concatenate([np.sort(rng.permutation(50)[:length]) for _ in range(3)]).astype(np.int32)
    lists = Shortlists(members, np.array([0, 0, 1, 2, 3, 3]) * length, np.array([0, 0, 9, 9, 55, 55]) * many)
    ids = rng.integers(X.shape[0], size=55 * many)
    rows, reference = (side.load(X, None, geometry) for side in (kernels, ArrayBackend()))
    for exclude in (None, reference.nearest_among(centers, ids, lists)):
        found, expected = (side.nearest_among(centers, ids, lists, exclude) for side in (rows, reference))
        np.testing.assert_array_equal(kernels.to_host(found), expected)
