"""Rows of few columns, put in order so that each meets only the centers near it."""

from contextlib import closing

import numpy as np
import pytest

from kmbackend.backends.cpu import assignment, dense_screening
from kmbackend.backends.cpu.backend import CpuBackend
from kmbackend.backends.cpu.kernels.plan import PAIRS
from kmbackend.backends.cpu.ordering import HILBERT_LEVELS, hilbert_steps
from kmbackend.backends.protocol import Centers, Geometry
from kmbackend.numerics.exact_sums import ExactSum
from tests.backends.cpu.test_state import GEOMETRIES, KINDS

LIVE = np.ones(1, bool)


@pytest.fixture
def always_sift(monkeypatch):
    monkeypatch.setattr(dense_screening, "sifting_pays", lambda *args: True)
    monkeypatch.setattr(assignment, "trial_passes", lambda *args: True)


@pytest.mark.parametrize(("d", "levels"), HILBERT_LEVELS.items())
def test_the_curve_goes_from_each_cell_to_a_neighbour(d, levels):
    bits = d * levels
    table = hilbert_steps(d, levels)
    morton = np.arange(1 << 2 * bits)
    first = table[morton >> bits]
    second = table[first >> bits << bits | morton % (1 << bits)]
    order = np.argsort(first % (1 << bits) << bits | second % (1 << bits))
    cells = sum((order[:, None] >> level * d + np.arange(d) & 1) << level for level in range(2 * levels))
    assert (np.abs(np.diff(cells, axis=0)).sum(axis=1) == 1).all()


@pytest.mark.parametrize("seed", range(42))
def test_sifting_changes_no_label(always_sift, seed):
    rng = np.random.default_rng(seed)
    geometry = GEOMETRIES[seed % len(GEOMETRIES)]
    X = KINDS[list(KINDS)[seed % len(KINDS)]](
        rng, int(rng.integers(2000, 4000)), int(rng.choice([1, 2, 2, 3, 3, 5, 16]))
    )
    with closing(CpuBackend(2)) as cpu:
        rows = cpu.load(X, None, geometry)
        usable = np.flatnonzero(rows.weights)
        ks = [[150], [3, 90, 37]][seed % 2]
        centers = Centers.stack(cpu, [rows.take(rng.choice(usable, k)) for k in ks])
        if seed % 3 == 0:
            centers.values[7] *= 0.9 if geometry.metric == "cosine" else 1e10
        ids = rng.choice(usable, 1500)
        expected = rows.distances(centers.values, ids).argmin(axis=1)
        np.testing.assert_array_equal(rows.nearest(centers.values, ids), expected)
        np.testing.assert_array_equal(rows.nearest(centers.values)[ids], expected)

        exact_sum = ExactSum.covering(rows.summary(), None, wide=True)
        state = rows.track(centers.offsets, exact_sum)
        live = np.ones(len(ks), bool)
        for _ in range(6):
            state.assign(centers, live)
            for run in range(len(ks)):
                costs = rows.distances(centers.of(run), usable)
                np.testing.assert_array_equal(state.run_labels(run)[usable], costs.argmin(axis=1))
            best, second = np.sort(costs, axis=1)[:, :2].T
            for ratio in (1.3, 30):  # which shows that the bounds hold for the centers that were left out
                contested, _ = state.runners_up(centers, len(ks) - 1, ratio)
                assert np.isin(usable[second < ratio * best], contested).all()
            state.update(centers, live)


def test_labels_written_before_the_first_pass_count_as_in_the_totals(always_sift):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 1000, (3000, 2)).astype(np.float32)
    rows = CpuBackend(1).load(X, None, Geometry())
    centers = Centers.stack(rows.backend, [X[:80]])
    state = rows.track(centers.offsets, ExactSum.covering(rows.summary(), None, wide=False))
    before = rng.integers(0, 80, 3000)
    state.labels[0] = before
    state.assign(centers, LIVE)
    change = (state.labels[0] == np.arange(80)[:, None]) * 1.0 - (before == np.arange(80)[:, None])
    np.testing.assert_array_equal(state.totals.sums.sum(axis=1), change @ X)


@pytest.mark.parametrize("geometry", GEOMETRIES[:3], ids=lambda geometry: geometry.metric)
def test_rows_meet_few_centers(geometry):
    X = np.random.default_rng(0).normal(size=(50_000, 3))
    rows = CpuBackend(1).load(X, None, geometry)
    centers = Centers.stack(rows.backend, [rows.take(np.arange(1000))])
    state = rows.track(centers.offsets, ExactSum.covering(rows.summary(), None, wide=True))
    state.assign(centers, LIVE)
    assert 0 < state._assigner.plan.counters[0, PAIRS] < 150 * len(X)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e141])
def test_a_pass_in_order_notices_a_bad_value(always_sift, value):
    X = np.random.default_rng(0).normal(size=(9000, 2))
    assert CpuBackend(1).load(X, None, Geometry()).nearest(X[:300], limit=1e140) is not None
    X[4321, 1] = value
    with np.errstate(all="ignore"):
        assert CpuBackend(1).load(X, None, Geometry()).nearest(X[:300], limit=1e140) is None
