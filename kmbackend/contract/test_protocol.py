"""The contract of a back end, against brute force. Inputs are small enough for CUDA on the stand-in."""

import numpy as np
import pytest
import scipy.sparse as sp

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.plain import within
from kmbackend.backends.protocol import Centers, Geometry, Shortlists, Totals
from kmbackend.contract import oracle
from kmbackend.engine.seeding.operations import draw, nearer, trials
from kmbackend.numerics.exact_sums import ExactSum

GEOMETRIES = [
    Geometry("euclidean"),
    Geometry("euclidean", unit=True),
    Geometry("cosine", unit=True),
    Geometry("manhattan", "median"),
    Geometry("manhattan", "mean", unit=True),
]


class Case:
    def __init__(self, backend, layout, geometry, d, dtype, weighted):
        rng = np.random.default_rng(d)
        X = (rng.normal(size=(150, d)) * (rng.random((150, d)) < 0.7) * 4).astype(dtype)
        X[7] = 0
        self.rng, self.host, self.metric = rng, backend.to_host, geometry.metric
        self.weights = rng.integers(0, 4, 150).astype(float) if weighted else None
        self.rows = backend.load(layout(X), self.weights, geometry)
        self.reference = ArrayBackend().load(layout(X), self.weights, geometry)
        self.X = oracle.seen(X, normalize=geometry.unit)
        self.w = np.ones(150) if self.weights is None else self.weights.copy()
        self.w[~self.X.any(axis=1)] *= geometry.metric != "cosine"
        self.centers = oracle.seen(rng.normal(size=(19, d)) * (0.1 if geometry.unit else 1), geometry.metric)
        self.exact_sum = ExactSum.covering(self.reference.summary(), self.weights, dtype == np.float64)
        self.ids = rng.permutation(150)[:70]


@pytest.fixture(params=[(3, np.float64, True), (41, np.float32, False), (141, np.float64, False)], ids=str)
def shape(request):
    return request.param


@pytest.fixture(params=GEOMETRIES, ids=lambda g: f"{g.metric}-{g.center}-{g.unit}")
def case(request, backend, layout, shape):
    return Case(backend, layout, request.param, *shape)


def test_summary(case):
    summary, X = case.rows.summary(), case.X
    peaks = np.abs(X).max(axis=1)
    assert (summary.count, summary.zero_rows) == (150, (peaks == 0).sum())
    np.testing.assert_allclose(summary.mean, X.mean(axis=0), atol=1e-13)
    np.testing.assert_allclose(summary.column_peaks, np.abs(X).max(axis=0))
    assert summary.scatter == pytest.approx(X.var(axis=0).sum() * 150)
    assert summary.least_row_peak == pytest.approx(peaks[peaks > 0].min())


def test_distances_are_right_and_the_same_bytes_as_the_reference(case):
    found = case.host(case.rows.distances(case.centers))
    np.testing.assert_allclose(found, oracle.costs(case.X, case.centers, case.metric), rtol=1e-11, atol=1e-13)
    np.testing.assert_array_equal(found, case.reference.distances(case.centers))
    np.testing.assert_array_equal(case.host(case.rows.distances(case.centers, case.ids)), found[case.ids])
    np.testing.assert_array_equal(case.host(case.rows.take(case.ids)), case.reference.take(case.ids))


def test_distances_between_rows(case):
    expected = oracle.costs(case.X, case.X[case.ids[:9]], case.metric).T
    np.testing.assert_allclose(case.host(case.rows.distances(None, case.ids[:9])), expected, rtol=1e-10, atol=1e-11)


def test_nearest_runner_up_and_costs(case):
    centers = np.vstack([case.centers, case.centers[:2]])  # ties go to the lower index
    costs = case.reference.distances(centers)
    order = np.where((case.metric != "cosine") | case.X.any(axis=1)[:, None], costs.argsort(stable=True), -1)
    first = case.rows.nearest(centers)
    np.testing.assert_array_equal(case.host(first), order[:, 0])
    np.testing.assert_array_equal(case.host(case.rows.nearest(centers, exclude=first)), order[:, 1])
    some = case.rows.nearest(centers, case.ids, order[case.ids, 0].astype(np.int32))
    np.testing.assert_array_equal(case.host(some), order[case.ids, 1])
    expected = np.where(order < 0, 0, np.take_along_axis(costs, order, axis=1))
    np.testing.assert_array_equal(case.host(case.rows.costs(centers, some, case.ids)), expected[case.ids, 1])
    stacked = np.ascontiguousarray(order[:, :3].T, np.int32)
    np.testing.assert_array_equal(case.host(case.rows.costs(centers, stacked)), expected[:, :3].T)
    for known in (None, stacked[0, case.ids]):
        found = [case.host(part) for part in case.rows.nearest(centers, case.ids, known, runner_up=True)]
        np.testing.assert_array_equal(found[:2], order[case.ids, :2].T)
        np.testing.assert_array_equal(found[2:], expected[case.ids, :2].T)
    assert (case.host(case.rows.nearest(centers[:1], runner_up=True).runners_up) == -1).all()


