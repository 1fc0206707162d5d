import os

import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.engine.lloyd import converge
from kmbackend.engine.runs import RunBatch
from kmbackend.options import Options
from kmbackend.sources import open_source
from kmbackend.sources.shards import Shard, Shards
from tests.sources.cases import assert_same_run, blobs

pytestmark = pytest.mark.usefixtures("small_budgets")
CHANGED = "changed while it was being clustered"


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "rows.npy", blobs())
    os.utime(tmp_path / "rows.npy", (1e9, 1e9))
    return tmp_path / "rows.npy"


def once(action, at=2):
    """A progress callback that acts on one of its early calls."""
    calls = []

    def progress(finished, total):
        calls.append(finished)
        if len(calls) == at:
            action()

    return progress


@pytest.mark.parametrize("memory", [None, "24kB"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 0.0, 1e30, "shuffled"])
def test_a_file_rewritten_during_a_sweep(backend, path, memory, metric, value):
    def rewrite():
        np.load(path, mmap_mode="r+")[:] = blobs(seed=1) if value == "shuffled" else value

    rows = np.load(path, mmap_mode="r")
    with pytest.raises(kmb.InputError, match=CHANGED), np.errstate(all="ignore"):
        kmb.sweep(rows, [2, 6], metric=metric, n_init=1, max_iter=3, memory=memory, progress=once(rewrite))


@pytest.mark.parametrize("sharded", [False, True])
def test_one_rewritten_value(path, sharded):
    def rewrite():
        np.load(path, mmap_mode="r+")[1, 1] += 1

    rows = np.load(path, mmap_mode="r")
    with pytest.raises(kmb.InputError, match=f"rows.npy {CHANGED}"):
        kmb.fit(Shards([Shard.of(rows)]) if sharded else rows, 3, progress=once(rewrite))


def test_an_array_changed_by_its_owner():
    rows = blobs()
    with pytest.raises(kmb.InputError, match=f"X {CHANGED}"):
        kmb.fit(rows, 3, progress=once(lambda: np.negative(rows, out=rows)))


def test_a_long_job_does_not_wait_for_its_end(path, monkeypatch):
    monkeypatch.setattr("kmbackend.sources.changes.LOOK_SECONDS", 0)
    calls = []

    def progress(finished, total):
        calls.append(finished)
        np.load(path, mmap_mode="r+")[1, 1] += 1

    with pytest.raises(kmb.InputError, match=CHANGED):
        kmb.sweep(np.load(path, mmap_mode="r"), progress=progress)
    assert len(calls) == 1


@pytest.mark.skipif(os.name == "nt", reason="a mapped file cannot be replaced")
def test_a_map_outlives_its_files_name(path):
    def replace():
        np.save(path.with_name("new.npy"), blobs(seed=1))
        path.with_name("new.npy").replace(path)

    assert_same_run(kmb.fit(np.load(path, mmap_mode="r"), 3, progress=once(replace)), kmb.fit(blobs(), 3))


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_the_rest_of_a_file_may_be_written(path, mode):
    def fill():
        np.load(path, mmap_mode="r+")[100:] = 0
        os.utime(path)

    rows = np.load(path, mmap_mode=mode)[:100]
    assert_same_run(kmb.fit(rows, 3, progress=once(fill)), kmb.fit(blobs()[:100], 3))


def test_a_file_may_be_appended_to(path):
    def append():
        with path.open("ab") as file:
            file.write(blobs().tobytes())

    assert_same_run(kmb.fit(np.load(path, mmap_mode="r"), 3, progress=once(append)), kmb.fit(blobs(), 3))


def test_a_writable_map_may_reach_its_file_late(path):
    run = kmb.fit(np.load(path, mmap_mode="r+"), 3, progress=once(lambda: os.utime(path)))
    assert_same_run(run, kmb.fit(blobs(), 3))


def test_refilling_ends_when_a_center_on_a_row_cannot_keep_it(monkeypatch):
    rows = blobs()
    with open_source(rows, Options(device="cpu")) as source:
        monkeypatch.setattr(source, "stored", lambda ids: rows[ids] + 1e6)  # as if they had been rewritten
        batch = RunBatch(source, [np.array([rows[0], rows[0] + 1e6])])
        with pytest.raises(kmb.InputError, match=CHANGED):
            converge(batch, 10, 0)
