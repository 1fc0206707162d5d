"""Batches of runs give the reference's bytes at every step, while skipping rows and never waiting for the device."""

import numpy as np
import pytest

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.cuda.module import SHARED_RUNS
from kmbackend.backends.protocol import Centers, Geometry, Totals
from kmbackend.numerics.exact_sums import ExactSum

GEOMETRIES = [Geometry("euclidean"), Geometry("cosine", unit=True), Geometry("manhattan", "median")]
by_metric = pytest.mark.parametrize("geometry", GEOMETRIES, ids=lambda geometry: geometry.metric)


def blobs(n, d, count=5, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(count, d))[rng.integers(count, size=n)] * 3 + rng.normal(size=(n, d))).astype(np.float32)


class Twins:
    """One batch, on the back end under test and on the reference."""

    def __init__(self, backend, X, geometry, ks, weights=None):
        reference = ArrayBackend().load(X, weights, geometry)
        exact_sum = ExactSum.covering(reference.summary(), weights, X.dtype == np.float64)
        starts = [reference.take(np.random.default_rng(run).permutation(X.shape[0])[:k]) for run, k in enumerate(ks)]
        self.sides = []
        for rows in (backend.load(X, weights, geometry), reference):
            centers = Centers.stack(rows.backend, starts)
            self.sides.append((rows.track(centers.offsets, exact_sum), centers))
        (self.state, self.centers), self.host, self.all = self.sides[0], backend.to_host, np.ones(len(ks), bool)

    def step(self, live=None, update=True):
        live, outcomes = self.all if live is None else live, []
        for state, centers in self.sides:
            backend = state.backend
            state.assign(centers, backend.asarray(live))
            if update:
                state.update(centers, backend.asarray(live))
            parts = (state.labels, state.totals.sums, state.totals.cluster_weights, centers.values, centers.drift)
            outcomes.append([backend.to_host(part) for part in parts])
        for found, expected in zip(*outcomes, strict=True):
            np.testing.assert_array_equal(found, expected)

    @property
    def screened(self):
        screen = self.state.screen
        return int(self.host(screen.stale_rows + screen.partial_rows).sum())


@by_metric
def test_a_run_skips_more_rows_as_it_settles(kernels, layout, geometry, many):
    twins = Twins(kernels, layout(blobs(400 * many, 3)), geometry, [6])
    twins.step()
    assert twins.screened == 400 * many
    for _ in range(14):
        twins.step()
    assert twins.screened < 200 * many
    for state, centers in twins.sides:
        state.place(centers, 2, state.rows.take(np.array([7])))
    twins.step()


@by_metric
def test_many_runs_across_panels_stop_and_resume(kernels, layout, geometry, monkeypatch, many):
    monkeypatch.setattr("kmbackend.backends.cuda.module.MOST_BLOCKS", 2 * many)  # so that every kernel has to loop
    twins = Twins(kernels, layout(blobs(260 * many, 2)), geometry, [70, *[1, 2, 3] * 11, 9])
    rng = np.random.default_rng(0)
    for share in (1, 0.1, 0, 0.3):
        twins.step(rng.random(len(twins.all)) < share)


def assert_scored_alone_and_shared(backend, X, geometry):
    """Some runs have a few rows to look at again, and others all. The first kind begin anywhere in a panel."""
    twins = Twins(backend, X, geometry, [3, 20, 9, 2, 33, 70])
    twins.step(update=False)
    screen, rng = twins.state.screen, np.random.default_rng(0)
    for shares in ([0.02, 1, 0.03, 0, 1, 0.1], [0.02, 0.05, 1, 1, 0.05, 0]):
        expected = twins.host(twins.state.labels)
        again = rng.random(expected.shape) < np.array(shares)[:, None]
        screen.keys[...] = backend.asarray(np.where(again, -np.inf, np.inf).astype(np.float32))
        screen.found.fill(-1)
        twins.step(update=False)
        counts = twins.host(screen.counts)
        assert (counts[0], counts[SHARED_RUNS]) == (5, 2)
        np.testing.assert_array_equal(twins.host(screen.found)[again], expected[again])


@by_metric
def test_runs_that_are_scored_alone_behind_shared_ones(kernels, layout, geometry, many):
    assert_scored_alone_and_shared(kernels, layout(blobs(300 * many, 5)), geometry)


def test_more_clusters_than_buckets_and_more_rows_than_a_chunk(kernels, layout, many):
    X = blobs(1100 * many, 2)
    twins = Twins(kernels, layout(X), Geometry(), [300], np.random.default_rng(0).random(len(X)))
    twins.step()
    twins.step()


