import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.contract import oracle
from kmbackend.fitting import open_job
from kmbackend.options import Options
from tests.sources.cases import assert_same_run, blobs, encoded, pieces


def drawn(X, size, seed=0, weights=None):
    with open_job(X, [1], Options(sample=size, random_state=seed), weights) as job:
        return job.sample


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_centers_come_from_the_sample_and_all_else_from_every_row(backend, layout, metric):
    X, options = blobs(), {"metric": metric, "n_init": 1, "refine": False}
    run = kmb.fit(layout(X), 3, sample=90, **options)
    np.testing.assert_array_equal(run.centers, kmb.fit(layout(X[drawn(X, 90)]), 3, **options).centers)
    seen = oracle.seen(X, metric)
    np.testing.assert_array_equal(run.labels, oracle.nearest(seen, run.centers, metric))
    assert run.objective == pytest.approx(oracle.costs(seen, run.centers, metric).min(axis=1)[run.labels >= 0].sum())
    for name, score in kmb.evaluation.internal_scores(layout(X), run.labels, metric).items():
        assert run.scores[name] == pytest.approx(score)
    assert "fitted on a random sample of 90 of the 600 rows, then labelled them all" in run.notes


def test_the_seed_draws_distinct_rows_that_have_weight():
    X, weights = blobs(), np.arange(600) % 2
    ids = drawn(X, 200, weights=weights)
    assert len(set(ids)) == 200
    assert weights[ids].all()
    assert drawn(X, 200, weights=weights).tolist() == ids.tolist() != drawn(X, 200, 1, weights).tolist()


def test_a_sample_of_all_rows_is_no_sample():
    run = kmb.fit(blobs(), 3, sample=600)
    assert not run.notes
    assert_same_run(run, kmb.fit(blobs(), 3))


def test_a_streamed_sweep_that_selects_by_f1(monkeypatch):
    monkeypatch.setattr("kmbackend.sources.budget.LEAST", 1)
    X = blobs()
    options = {"y": X[:, 0] > 0, "select": "f1", "sample": 300, "n_init": 3}  # more rows than the budget can spare
    found = kmb.sweep(encoded(pieces(X)), [2, 3], memory="24kB", **options)
    for run, expected in zip(found, kmb.sweep(X, [2, 3], **options), strict=True):
        assert_same_run(run, expected)


def test_too_small_a_sample_is_refused():
    with pytest.raises(kmb.InputError, match=r"k=5 is more clusters than there are rows in the sample \(4\)"):
        kmb.fit(blobs(), 5, sample=4)
    X = np.zeros((1000, 2))
    X[0] = 1
    with pytest.raises(kmb.InputError, match="every row of the sample"):
        kmb.fit(X, 1, metric="cosine", sample=2)


def test_weights_that_would_overflow_the_objective_are_refused():
    with pytest.raises(kmb.InputError, match="overflow"):
        kmb.fit([[1e130], [-1e130], [0.0]], 2, sample_weight=[1e130] * 3)
