"""A real cluster of worker processes, on loopback."""

import gc
import os
import signal
import socket
import time
from contextlib import closing
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster, get_task_stream, wait
from distributed.core import Status

import kmbackend as kmb
from kmbackend import prediction
from kmbackend.engine.lloyd import converge
from kmbackend.engine.runs import RunBatch
from kmbackend.options import Options
from kmbackend.sources import open_source
from kmbackend.sources.dask import group as group_module
from kmbackend.sources.dask.connection import connect, local_cluster
from kmbackend.sources.shards import Shard, Shards
from tests.sources.cases import assert_same_run, blobs, chunked, pieces

QUICK = {"n_init": 2, "refine": False, "max_iter": 4}


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2, 2) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=30)
        yield client


@pytest.mark.parametrize(
    ("layout", "metric"), [(np.asarray, "euclidean"), (sp.csr_array, "cosine"), (sp.csr_matrix, "manhattan")]
)
def test_a_sweep_gives_the_result_in_memory(client, layout, metric):
    X, rng = layout(blobs()), np.random.default_rng(1)
    options = {"y": rng.integers(3, size=600), "sample_weight": rng.integers(0, 4, 600) / 10, "metric": metric, **QUICK}
    for run, expected in zip(kmb.sweep(chunked(X), [1, 4], **options), kmb.sweep(X, [1, 4], **options), strict=True):
        assert "the rows were on 2 Dask workers" in run.notes
        assert isinstance(run.labels, da.Array)
        assert_same_run(run, expected)


@pytest.mark.parametrize(("layout", "metric", "k"), [(np.asarray, "euclidean", 80), (sp.csr_array, "cosine", 4)])
def test_a_search_within_a_budget_gives_the_result_in_memory(client, monkeypatch, layout, metric, k):
    monkeypatch.setattr("kmbackend.engine.search.schedule.STEP_ROWS", 64)
    monkeypatch.setattr("kmbackend.engine.search.candidates.LISTED_CENTERS", 70)
    X = layout(blobs())
    options = {"metric": metric, "n_init": 1, "passes": 2}
    assert_same_run(kmb.fit(chunked(X), k, **options), kmb.fit(X, k, **options))


def test_the_search_and_empty_clusters(client):
    X = blobs()
    options = {"init": np.vstack([X[:3], np.full(8, 99)]), "refine": True}
    assert_same_run(kmb.fit(da.from_array(X, (170, 3)), 4, **options), kmb.fit(X, 4, **options))


def test_unknown_chunk_sizes_and_a_sample(client):
    X = blobs()
    lazy = da.from_array(X, (100, -1))
    found = kmb.fit(lazy[lazy[:, 0] > 0], 3, sample=80, **QUICK)
    assert_same_run(found, kmb.fit(X[X[:, 0] > 0], 3, sample=80, **QUICK))


def test_a_data_frame(client):
    import dask.dataframe as dd

    X = blobs()
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abcdefgh")), npartitions=3)
    assert_same_run(kmb.fit(frame, 3, **QUICK), kmb.fit(X, 3, **QUICK))


def test_an_iteration_is_one_task_a_worker_and_moves_no_rows(client):
    X = blobs(40_000, 50)

    def received():
        return sum(client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total).values())

    with open_source(da.from_array(X, (5000, -1)), Options()) as source:
        batch, before = RunBatch(source, [X[:2], X[:5]]), received()
        with get_task_stream(client) as stream:
            converge(batch, 3, 0)
        assert len(stream.data) == 2 * 4
        assert received() == before


def test_workers_are_left_empty(client):
    kmb.KMeans(2, max_iter=2, refine=False).fit(chunked(blobs()))
    gc.collect()
    deadline = time.monotonic() + 20
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(client.has_what().values())


def test_an_array_beyond_the_workers_memory_is_computed_as_it_is_read(client, monkeypatch):
    monkeypatch.setattr("kmbackend.sources.dask.opening._cluster_memory", lambda client: 1000)
    monkeypatch.setattr(client, "persist", None)
    X = blobs()
    assert_same_run(kmb.fit(chunked(X), 3, **QUICK), kmb.fit(X, 3, **QUICK))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([np.ones((3, 4)), np.ones((3, 5))], "chunk 1 of X has 5 columns, but chunk 0 of X has 4"),
        ([np.ones((3, 4)), sp.csr_array(np.ones((3, 4)))], "chunk 0 of X is dense, but chunk 1 of X is sparse"),
        ([np.ones((3, 4)), np.full((3, 4), np.inf)], "row 3, column 0 of X is infinity"),
    ],
)
def test_bad_chunks_are_named(client, parts, message):
    X = da.concatenate([da.from_delayed(dask.delayed(part), (3, 4), float) for part in parts])
    with pytest.raises(kmb.InputError, match=message):
        kmb.fit(X, 2)


