import threading
import tracemalloc

import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.cpu import CpuBackend
from kmbackend.contract import oracle
from kmbackend.engine.lloyd import converge
from kmbackend.engine.runs import RunBatch
from kmbackend.options import Options
from kmbackend.sources import ByRow, open_source
from kmbackend.sources.spill import SpillFile
from kmbackend.sources.streaming.state import LabelsOnlyState
from tests.sources.cases import GEOMETRIES, assert_same_run, blobs, dense, encoded, pieces

pytestmark = pytest.mark.usefixtures("small_budgets")
TIGHT = "24kB"


def streamed(run):
    return any("streamed" in note for note in run.notes)


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=lambda options: "-".join(map(str, options.values())))
def test_shards_give_the_result_in_memory(backend, layout, geometry, no_spill):
    X, weights = layout(blobs()), np.random.default_rng(1).integers(0, 4, 600) / 10
    options = {"n_init": 2, "refine": False, "max_iter": 3, "sample_weight": weights, **geometry}
    found = kmb.sweep(encoded(pieces(X)), [1, 4], memory=TIGHT, **options)
    for run, expected in zip(found, kmb.sweep(X, [1, 4], **options), strict=True):
        assert streamed(run)
        assert_same_run(run, expected)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_labels_are_those_of_brute_force(backend, metric):
    X = blobs().astype(np.float64)
    labels, centers = oracle.lloyd(X, X[:3], metric)
    model = kmb.KMeans(3, metric, init=X[:3], tol=0, memory=TIGHT).fit(encoded(pieces(X)))
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-12)


@pytest.mark.parametrize("spilled", [True, False])
def test_the_search_gives_the_result_in_memory(layout, spilled, request):
    if not spilled:
        request.getfixturevalue("no_spill")
    X = layout(blobs())
    assert_same_run(kmb.fit(encoded(pieces(X)), 7, n_init=1, memory=TIGHT), kmb.fit(X, 7, n_init=1))


@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), (">f8", "F"), ("i2", "C")])
def test_a_memory_map_is_seeded_and_fitted_as_in_memory(tmp_path, dtype, order):
    X = np.asarray(blobs(20_000, 12) * 9, dtype, order=order)
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    options = {"n_init": 2, "max_iter": 5, "refine": False}
    run = kmb.fit(mapped, 4, memory="1MB", **options)
    assert streamed(run)
    assert_same_run(run, kmb.fit(X, 4, **options))


def test_an_empty_cluster_is_refilled_from_another_block(backend, layout, no_spill):
    X = layout(blobs())
    start = np.vstack([dense(X[:2]), np.full((2, 8), 1000.0)])
    found = kmb.fit(encoded(pieces(X)), 4, init=start, max_iter=3, memory=TIGHT)
    assert len(np.unique(found.labels)) == 4
    assert_same_run(found, kmb.fit(X, 4, init=start, max_iter=3))


def test_more_clusters_than_a_byte_can_name(no_spill):
    X = blobs()
    options = {"init": X[100:400], "max_iter": 2}
    assert_same_run(kmb.fit(encoded(pieces(X)), 300, memory=TIGHT, **options), kmb.fit(X, 300, **options))


def test_a_sweep_shares_each_read_of_a_shard(no_spill):
    X, reads = blobs(600, 400), []
    table = encoded(pieces(X, range(0, 601, 20)), reads)
    with open_source(table, Options(memory="1MB"), fitting=True) as source:
        assert sum(source.batch_share(k) for k in (2, 3, 4)) < 1
        batch = RunBatch(source, [X[:k] for k in (2, 3, 4)])
        reads.clear()
        converge(batch, 1, 0)
        assert reads.count(25) == 2  # an assignment before the one update, and one after
        batch.labels(1)
        assert reads.count(25) == 2


def test_encoded_shards_are_decoded_once_into_a_file():
    reads = []
    kmb.fit(encoded(pieces(blobs()), reads), 4, n_init=2, refine=False, memory=TIGHT)
    assert sorted(reads) == [1, 2, 4, 5, 6]


def test_screening_copies_past_the_budget_go_to_a_file(monkeypatch, use_backend):
    X, given, blank = blobs(4000, 128).astype(np.float64), [], SpillFile.blank
    use_backend(lambda: CpuBackend(2))
    monkeypatch.setattr(SpillFile, "blank", lambda self, size: (given.append(blank(self, size)), given[-1])[1])
    found = kmb.fit(X, 4, init=X[:4], memory="800kB")
    assert sum(copy.nbytes for copy in given) >= 2 * X.size
    assert_same_run(found, kmb.fit(X, 4, init=X[:4]))


