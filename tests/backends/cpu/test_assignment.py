"""The tuned assignment pass at sizes that the contract does not reach, against exact costs."""

from contextlib import closing

import numpy as np
import pytest
import scipy.sparse as sp

from kmbackend.backends.cpu.backend import CpuBackend
from kmbackend.backends.protocol import Centers, Geometry, Shortlists
from kmbackend.numerics.exact_sums import ExactSum
from tests.backends.cpu.test_state import KINDS

GEOMETRIES = [Geometry("euclidean"), Geometry("cosine", unit=True), Geometry("manhattan", "median")]


@pytest.fixture
def cpu():
    with closing(CpuBackend(2)) as backend:
        yield backend


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=lambda geometry: geometry.metric)
@pytest.mark.parametrize("d", [5, 96, 200])
def test_long_lists_with_several_tiles_of_rows(cpu, geometry, d):
    rng = np.random.default_rng(d)
    X = (rng.normal(size=(1500, d)) + 2 * rng.normal(size=(30, d)).repeat(50, axis=0)).astype(np.float32)
    rows = cpu.load(X, None, geometry)
    centers = rows.take(rng.integers(0, 1500, 900))  # some twice
    lists = [np.sort(rng.permutation(900)[:size]) for size in (700, 64, 0, 65, 2, 300)]
    counts = [701, 33, 0, 500, 65, 201]
    shortlists = Shortlists(
        np.concatenate(lists).astype(np.int32), np.cumsum([0, *map(len, lists)]), np.cumsum([0, *counts])
    )
    ids = rng.permutation(1500)
    allowed = np.repeat([np.isin(np.arange(900), members) for members in lists], counts, axis=0)
    order = np.where(allowed, rows.distances(centers, ids), np.inf).argsort(stable=True)
    np.testing.assert_array_equal(rows.nearest_among(centers, ids, shortlists), order[:, 0])
    np.testing.assert_array_equal(rows.nearest_among(centers, ids, shortlists, order[:, 0]), order[:, 1])


@pytest.mark.parametrize("seed", range(28))
def test_winners_are_carried_through_several_blocks_of_centers(cpu, seed):
    rng = np.random.default_rng(seed)
    d = int(rng.choice([4, 30, 64, 130]))
    X = KINDS[list(KINDS)[seed % len(KINDS)]](rng, 1300, d)
    geometry = GEOMETRIES[seed % 3]
    rows = cpu.load(sp.csr_array(X.astype(np.float64)) if seed % 5 == 0 else X, None, geometry)
    usable = np.flatnonzero(rows.weights)
    centers = Centers.stack(cpu, [rows.take(rng.choice(usable, 1100))])
    if geometry.metric != "cosine" and seed % 4 == 0:
        centers.values[[5, 600]] = 1e130
    order = rows.distances(centers.values, usable).argsort(stable=True)
    np.testing.assert_array_equal(rows.nearest(centers.values, usable), order[:, 0])
    np.testing.assert_array_equal(rows.nearest(centers.values, usable, order[:, 0]), order[:, 1])
    state = rows.track(centers.offsets, ExactSum.covering(rows.summary(), None, wide=True))
    for _ in range(3):
        state.assign(centers, np.ones(1, bool))
        np.testing.assert_array_equal(state.labels[0, usable], rows.distances(centers.values, usable).argmin(axis=1))
        state.update(centers, np.ones(1, bool))
