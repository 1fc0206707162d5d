"""The tuned assignment pass at sizes that the contract does not reach, against exact costs."""

from contextlib import closing

import numpy as np
import pytest

from kmbackend.backends.cpu.backend import CpuBackend
from kmbackend.backends.protocol import Geometry, Shortlists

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
