"""Jobs on a small card, and what they leave on it."""

import gc

import numpy as np
import pytest
import scipy.sparse as sp

import kmbackend as kmb
from kmbackend.backends.protocol import Geometry
from kmbackend.engine.lloyd import converge
from kmbackend.engine.runs import RunBatch
from kmbackend.engine.search.row_moves import move_rows
from kmbackend.options import Options
from kmbackend.sources import open_source
from tests.backends.cuda.test_jobs import to_rounding
from tests.backends.cuda.test_state import blobs


def table(kind, n, d=96):
    """Rows of a kind, and their stored bytes."""
    X = blobs(n, d)
    if kind == "sparse":
        X = sp.csr_array(X * (np.random.default_rng(0).random(X.shape) < 0.7), dtype=np.float32)
        return X, X.data.nbytes + X.indices.nbytes
    X = (np.interp(X, [X.min(), X.max()], [0, 255]) if kind == "uint8" else X).astype(kind)
    return X, X.nbytes


def fitted(X, metric, device):
    start = X[:2].toarray() if sp.issparse(X) else X[:2]
    return kmb.KMeans(2, metric, init=start, max_iter=1, device=device).fit(X).run_


@pytest.mark.parametrize("past", [False, True], ids=["within the card", "120% of it"])
@pytest.mark.parametrize(
    ("kind", "metric", "share"),
    [
        ("float16", "euclidean", 0.36),
        ("uint8", "cosine", 0.22),
        ("float32", "manhattan", 0.45),
        ("sparse", "manhattan", 0.2),
    ],
)
def test_rows_that_grow_on_the_card(leave, many, kind, metric, share, past):
    X, size = table(kind, 2000 * many)
    expected = fitted(X, metric, "cpu")
    leave(size / (1.2 if past else share))
    found = fitted(X, metric, "gpu")
    assert found.device.startswith("cuda")
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.centers, expected.centers, rtol=1e-14)


@pytest.mark.parametrize("sample", [None, 500])
def test_few_long_rows_of_which_even_a_sample_does_not_fit(leave, sample):
    X, size = table("float32", 600, 500)
    options = {"n_init": 1, "max_iter": 2, "refine": False, "sample": sample}
    leave(size / 1.2)
    found, expected = (kmb.sweep(X, [2, 5], device=device, **options) for device in ("gpu", "cpu"))
    assert any("did not fit on cuda" in note for note in found.notes)
    assert found.best_k == expected.best_k
    np.testing.assert_array_equal(found[5].centers, expected[5].centers)
    assert found[5].scores == to_rounding(expected[5].scores)


def test_streamed_rows_can_have_several_batches_at_once(leave):
    """As in refining, where each wave would take the whole share of runs."""
    X = blobs(4000, 64).astype(np.float64)
    leave(X.nbytes / 1.2)
    with open_source(X, Options(device="gpu"), fitting=True) as source:
        batches = [RunBatch(source, [X[:8]]) for _ in range(6)]
        for batch in batches:
            converge(batch, 0, 0)
        labels = batches[-1].labels(0)
    np.testing.assert_array_equal(labels, np.linalg.norm(X[:, None] - X[:8], axis=2).argmin(axis=1))


def test_more_rows_can_change_cluster_than_the_card_holds(leave):
    X = np.random.default_rng(0).normal(size=(1500, 100))
    leave(X.nbytes / 3)
    moved = []
    for device in ("gpu", "cpu"):
        with open_source(X, Options(device=device), fitting=True) as source:
            batch = RunBatch(source, [X[:2]])
            converge(batch, 1, 0)
            assert move_rows(batch, np.random.default_rng(0), share=1.0, heat=500, least=600)
            moved.append(source.backend.to_host(batch.centers.values))
    np.testing.assert_array_equal(*moved)


def test_tiles_of_distances_and_of_an_svd_shrink_with_the_card(leave):
    X, size = table("float32", 1000, 64)
    model = kmb.KMeans(100, init=X[:100], max_iter=1, device="cpu").fit(X)
    expected = model.transform(X), kmb.svd(X, 2, device="cpu").rows
    leave(size / 0.35)
    np.testing.assert_allclose(model.set_params(device="gpu").transform(X), expected[0], atol=1e-2)
    np.testing.assert_allclose(kmb.svd(X, 2, device="gpu").rows, expected[1], atol=1e-3)