def test_workers_read_large_files_for_themselves(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("kmbackend.sources.dask.source.SENT_BYTES", 0)
    X, paths = blobs(), [tmp_path / "a.npy", tmp_path / "b.npy"]
    for path, part in zip(paths, pieces(X, [0, 250, 600]), strict=True):
        np.save(path, part)
    table = Shards(Shard.of(np.load(path, mmap_mode="r"), path.name) for path in paths)
    with connect(cluster.scheduler_address) as spread:
        run = kmb.fit(spread(table), 3, **QUICK)
        assert isinstance(run.labels, np.ndarray)
        assert_same_run(run, kmb.fit(X, 3, **QUICK))
        np.testing.assert_array_equal(prediction.assign(spread(table), run.centers, Options()).labels, run.labels)
        os.truncate(paths[1], 1000)
        with pytest.raises(kmb.InputError, match=r"b\.npy cannot be read"):
            kmb.fit(spread(table), 3)


def test_a_worker_that_forgets_is_told_again(client):
    X = blobs()
    with open_source(chunked(X), Options()) as source, open_source(X, Options()) as local:
        batches = [RunBatch(each, [X[:2], X[:5]]) for each in (source, local)]
        for _ in range(2):
            for batch in batches:
                converge(batch, 2, 0)
            client.run(_spill)
        for run in range(2):
            np.testing.assert_array_equal(batches[0].labels(run), batches[1].labels(run))


def _spill(dask_worker):
    import pickle

    for key in [key for key in dask_worker.data if "kmbackend-workerstate" in str(key)]:
        dask_worker.data[key] = pickle.loads(pickle.dumps(dask_worker.data[key]))


def test_nothing_listens_beyond_loopback(client):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    sockets = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_an_unreachable_scheduler(monkeypatch):
    monkeypatch.setattr("kmbackend.sources.dask.connection.CONNECT_SECONDS", 0.2)
    with closing(socket.socket()) as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(kmb.DeviceError, match=f"no Dask scheduler answers at {address}"), connect(address):
            pass


def test_losing_the_scheduler_in_the_middle():
    refusal = pytest.raises(kmb.DeviceError, match="connection to the Dask scheduler was lost")
    with local_cluster(1) as own, connect(own.scheduler_address) as spread, refusal:
        kmb.fit(spread(blobs()), 3, progress=lambda *_: own.close())


def test_a_scheduler_without_workers(monkeypatch):
    monkeypatch.setattr("kmbackend.sources.dask.scheduler.PATIENCE_SECONDS", 0.1)
    refusal = pytest.raises(kmb.DeviceError, match="has no workers")
    with local_cluster(0) as empty, connect(empty.scheduler_address) as spread, refusal:
        kmb.fit(spread(blobs()), 2)


@pytest.mark.parametrize(("scheduler", "workers"), [("tcp://127.0.0.1:1", 2), (None, 0)])
def test_bad_cluster_options(scheduler, workers):
    with pytest.raises(kmb.InputError, match="workers"), connect(scheduler, workers):
        pass


def test_an_adaptive_cluster_is_asked_for_its_first_worker():
    X = blobs()
    with local_cluster(0) as own, Client(own):
        own.adapt(minimum=0, maximum=1, interval="100ms", wait_count=50)
        assert_same_run(kmb.fit(chunked(X), 3, **QUICK), kmb.fit(X, 3, **QUICK))


def test_a_client_that_is_not_the_default(cluster):
    X = blobs()
    expected = kmb.fit(X, 3, **QUICK)
    with Client(cluster, set_as_default=False) as own:
        runs = [kmb.fit(own.persist(chunked(X)).map_blocks(_late, dtype=X.dtype), 3, **QUICK)]
        with own.as_current():
            runs.append(kmb.fit(chunked(X), 3, **QUICK))
    for run in runs:
        assert "the rows were on 2 Dask workers" in run.notes
        assert_same_run(run, expected)


def _late(chunk):
    time.sleep(0.02)
    return chunk


@pytest.fixture
def small_workers(monkeypatch):
    """The client takes each worker to have less memory than its share of `blobs`."""
    list_workers = group_module.list_workers
    monkeypatch.setattr(
        group_module, "list_workers", lambda client: [replace(each, memory_limit=4000) for each in list_workers(client)]
    )


def test_spilled_chunks_are_read_where_they_lie(layout, small_workers):
    X = layout(blobs())
    spilling = {"distributed.worker.memory.target": 1e-9}
    with dask.config.set(spilling), _threaded_cluster(memory_limit="1TB") as own, Client(own):
        persisted = chunked(X).persist()
        wait(persisted)
        store = own.workers[0].data
        spilled = set(store.disk)
        assert len(spilled) >= 3
        with open_source(persisted, Options()):
            states = [store[key] for key in list(store) if "kmbackend-workerstate" in str(key)]
            assert {type(piece).__name__ for state in states for piece in state.pieces} == {"ChunkKey"}
        assert_same_run(kmb.fit(persisted, 3, **QUICK), kmb.fit(X, 3, **QUICK))
        assert spilled <= set(store.disk)


def _threaded_cluster(**options):
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    addresses = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=1, processes=False, protocol="tcp", scheduler_kwargs=quiet, **addresses, **options)


