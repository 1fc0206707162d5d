"""The tuned steps of the search, against their plain forms."""

from contextlib import closing
from copy import deepcopy

import numpy as np
import pytest
import scipy.sparse as sp

from kmbackend.backends.blending import blend
from kmbackend.backends.cpu.backend import CpuBackend
from kmbackend.backends.protocol import Averages
from kmbackend.engine.search.averages import first_axes, side_totals
from kmbackend.numerics.exact_sums import ExactSum
from tests.backends.cpu.test_assignment import GEOMETRIES


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=lambda geometry: geometry.metric)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("d", "k", "threads"), [(3, 2, 1), (21, 700, 2), (267, 5, 9)])
def test_batch_after_batch_gives_the_bytes_of_the_plain_step(geometry, layout, d, k, threads):
    rng = np.random.default_rng(d)
    X = rng.integers(-2, 3, (3000, d)) * (rng.random((3000, 1)) < 0.95) / 3  # with ties and zero rows
    weights = rng.random(3000) if k > 2 else None
    with closing(CpuBackend(threads)) as cpu:
        rows = cpu.load(layout(X), weights, geometry)
        exact_sum = ExactSum.covering(rows.summary(), weights, wide=k == 5)
        start = rows.take(np.flatnonzero(X.any(axis=1))[:k])
        tuned = Averages(
            start, 9 * rng.random(k), rng.random(k), first_axes(np, start), 1.3, decay=0.7, floor=4, span=1
        )
        plain = deepcopy(tuned)
        labeller = rows.labeller(tuned.centers)
        for count in (1500, 1500, 1501, 1, 1500):
            ids = np.sort(rng.permutation(3000)[:count])
            labels = labeller(ids)
            np.testing.assert_array_equal(labels, rows.nearest(plain.centers, ids))
            rows.blend(tuned, labels, ids, exact_sum)
            totals = side_totals(rows, ids, labels, plain.centers, plain.axes, exact_sum)
            blend(cpu, plain, totals, geometry.metric == "cosine")
            np.testing.assert_equal(vars(tuned), vars(plain))
