"""Seeding and the search give the reference's bytes on a card, and the host does not wait for a batch."""

import numpy as np
import pytest

from kmbackend.backends import devices
from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.protocol import Averages, Geometry
from kmbackend.engine.search import candidates
from kmbackend.engine.search.batches import search_by_batches
from kmbackend.engine.search.candidates import Candidates, NearbyCandidates
from kmbackend.engine.search.center_moves import move_centers
from kmbackend.engine.seeding.sample import SeedSample
from kmbackend.engine.seeding.seeder import greedy_rows
from kmbackend.numerics.costs import unit_rows
from kmbackend.options import Options
from kmbackend.sources import open_source
from kmbackend.sources.batch import Batch
from tests.backends.cuda.test_state import blobs

by_metric = pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])


@pytest.fixture(autouse=True)
def _few_steps(monkeypatch):
    monkeypatch.setattr("kmbackend.engine.search.schedule.STEPS", 12)
    monkeypatch.setattr("kmbackend.engine.search.schedule.STEP_ROWS", 0)


def searched(backend, X, metric, k, make_candidates=Candidates, weights=None):
    policy = devices.using(devices.Policy(fixed=lambda: backend))
    with policy, open_source(X, Options(metric), sample_weight=weights, fitting=True) as source:
        start = source.gather(np.arange(k)).take(np.arange(k))
        found = search_by_batches(source, start, 2, make_candidates(), np.random.default_rng(0))
        return source.in_memory, backend.to_host(found)


@by_metric
@pytest.mark.parametrize(("n", "d", "k"), [(301, 3, 13), (90, 131, 4)])
def test_a_search(kernels, layout, metric, n, d, k, many):
    X = blobs(n * many, d, count=k)
    X[20] = 0
    weights = np.arange(len(X)) % 3 + 0.5 if d == 3 else None
    found, expected = (searched(side, layout(X), metric, k, weights=weights)[1] for side in (kernels, ArrayBackend()))
    np.testing.assert_array_equal(found, expected)


def test_a_search_of_streamed_rows(kernels, monkeypatch, many):
    X = blobs(300 * many, 40).astype(np.float64)
    monkeypatch.setattr(kernels.memory, "free", lambda: 1.5 * X.nbytes)
    in_memory, found = searched(kernels, X, "euclidean", 4)
    assert not in_memory
    np.testing.assert_array_equal(found, searched(ArrayBackend(), X, "euclidean", 4)[1])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_search_among_nearby_centers(kernels, metric, monkeypatch, many, screens_at_any_size):
    monkeypatch.setattr(candidates, "LISTED_CELLS", 2)
    X = blobs(400 * many, 3, count=30)
    X[50] = 0
    cells = unit_rows(np, X[-6:].astype(float))
    found, expected = (
        searched(side, X, metric, 30, lambda: NearbyCandidates(cells))[1] for side in (kernels, ArrayBackend())
    )
    np.testing.assert_array_equal(found, expected)


@by_metric
@pytest.mark.parametrize(("k", "d"), [(2, 1), (9, 2), (70, 3), (270, 2), (12, 260)])
def test_moves_with_ties_and_empty_clusters(kernels, metric, k, d):
    rng = np.random.default_rng(k)
    centers, axes = rng.integers(-3, 4, (2, k, d)) / 1.0
    centers = unit_rows(np, centers) if metric == "cosine" else centers
    given = [centers, rng.integers(0, 4, k) / 1.0, rng.integers(1, 3, k) / 1.0, axes]
    outcomes = []
    for backend in (kernels, ArrayBackend()):
        averages = Averages(*(backend.asarray(array.copy()) for array in given))
        move_centers(backend, metric, averages, Candidates())
        outcomes.append(backend.fetch(averages.centers, averages.sizes, averages.spans, averages.axes))
    assert k == 2 or not np.array_equal(outcomes[1][0], centers)
    for found, expected in zip(*outcomes, strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("n", "stride"), [(1, 1), (12, 4), (50, 7), (9001, 2)])
def test_batches(kernels, n, stride):
    batch = Batch.first(stride, np.random.default_rng(n))
    rows = kernels.load(np.zeros((n, 1), np.float32), None, Geometry())
    batch = batch.on(rows)
    for _ in range(stride + 1):
        np.testing.assert_array_equal(batch.ids_in(rows).get(), batch.ids(0, n))
        batch = batch.following()


@by_metric
@pytest.mark.parametrize(("n", "distinct", "k"), [(5, 5, 1), (40, 3, 5), (700, 700, 7), (120, 120, 19)])
def test_greedy_seeding(kernels, layout, metric, n, distinct, k):
    rng = np.random.default_rng(n)
    X = layout(np.round(4 * blobs(distinct, 3))[np.arange(n) % distinct])
    weights, borrowed = rng.integers(0, 3, n) / 1.0, rng.random(n) if n > 100 else None
    geometry = Geometry(metric, unit=metric == "cosine")
    starts = []
    for backend in (kernels, ArrayBackend()):
        rows = backend.load(X, None, geometry)
        sample = SeedSample(rows, backend.asarray(weights), None if borrowed is None else backend.asarray(borrowed))
        starts.append(backend.to_host(greedy_rows(sample, k, [np.random.default_rng(run) for run in range(3)])))
    np.testing.assert_array_equal(*starts)


def test_a_batch_costs_no_wait_and_no_upload_of_rows(kernels, stand_in):
    with devices.using(devices.Policy(fixed=lambda: kernels)), open_source(blobs(4000, 2), Options()) as source:
        start = source.gather(np.arange(5)).take(np.arange(5))
        search_by_batches(source, start, 0.1, Candidates(), np.random.default_rng(0))
        waits, uploaded = stand_in.counters.waits, stand_in.counters.uploaded_bytes
        search_by_batches(source, start, 2, Candidates(), np.random.default_rng(0))
        assert stand_in.counters.waits == waits
        assert stand_in.counters.uploaded_bytes - uploaded < 20_000  # the batches' offsets, whatever the rows
