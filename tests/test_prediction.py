import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import kmbackend as kmb
from kmbackend import prediction
from kmbackend.backends.protocol import Geometry
from kmbackend.contract import oracle
from kmbackend.options import Options
from tests.sources.cases import blobs, encoded, pieces

METRICS = ["euclidean", "manhattan", "cosine", "cosine-similarity"]


def expected_distances(X, centers, metric):
    plain = metric.removesuffix("-similarity")
    costs = oracle.costs(oracle.seen(X, plain), oracle.seen(centers, plain), plain)
    return {"euclidean": np.sqrt(costs), "cosine-similarity": 1 - costs}.get(metric, costs), costs


@pytest.mark.parametrize("metric", METRICS)
def test_against_brute_force(backend, layout, metric):
    X, weights = blobs(80), np.arange(80.0)
    centers = np.random.default_rng(0).normal(size=(4, 8)) * 3  # not of unit length; they use a column that X does not
    distances, costs = expected_distances(X, centers, metric)
    order, each = np.argsort(costs, axis=1), np.arange(80)
    placed = X.any(axis=1) | (not metric.startswith("cosine"))
    near, far = (np.where(placed, distances[each, order[:, i]], np.nan) for i in (0, 1))
    rows, options = layout(X), Options(metric)

    labels = prediction.predict(rows, centers, options)
    np.testing.assert_array_equal(labels, np.where(placed, order[:, 0], -1).astype(np.int32), strict=True)
    found = prediction.transform(rows, centers, options)
    np.testing.assert_allclose(found, distances.astype(np.float32), rtol=1e-6, atol=1e-7, strict=True)
    assert prediction.objective(rows, centers, options, weights) == pytest.approx(
        np.nansum(near ** (1 + (metric == "euclidean")) * weights)
    )
    assignment = prediction.assign(rows, centers, options)
    np.testing.assert_array_equal([assignment.labels, assignment.runner_up], np.where(placed, order[:, :2].T, -1))
    np.testing.assert_allclose([assignment.distance, assignment.margin], [near, np.abs(far - near)], atol=1e-12)
    assert assignment.device == backend.name


def test_a_few_rows_in_a_warm_process_reach_the_back_end_under_test(backend, monkeypatch):
    X = np.eye(4)
    model = kmb.KMeans(2, n_init=1, refine=False).fit(X)
    rows = type(backend.load(X, None, Geometry()))
    monkeypatch.setattr(rows, "nearest", lambda *args, **kwargs: backend.asarray(np.full(4, 7, np.int32)))
    assert model.predict(X).tolist() == [7] * 4


def test_one_center_has_no_runner_up():
    assignment = prediction.assign([[3, 4]], [[0, 0]], Options())
    assert (assignment.distance[0], assignment.runner_up[0], np.isnan(assignment.margin[0])) == (5, -1, True)


def test_sparse_centers_of_any_width(layout):
    centers = sp.csr_array(([3.0, 1.0], [0, 2], [0, 1, 2]), shape=(2, 3))
    assert prediction.transform(layout([[0.0, 4, 0]]), centers, Options()).tolist() == [[5, np.sqrt(17)]]
    X = sp.csr_array(([4.0], [10**11], [0, 1]), shape=(1, 10**12))
    centers.resize(2, 10**12)
    assert prediction.transform(X, centers, Options()).tolist() == [[5, np.sqrt(17)]]


def test_shards_are_read_once_or_twice_and_give_the_same_answers(layout, monkeypatch):
    monkeypatch.setattr("kmbackend.sources.budget.LEAST", 1)
    X, reads = layout(blobs()), []
    centers, options = blobs()[:4], Options(memory="24kB")
    found = prediction.assign(encoded(pieces(X), reads), centers, options)
    assert reads.count(5) == 1 + sp.issparse(X)  # sparse shards are first read for their columns
    for name, expected in vars(prediction.assign(X, centers, Options())).items():
        np.testing.assert_array_equal(getattr(found, name), expected)


def test_transform_holds_no_float64_copy_of_its_result(monkeypatch):
    monkeypatch.setattr(prediction, "TILE_DISTANCES", 1 << 14)
    X = blobs(20_000)
    for _ in range(2):  # the first loads the kernels
        tracemalloc.start()
        found = prediction.transform(X, X[:100], Options())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1.6 * found.nbytes
    np.testing.assert_allclose(found[::97], expected_distances(X[::97], X[:100], "euclidean")[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("X", "centers", "message"),
    [
        ([[1, 2]], [[1, 2, 3]], "X has 2 features, but the model is expecting 3"),
        ([[1, 2], [3, np.inf]], [[1, 2]], "row 1, column 1 of X is infinity"),
        ([[1, 1e200]], [[1, 2]], "squared distances overflow"),
        ([[1, 2]], [[1, np.nan]], "the centres have a NaN"),
        ([[1, 2]], [1, 2], "the centres must be 2-D"),
    ],
)
def test_errors(layout, X, centers, message):
    with pytest.raises(kmb.InputError, match=message):
        prediction.predict(layout(X), centers, Options())