def test_rows_on_the_card_with_no_room_to_widen_are_streamed(cupy, leave, many):
    X, size = table("int16", 3000 * many)
    given = cupy.asarray(X)
    leave(1.5 * size)
    found = kmb.KMeans(2, init=X[:2], max_iter=1, device="gpu").fit(given)
    assert "streamed" in found.run_.notes[0]
    np.testing.assert_array_equal(found.labels_.get(), fitted(X, "euclidean", "cpu").labels)


def test_float16_rows_on_the_card_are_read_in_place(cupy, leave, many):
    X, size = table("float16", 1000 * many, 400)
    X[::7] *= 1e-6  # denormal
    given = cupy.asarray(X)
    leave(0.9 * size)
    found = kmb.KMeans(2, init=X[:2], max_iter=1, device="gpu").fit(given)
    assert not any("streamed" in note for note in found.run_.notes)
    np.testing.assert_array_equal(found.cluster_centers_.get(), fitted(X, "euclidean", "cpu").centers)


def test_rows_loaded_for_a_second_metric_are_widened_once(kernels):
    rows = kernels.load(table("uint8", 50)[0], None, Geometry("manhattan", "median"))
    assert kernels.load(rows.matrix, None, Geometry()).floats is rows.floats


def test_runs_in_several_batches_change_no_result(leave, many):
    X = blobs(1000 * many, 8)
    options = {"n_init": 10, "max_iter": 2, "refine": False, "init": "random"}
    leave(300 * len(X))
    found = kmb.KMeans(3, random_state=0, device="gpu", **options).fit(X)
    assert not any("streamed" in note for note in found.run_.notes)
    expected = kmb.KMeans(3, random_state=0, device="cpu", **options).fit(X)
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_)


@pytest.mark.parametrize(("share", "memory", "spared"), [(0.1, None, 0.37), (1.2, None, 0), (0.1, "4MB", 0.37)])
def test_optional_copies_get_only_what_the_rows_leave_of_half_the_card(leave, share, memory, spared):
    X = np.ones((8000, 160), np.float32, order="F")
    leave(X.nbytes / share)
    with open_source(X, Options(device="gpu", memory=memory)) as source:
        assert bool(source.notes) == (share > 1 or memory is not None)
        assert source.backend.memory.allowance / (X.nbytes / share) == pytest.approx(spared, rel=0.1)


CALLS = {
    "sweep": lambda X: kmb.sweep(X, [2, 3], metric="manhattan", n_init=2, device="gpu"),
    "predict": lambda X: kmb.KMeans(2, device="gpu").fit(X).predict(X),
    "svd": lambda X: kmb.svd(X, 2, device="gpu"),
    "scores": lambda X: kmb.evaluation.internal_scores(X, np.arange(X.shape[0]) % 2, device="gpu"),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_job_gives_back_its_memory_and_leaves_the_callers(cupy, layout, call):
    from kmbackend.backends.cuda import memory

    pool, X = cupy.get_default_memory_pool(), layout(blobs(200, 5))
    gc.collect()
    held = cupy.arange(1000)
    cupy.empty(1 << 20)  # the pool keeps this block
    before = pool.total_bytes()
    gc.disable()
    try:
        CALLS[call](X)
    finally:
        gc.enable()
    assert (pool.total_bytes(), memory._pool.total_bytes()) == (before, 0)
    assert cupy.cuda.get_allocator() == pool.malloc
    np.testing.assert_array_equal(held.get(), np.arange(1000))


def test_results_on_the_card_hold_none_of_the_jobs_memory(cupy):
    from kmbackend.backends.cuda import memory

    run = kmb.fit(cupy.asarray(blobs(200, 5)), 2, n_init=1)
    assert isinstance(run.labels, cupy.ndarray)
    assert memory._pool.total_bytes() == 0


@pytest.mark.parametrize("split", [False, True], ids=["whole", "partly in use"])
def test_a_job_can_use_a_block_that_fills_the_callers_pool(cupy, stand_in, split):
    X, pool = blobs(200, 5), cupy.get_default_memory_pool()
    expected = fitted(X, "euclidean", "gpu")
    gc.collect()
    pool.free_all_blocks()
    free, total = cupy.cuda.runtime.memGetInfo()
    stand_in.card_bytes.value = total - free + (8 << 20)
    cupy.empty(8 << 20, np.uint8)
    held = cupy.full((4 << 20) * split, 7, np.uint8)
    np.testing.assert_array_equal(fitted(X, "euclidean", "gpu").labels, expected.labels)
    assert (held.get() == 7).all()


def test_the_programs_own_allocator_is_used(cupy):
    own = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(own.malloc):
        fitted(blobs(200, 5), "euclidean", "gpu")
    assert own.total_bytes() >= 200 * 5 * 4
