import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.contract import oracle

METRICS = ["euclidean", "cosine", "manhattan"]


def test_a_far_center_is_brought_in(backend, layout):
    run = kmb.fit(layout([[0.0], [1.0], [10.0], [11.0]]), 3, init=[[0.0], [10.0], [1000.0]])
    assert len(set(run.labels)) == 3
    assert run.objective == 0.5


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("max_iter", [1, 300])
def test_equal_starting_centers_all_get_rows(backend, layout, metric, max_iter):
    X = np.random.default_rng(0).normal(size=(60, 4))
    run = kmb.fit(layout(X), 6, metric=metric, init=np.ones((6, 4)), max_iter=max_iter)
    assert set(run.labels) == set(range(6))
    np.testing.assert_array_equal(run.labels, oracle.nearest(oracle.seen(X, metric), run.centers, metric))


def test_a_row_without_weight_gets_no_center(backend, layout):
    X = layout([[0.0], [1.0], [500.0]])
    run = kmb.fit(X, 2, init=[[0.0], [1000.0]], sample_weight=[1, 1, 0])
    assert sorted(run.centers.ravel()) == [0, 1]


@pytest.mark.parametrize("metric", METRICS)
def test_too_few_distinct_rows_stop_the_run(backend, layout, metric):
    X = np.tile([[1.0, 0.1], [0.3, 2.0], [-3.0, 0.7]], (5, 1))
    run = kmb.fit(layout(X), 5, metric=metric)
    assert (run.stop, len(set(run.labels))) == ("few_distinct_rows", 3)
    assert run.objective == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_rows_of_one_direction_and_many_lengths_fill_every_cluster(backend, seed):
    """Two centers on such rows differ by rounding, so one may take the other's row."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(9, 20))[random.integers(9, size=60)] * random.uniform(0.1, 10, (60, 1))
    run = kmb.fit(X, 8, metric="cosine", init=np.ones((8, 20)))
    assert set(run.labels) == set(range(8))
