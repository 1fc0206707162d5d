"""The sparse reference gives the same bytes where SciPy fuses multiply-adds, as it does on Arm."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.protocol import Geometry


class FusingCsr(sp.csr_array):
    def __matmul__(self, other):
        if other.ndim == 2:
            return np.stack([self @ column for column in other.T], axis=1)
        sums = np.zeros(self.shape[0])
        entries = self.tocoo()
        for row, column, value in zip(entries.row, entries.col, entries.data, strict=True):
            sums[row] = float(Fraction(sums[row]) + Fraction(value) * Fraction(other[column]))
        return sums


class FusingBackend(ArrayBackend):
    csr = FusingCsr


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_fusing_changes_no_cost(metric):
    rng = np.random.default_rng(0)
    X = sp.csr_array(rng.random((20, 12)) * (rng.random((20, 12)) < 0.7))
    centers = rng.random((3, 12)) / 3
    geometry = Geometry(metric, unit=True)
    fusing = FusingBackend().load(X, None, geometry)
    plain = ArrayBackend().load(X, None, geometry)
    assert isinstance(fusing.scaled, FusingCsr)
    np.testing.assert_array_equal(fusing.distances(centers), plain.distances(centers))
    np.testing.assert_array_equal(fusing.distances(None, np.arange(3)), plain.distances(None, np.arange(3)))