def test_rows_meet_only_the_centers_of_their_list(case):
    centers = np.vstack([case.centers, case.centers[:9]])  # ties go to the lower index
    lists = [np.sort(case.rng.permutation(28)[:size]) for size in (20, 0, 1, 5, 28, 2)]
    counts = [70, 0, 9, 0, 37, 35]
    shortlists = Shortlists(
        np.concatenate(lists).astype(np.int32), np.cumsum([0, *map(len, lists)]), np.cumsum([0, *counts])
    )
    ids = np.append(case.rng.permutation(150), 7)
    allowed = np.repeat([np.isin(np.arange(28), members) for members in lists], counts, axis=0)
    allowed[~case.X[ids].any(axis=1)] &= case.metric != "cosine"
    costs = case.reference.distances(centers, ids)

    def best(allowed):
        return np.where(allowed.any(axis=1), np.where(allowed, costs, np.inf).argmin(axis=1), -1)

    found = case.host(case.rows.nearest_among(centers, ids, shortlists))
    np.testing.assert_array_equal(found, best(allowed).astype(np.int32), strict=True)
    for exclude in (found, case.rng.integers(-1, 28, len(ids)).astype(np.int32)):
        others = case.host(case.rows.nearest_among(centers, ids, shortlists, exclude))
        np.testing.assert_array_equal(others, best(allowed & (np.arange(28) != exclude[:, None])))


def test_moving_rows_gives_the_same_bytes_as_summing_afresh(case):
    before = case.rng.integers(-1, 5, 150).astype(np.int32)
    after = before.copy()
    after[case.ids] = case.rng.integers(-1, 5, 70)
    moved = Totals.zeros(case.rows.backend, case.exact_sum, 5, case.rows.d)
    case.rows.accumulate(moved, before)
    case.rows.accumulate(moved, after[case.ids], before[case.ids], case.ids)
    fresh = Totals.zeros(case.reference.backend, case.exact_sum, 5, case.rows.d)
    case.reference.accumulate(fresh, after)
    np.testing.assert_array_equal(case.host(moved.sums), fresh.sums)
    np.testing.assert_array_equal(case.host(moved.cluster_weights), fresh.cluster_weights)
    members = (after == np.arange(5)[:, None]) * case.w
    np.testing.assert_allclose(fresh.sums.sum(axis=1), members @ case.X, atol=1e-9)
    np.testing.assert_array_equal(fresh.cluster_weights.sum(axis=1), members.sum(axis=1))


@pytest.mark.parametrize("count", [1, 2, 69, 70])
def test_medians_treat_weights_as_repeats(case, count):
    ids = np.sort(np.flatnonzero(case.w)[::-1][:count])
    expected = np.median(np.repeat(case.X[ids], case.w[ids].astype(int), axis=0), axis=0)
    np.testing.assert_allclose(case.host(case.rows.medians(ids)), expected, rtol=1e-13, atol=1e-15)


def test_a_state_matches_the_reference_at_every_step(case):
    starts = [case.centers[:1], case.centers[1:4], case.centers[4:]]
    sides = []
    for rows in (case.rows, case.reference):
        centers = Centers.stack(rows.backend, starts)
        sides.append((rows.track(centers.offsets, case.exact_sum), centers))
    for step in range(5):
        live, states = np.array([True, step != 2, True]), []
        for state, centers in sides:
            backend = state.backend
            if step == 3:
                state.place(centers, 5, case.centers[:2])
            state.assign(centers, backend.asarray(live))
            shift = state.update(centers, backend.asarray(live))
            states.append(
                [
                    np.array(backend.to_host(a))
                    for a in (state.labels, state.totals.cluster_weights, centers.values, shift)
                ]
            )
        for found, expected in zip(states[0][:3], states[1][:3], strict=True):
            np.testing.assert_array_equal(found, expected)
        np.testing.assert_allclose(states[0][3], states[1][3], rtol=1e-12)


