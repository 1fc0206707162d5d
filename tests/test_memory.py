"""What wide sparse jobs take, as NumPy reports its arrays to `tracemalloc`."""

import pickle
import re
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import kmbackend as kmb
from kmbackend.backends.cpu import CpuBackend
from kmbackend.contract import oracle
from kmbackend.sources.shards import Shard, Shards
from tests.sources.cases import assert_same_run


@pytest.fixture(autouse=True)
def tuned(use_backend):
    use_backend(lambda: CpuBackend(1))


def documents(n=400, d=20_000, length=60, dtype=np.float32):
    rng = np.random.default_rng(0)
    places = np.repeat(np.arange(n), length), (rng.random(n * length) ** 2 * d).astype(int)
    return sp.csr_array(((rng.random(n * length) + 0.1).astype(dtype), places), shape=(n, d))


def traced(job, *args, **options):
    """A job's result, the bytes that it still holds, and its peak."""
    tracemalloc.start()
    try:
        return job(*args, **options), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("options", [{"metric": "cosine"}, {"metric": "euclidean", "sample": 300}], ids=str)
def test_a_sweep_takes_about_what_its_largest_k_does(monkeypatch, options):
    monkeypatch.setattr("kmbackend.sources.source.KEPT_CENTERS", 1 << 20)
    monkeypatch.setattr("kmbackend.evaluation.internal.MEANS_BYTES", 1 << 20)
    monkeypatch.setattr("kmbackend.backends.cpu.memory.SPARSE_BATCH_BYTES", 1 << 20)
    X, options = documents(), options | {"n_init": 1, "refine": False}
    kmb.sweep(X, [2, 40], **options)
    _, _, alone = traced(kmb.sweep, X, [2, 40], **options)
    result, held, peak = traced(kmb.sweep, X, range(2, 41), **options)
    assert peak < alone + 3e6  # the dense centers of every k are 80 MB
    assert held < 2e6
    for k in (2, 21, 40):
        assert_same_run(pickle.loads(pickle.dumps(result[k])), kmb.fit(X, k, **options))
    rows = oracle.seen(X, options["metric"])
    np.testing.assert_array_equal(result[3].labels, oracle.nearest(rows, result[3].centers, options["metric"]))


@pytest.mark.parametrize(
    ("metric", "dtype", "refine", "streamed"),
    [
        ("cosine", np.float32, True, False),
        ("cosine", np.float64, False, False),
        ("euclidean", np.float32, True, False),
        ("manhattan", np.float32, True, False),
        ("cosine", np.float32, False, True),
        ("manhattan", np.float32, False, True),
    ],
)
def test_a_job_is_refused_at_once_or_stays_within_its_budget(monkeypatch, metric, dtype, refine, streamed):
    monkeypatch.setattr("kmbackend.fitting.SMALL", 0)
    X, options = documents(dtype=dtype), {"metric": metric, "refine": refine, "n_init": 2, "max_iter": 20}
    if streamed:
        monkeypatch.setattr("kmbackend.sources.memory.HostPlan.fits_whole", lambda *args, **kwargs: False)
        monkeypatch.setattr("kmbackend.sources.shards.TINY_BYTES", 64)
        X = Shards([Shard.of(X[top : top + 50]) for top in range(0, 400, 50)])
    kmb.fit(X, 3, **options)
    with pytest.raises(kmb.InputError, match=r"k=60 on \d+ columns needs .* the budget is 8 MB") as refusal:
        kmb.fit(X, 60, memory="8MB", progress=lambda *_: pytest.fail("the search began"), **options)
    budget = float(re.search(r"about ([\d.]+) MB", str(refusal.value))[1]) * 1.01e6
    run, _, peak = traced(kmb.fit, X, 60, memory=budget, **options)
    assert budget / 2 < peak < budget * 1.1
    assert_same_run(run, kmb.fit(X, 60, **options))