@pytest.mark.parametrize("spread", [0, 3, 30])
def test_sums_with_few_limbs_and_many(kernels, layout, spread):
    rng = np.random.default_rng(spread)
    X = (rng.uniform(1, 2, (90, 133)) * np.logspace(-spread, spread, 133)).astype(np.float32)
    labels, found = rng.integers(-1, 3, 90), []
    exact_sum = ExactSum.covering(ArrayBackend().load(X, None, Geometry()).summary(), None, False)
    assert exact_sum.limbs == {0: 1, 3: 2, 30: 6}[spread]
    for backend in (kernels, ArrayBackend()):
        totals = Totals.zeros(backend, exact_sum, 3, 133)
        backend.load(layout(X), None, Geometry()).accumulate(totals, labels)
        found.append(backend.to_host(totals.sums))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("weights", [None, [0.1], [0, 1, 2], [1e-9, 0.3, 7e5]], ids=str)
@pytest.mark.parametrize("unit", [False, True])
def test_medians_with_ties_zeros_and_weights(kernels, layout, weights, unit, many):
    rng = np.random.default_rng(0)
    X = np.round(blobs(300 * many, 6) * [0.2, 0.5, 1, 9, 99, 1]) * (
        rng.random((300 * many, 6)) < [1, 1, 0.5, 0.8, 1, 0]
    )
    twins = Twins(
        kernels, layout(X), Geometry("manhattan", "median", unit), [1, 2, 12], weights and rng.choice(weights, len(X))
    )
    for _ in range(3):
        twins.step()


@by_metric
@pytest.mark.parametrize("ratio", [1.05, 3, np.inf])
def test_rivals_are_exactly_the_contested_rows(kernels, layout, geometry, ratio):
    X = blobs(200, 4)
    X[5] = 0
    twins = Twins(kernels, layout(X), geometry, [2, 7])
    for update in (True, True, True, False):
        twins.step(update=update)
    reference, centers = twins.sides[1]
    all_ids, expected = reference.runners_up(centers, 1, ratio)
    with np.errstate(invalid="ignore"):
        close = ~(expected.runner_up_costs > ratio * expected.costs)
    assert close.any()
    ids, two = twins.state.runners_up(twins.centers, 1, ratio)
    for found, whole in zip((ids, *two), (all_ids, *expected), strict=True):
        np.testing.assert_array_equal(twins.host(found), whole[close])


@by_metric
def test_an_iteration_does_not_wait_for_the_device(kernels, stand_in, layout, geometry):
    twins = Twins(kernels, layout(blobs(50, 3)), geometry, [2, 3])
    live = kernels.asarray(twins.all)
    before = stand_in.counters.waits
    twins.state.assign(twins.centers, live)
    twins.state.update(twins.centers, live)
    assert stand_in.counters.waits == before
    twins.host(live)
    one_download = stand_in.counters.waits - before
    assert one_download == 1
    twins.state.fast_forward(twins.centers, kernels.zeros(2) + 1, 100, 0.0)
    assert stand_in.counters.waits == before + 2 * one_download


def launches_an_iteration(twins, stand_in):
    """Over an iteration of the engine's own and those that are queued after it."""
    twins.step(update=False)
    live = twins.state.backend.asarray(twins.all)
    twins.state.update(twins.centers, live)  # medians sort their columns first
    before = stand_in.counters.launches
    twins.state.assign(twins.centers, live)
    twins.state.fast_forward(twins.centers, twins.state.update(twins.centers, live), 3, 0.0)
    return (stand_in.counters.launches - before) / 4


@by_metric
def test_the_launches_of_an_iteration(kernels, stand_in, layout, geometry):
    most = 10 if geometry.center == "mean" else 12
    assert launches_an_iteration(Twins(kernels, layout(blobs(50, 3)), geometry, [2, 3]), stand_in) <= most


def test_a_queued_run_halts_before_the_update_of_an_empty_cluster(kernels):
    twins = Twins(kernels, blobs(60, 3, count=1), Geometry(), [4, 4, 4])
    twins.state.place(twins.centers, 5, np.full((1, 3), 1e3))
    before = twins.host(twins.centers.values)
    done, shifts = twins.state.fast_forward(twins.centers, kernels.asarray(np.array([7.0, 8.0, 0.0])), 1, 0.0)
    after = twins.host(twins.centers.values)
    np.testing.assert_array_equal(done, [1, 0, 0])
    np.testing.assert_allclose(shifts, [np.sum((after - before) ** 2), 8, 0])
    np.testing.assert_array_equal(after[4:], before[4:])
