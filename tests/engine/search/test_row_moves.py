import numpy as np
import pytest

from kmbackend.contract import oracle
from kmbackend.engine.lloyd import converge
from kmbackend.engine.runs import RunBatch
from kmbackend.engine.search.row_moves import move_rows
from kmbackend.options import Options
from kmbackend.sources import open_source


def centers_of(X, weights, labels, metric):
    return oracle.seen([np.average(X, axis=0, weights=weights * (labels == j)) for j in range(4)], metric)


def objective(X, weights, labels, metric):
    return weights @ oracle.costs(X, centers_of(X, weights, labels, metric), metric)[np.arange(len(X)), labels]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_gains_equal_those_of_moving_each_row_and_starting_afresh(backend, layout, metric, weighted):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 25))
    weights = rng.uniform(0.5, 2, 80) if weighted else np.ones(80)
    rows = oracle.seen(X, metric)
    with open_source(layout(X), Options(metric=metric), weights if weighted else None) as source:
        batch = RunBatch(source, [rows[:4]])
        converge(batch, 300, 0)
        labels = batch.labels(0)
        gain = move_rows(batch, rng, share=1)
        placed = batch.backend.to_host(batch.centers.values)
    runners_up = oracle.costs(rows, centers_of(rows, weights, labels, metric), metric).argsort(axis=1)[:, 1]
    after = [objective(rows, weights, np.where(np.arange(80) == i, runners_up, labels), metric) for i in range(80)]
    gains = objective(rows, weights, labels, metric) - np.array(after)
    assert np.count_nonzero(gains > 0) > 3
    assert gain == pytest.approx(gains[gains > 0].sum())
    np.testing.assert_allclose(
        placed, centers_of(rows, weights, np.where(gains > 0, runners_up, labels), metric), atol=1e-12
    )