def test_runners_up_include_every_close_call(case):
    centers = Centers.stack(case.rows.backend, [case.centers])
    state = case.rows.track(centers.offsets, case.exact_sum)
    state.assign(centers, case.rows.backend.asarray(np.array([True])))
    ids, found = state.runners_up(centers, 0, 1.2)
    ids = case.host(ids)
    own, runners_up, own_costs, runner_up_costs = map(case.host, found)
    np.testing.assert_array_equal(own, case.host(state.labels)[0, ids])
    costs = oracle.costs(case.X, case.centers, case.metric)
    ordered = np.sort(costs, axis=1)
    close = np.flatnonzero((ordered[:, 1] < 1.2 * ordered[:, 0]) & (case.host(state.labels)[0] >= 0))
    assert len(close)
    assert set(close) <= set(ids)
    assert (runners_up != case.host(state.labels)[0, ids]).all()
    np.testing.assert_allclose(own_costs, ordered[ids, 0], rtol=1e-11, atol=1e-13)
    np.testing.assert_allclose(runner_up_costs, ordered[ids, 1], rtol=1e-11, atol=1e-13)
    np.testing.assert_allclose(runner_up_costs, costs[ids, runners_up], rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("geometry", GEOMETRIES[:4], ids=str)
@pytest.mark.usefixtures("sparse_backend")
def test_sparse_rows_with_no_stored_value(backend, geometry):
    centers = np.eye(2, 3)
    rows = backend.load(sp.csr_array((4, 3)), None, geometry)
    np.testing.assert_array_equal(backend.to_host(rows.distances(centers)), np.ones((4, 2)))
    between = backend.to_host(rows.distances(None, np.array([1])))
    np.testing.assert_array_equal(between, np.full((1, 4), geometry.metric == "cosine"))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -1e200])
def test_within_and_the_summary_notice_unusable_values(backend, layout, bad):
    X = np.ones((70, 9))
    assert within(backend.load(layout(X), None, Geometry()), 1e140)
    X[66, 8] = bad
    for geometry in GEOMETRIES[:2]:
        with np.errstate(all="ignore"):
            rows = backend.load(layout(X), None, geometry)
            assert not within(rows, 1e140)
            assert rows.nearest(np.eye(2, 9), limit=1e140) is None
            assert not rows.summary().column_peaks.max() <= 1e140


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.usefixtures("sparse_backend")
def test_sparse_costs_survive_a_column_with_a_huge_offset(backend, metric):
    rng = np.random.default_rng(0)
    X = rng.random((40, 6)) * (rng.random((40, 6)) < 0.4)
    X[:, 0] += 1e9
    rows = backend.load(sp.csr_array(X), None, Geometry(metric))
    np.testing.assert_allclose(backend.to_host(rows.distances(X[:4])), oracle.costs(X, X[:4], metric), rtol=1e-12)
    np.testing.assert_array_equal(backend.to_host(rows.nearest(X[:4])), oracle.nearest(X, X[:4], metric))


def test_trials_are_weighted_capped_costs(case):
    ids, weights, ceilings = case.ids[:6].reshape(2, 3), case.rng.random(150), case.rng.random((2, 150)) * 100
    costs, sums = map(case.host, trials(case.rows, *map(case.rows.backend.asarray, (ids, weights, ceilings))))
    expected = np.minimum(case.reference.distances(None, ids.ravel()).reshape(2, 3, 150) * weights, ceilings[:, None])
    np.testing.assert_array_equal(costs, expected)
    np.testing.assert_allclose(sums, expected.sum(axis=2), rtol=1e-13)


def test_nearer_lists_exactly_the_pairs_under_their_ceilings(case):
    costs = case.reference.distances(None, case.ids)
    ceilings = np.nextafter(costs[case.rng.integers(0, 70, 150), np.arange(150)], np.resize([0, np.inf], 150))
    places, values = nearer(case.rows, case.ids, ceilings)
    np.testing.assert_array_equal(places, np.flatnonzero(costs < ceilings))
    np.testing.assert_array_equal(values, costs[costs < ceilings])


@pytest.mark.parametrize("length", [8, 32, 128])
def test_strip_costs_are_sums_of_weighted_costs(case, length):
    labels = case.rng.integers(-1, 19, (3, 150), dtype=np.int32)
    costs = np.where(labels < 0, 0, oracle.costs(case.X, case.centers, case.metric)[np.arange(150), labels]) * case.w
    found = case.host(case.rows.costs(case.centers, case.rows.backend.asarray(labels), strip=length))
    np.testing.assert_allclose(found, np.add.reduceat(costs, np.arange(0, 150, length), axis=1), rtol=1e-11)
    np.testing.assert_allclose(
        case.host(case.rows.costs(case.centers[:1], None, strip=length)).sum(),
        oracle.costs(case.X, case.centers[:1], case.metric)[:, 0] @ case.w,
    )
    if case.rows.backend.name == "cpu":
        np.testing.assert_array_equal(found, case.reference.costs(case.centers, labels, strip=length))


def test_draws_go_by_chance(backend):
    chances, uniform = np.array([[0.0, 1, 0, 3, 0], [0, 0, 0, 0, 0]]), np.tile([0, 0.24, 0.25, 1 - 2.0**-52], (2, 1))
    rows = backend.load(np.ones((5, 1)), None, Geometry())
    np.testing.assert_array_equal(backend.to_host(draw(rows, chances, uniform)), [[1, 1, 3, 3], [5, 5, 5, 5]])