def test_streamed_chunks_are_followed_when_dask_moves_them(client, small_workers):
    X = blobs()
    persisted = chunked(X).persist()
    with open_source(persisted, Options()) as source, open_source(X, Options()) as local:
        batches = [RunBatch(each, [X[:2], X[:5]]) for each in (source, local)]
        for batch in batches:
            converge(batch, 2, 0)
        share = source.workers.shares[0]
        chunk = source.workers.pieces[max(share.places, key=source.counts.__getitem__)]
        (other,) = client.nthreads().keys() - {share.worker.address}
        client.submit(np.shape, chunk, workers=[other]).result()
        client.run_on_scheduler(_drop_copy, share.worker.address, chunk.key)
        for batch in batches:
            converge(batch, 2, 0)
        assert share not in source.workers.shares
        for run in range(2):
            np.testing.assert_array_equal(batches[0].labels(run), batches[1].labels(run))


async def _drop_copy(address, key, dask_scheduler):
    await dask_scheduler.delete_worker_data(address, [key], "test")


@pytest.fixture
def pause(client, monkeypatch):
    """Pauses the given number of workers until the test ends."""
    monkeypatch.setattr("kmbackend.sources.dask.group.STALL_SECONDS", 0.2)
    monkeypatch.setattr("kmbackend.sources.dask.group.POLL_SECONDS", 0.1)

    def set_status(count, status):
        addresses = sorted(client.nthreads())[:count]
        client.run(lambda dask_worker: setattr(dask_worker, "status", status), workers=addresses)
        while any(client.scheduler_info()["workers"][address]["status"] != status.name for address in addresses):
            time.sleep(0.01)

    yield lambda count: set_status(count, Status.paused)
    set_status(2, Status.running)


@pytest.mark.parametrize("sent", [False, True], ids=["chunks", "sent-rows"])
@pytest.mark.parametrize("when", [0, 3], ids=["before", "during"])
def test_a_paused_worker_is_left_out(cluster, pause, sent, when):
    X = blobs()
    calls = []

    def progress(finished, total):
        calls.append(finished)
        if len(calls) == when:
            pause(1)

    if not when:
        pause(1)
    with connect(cluster.scheduler_address) as spread:
        found = kmb.fit(spread(X) if sent else chunked(X), 6, progress=progress, **QUICK)
    assert len(calls) > when + 1
    assert_same_run(found, kmb.fit(X, 6, **QUICK))


@pytest.mark.parametrize("paused", [1, 2])
def test_a_paused_worker_that_is_needed_is_named(client, pause, small_workers, monkeypatch, paused):
    for module in ("group", "scheduler"):
        monkeypatch.setattr(f"kmbackend.sources.dask.{module}.PATIENCE_SECONDS", 0.2)
    first = min(client.nthreads())
    X = client.persist(chunked(blobs()).map_blocks(_late, dtype=np.float32), workers=[first])
    wait(X)
    pause(paused)
    with pytest.raises(kmb.DeviceError, match=f"{first}.* stays paused"):
        kmb.fit(X, 2)


def test_a_worker_that_leaves_before_its_rows_arrive(cluster, client, monkeypatch):
    X = blobs()
    scatter = Client.scatter
    restarted = []

    def late_scatter(self, data, workers, **options):
        if not restarted:
            restarted.extend(workers)
            self.restart_workers(workers)
        return scatter(self, data, workers=workers, **options)

    monkeypatch.setattr(Client, "scatter", late_scatter)
    with connect(cluster.scheduler_address) as spread:
        assert_same_run(kmb.fit(spread(X), 3, **QUICK), kmb.fit(X, 3, **QUICK))
    assert restarted[0] not in client.nthreads()


@pytest.mark.parametrize("sent", [False, True], ids=["chunks", "sent-rows"])
def test_losing_a_worker_in_the_middle_changes_no_label(cluster, client, sent):
    X, calls, ended = blobs(), [], []
    options = {"n_init": 2, "refine": False, "tol": 0}

    def progress(finished, total):
        calls.append(finished)
        if len(calls) == 5:
            ended.append(min(client.run(os.getpid).values()))
            os.kill(ended[0], signal.SIGKILL)

    with connect(cluster.scheduler_address) as spread:
        found = kmb.sweep(spread(X) if sent else chunked(X), [2, 6], progress=progress, **options)
    assert len(calls) > 7
    assert ended[0] not in client.run(os.getpid).values()
    for run, expected in zip(found, kmb.sweep(X, [2, 6], **options), strict=True):
        assert_same_run(run, expected)