def test_blocks_keep_their_bounds_while_the_budget_lasts():
    with open_source(blobs(3000, 64), Options(memory="400kB")) as source:
        kinds = [
            [isinstance(block, LabelsOnlyState) for block in source.track(np.arange(runs + 1)).blocks.states]
            for runs in (1, 10)
        ]
    assert not any(kinds[0])
    assert kinds[1] == sorted(kinds[1])
    assert len(set(kinds[1])) == 2


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_memory_stays_within_the_budget(metric, no_spill):
    X = blobs(40_000, 256)
    table = encoded(pieces(X, range(0, 40_001, 500)))
    model = kmb.KMeans(3, metric, init=X[:3], max_iter=1, memory="12MB")
    model.fit(X[:5000])  # so that nothing is loaded or compiled below
    tracemalloc.start()
    try:
        model.fit(table)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12e6 < X.nbytes / 3


def test_a_bad_value_is_named_by_its_row_in_the_whole(layout):
    X = blobs()
    X[433, 5] = np.nan
    with pytest.raises(kmb.InputError, match="row 433, column 5 of X is NaN"):
        kmb.fit(encoded(pieces(layout(X))), 3, memory=TIGHT)


def _slices(rows, one, several):
    return rows.start, one, several


def test_per_row_arguments_are_cut_to_each_block():
    numbers = np.arange(600)
    with open_source(encoded(pieces(blobs())), Options(memory=TIGHT)) as source:
        starts, ones, lists = zip(*source.map(_slices, ByRow(np.stack([numbers] * 2)), ByRow([-numbers])), strict=True)
    assert len(starts) > 2
    np.testing.assert_array_equal(np.concatenate(ones, axis=1), [numbers] * 2)
    assert [-part[0] for (part,) in lists] == list(starts)


def test_long_lived_labels_leave_the_heap():
    with open_source(blobs(), Options(memory=TIGHT)) as source:
        labels = np.arange(600, dtype=np.int32)
        kept = source.keep(labels)
    assert not kept.flags.owndata
    assert not np.shares_memory(kept, labels)
    np.testing.assert_array_equal(kept, labels)


def small_card(backend, room):
    """The back end as a device with little memory, which notes the thread of each copy to it."""
    threads, stage = [], backend.stage
    backend.memory.free = lambda: room
    backend.stage = lambda matrix: (threads.append(threading.current_thread()), stage(matrix))[1]
    return threads


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_host_rows_stream_through_a_small_card(backend, layout, metric, use_backend):
    X = layout(blobs(60, 100))
    options = {"metric": metric, "init": dense(X[:3]), "max_iter": 2}
    use_backend(ArrayBackend)
    expected = kmb.fit(X, 3, **options)
    threads = small_card(backend, 40_000)
    use_backend(lambda: backend)
    found = kmb.fit(X, 3, **options)
    assert streamed(found)
    assert_same_run(found, expected)
    ahead = [thread is not threading.current_thread() for thread in threads]
    assert np.mean(ahead) > 0.8


@pytest.mark.parametrize("geometry", [{"metric": "cosine"}, {"normalize": True}, {}], ids=str)
@pytest.mark.parametrize("offset", [1e12, 1e14, np.eye(40)[0] * 1.7e9], ids=["1e12", "1e14", "unix time"])
def test_rows_that_differ_only_in_their_last_digits(geometry, offset):
    X = blobs(9000, 40).astype(np.float64) + offset
    options = {"n_init": 1, "max_iter": 3, "refine": False, **geometry}
    found = kmb.fit(encoded(pieces(X, [0, 1, 1234, 5000, 9000])), 7, memory="4MB", **options)
    expected = kmb.fit(X, 7, **options)
    assert streamed(found)
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_array_equal(found.centers, expected.centers)
    assert geometry != {"metric": "cosine"} or "fewer than 7 distinct directions" in found.notes[1]


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=lambda options: "-".join(map(str, options.values())))
def test_a_search_within_a_budget_gives_the_result_in_memory(backend, layout, geometry, monkeypatch):
    monkeypatch.setattr("kmbackend.engine.search.schedule.STEP_ROWS", 64)
    monkeypatch.setattr("kmbackend.engine.restarts.SAMPLE_ROWS", 64)
    X, weights = layout(blobs()), np.random.default_rng(1).integers(0, 4, 600) / 10
    options = {"n_init": 2, "passes": 2.5, "sample_weight": weights, **geometry}
    found = kmb.fit(encoded(pieces(X)), 4, memory=TIGHT, **options)
    assert streamed(found)
    assert_same_run(found, kmb.fit(X, 4, **options))
