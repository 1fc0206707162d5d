import math

import numpy as np
import pytest

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.protocol import Geometry
from kmbackend.numerics.exact_sums import ExactSum, split


@pytest.mark.parametrize("seed", range(20))
def test_limb_sums_are_exact_in_any_order(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=5000) * 10 ** rng.uniform(-seed, seed, 5000)
    exact = ExactSum.covering(ArrayBackend().load(values[:, None], None, Geometry()).summary(), None, wide=True)
    limbs = list(split(values, exact.values))
    np.testing.assert_array_equal(sum(reversed(limbs)), values)
    for limb in limbs:
        assert np.cumsum(np.sort(limb))[-1] == np.cumsum(rng.permutation(limb))[-1] == math.fsum(limb)
