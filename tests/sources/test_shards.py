import os
import pickle

import numpy as np
import psutil
import pytest
import scipy.sparse as sp

import kmbackend as kmb
from kmbackend.sources.shards import Shard, Shards
from tests.sources.cases import blobs, dense, encoded, pieces


def mapped(folder, parts):
    for i, part in enumerate(parts):
        np.save(folder / f"{i}.npy", part)
    return Shards(Shard.of(np.load(folder / f"{i}.npy", mmap_mode="r"), f"{i}.npy") for i in range(len(parts)))


@pytest.mark.parametrize(
    "which", [slice(None), slice(100, 140), slice(None, None, -7), slice(5, 5), [599, 0, 130, 130, -1], []]
)
def test_rows_come_as_from_one_array(layout, which):
    X = blobs()
    found = encoded(pieces(layout(X)))[which]
    assert sp.issparse(found) == sp.issparse(layout(X))
    np.testing.assert_array_equal(dense(found), X[which])


@pytest.mark.parametrize("which", [[600], [0.5], np.ones(600, bool), (1, 2), 3])
def test_other_indices_are_refused(which):
    with pytest.raises(IndexError):
        encoded(pieces(blobs()))[which]


def test_only_the_shards_with_the_rows_are_read():
    reads = []
    encoded(pieces(blobs()), reads)[[131, 500]]
    assert reads == [4, 6]


@pytest.mark.parametrize("size", [50, 3000, 10**6])
def test_cuts_cover_the_rows_within_their_size(tmp_path, size):
    X = blobs()
    blocks = pickle.loads(pickle.dumps(mapped(tmp_path, pieces(X)).cut(size)))
    np.testing.assert_array_equal(np.concatenate([block.load() for block in blocks]), X)
    assert max(block.nbytes for block in blocks) <= size + 32
    assert len(blocks) <= 2 * X.nbytes / size + 5


def test_types_and_orders_may_differ(tmp_path):
    X = np.arange(24).reshape(6, 4)
    table = mapped(tmp_path, [X[:2].astype("u1"), np.asfortranarray(X[2:4], ">f4"), X[4:].astype("f2")])
    assert {block.load().dtype for block in table.cut(40)} == {np.dtype("f4")}
    np.testing.assert_array_equal(table, X)


def test_a_mapped_function_is_applied_as_rows_are_read(layout):
    X, reads = blobs(), []
    table = encoded(pieces(layout(X)), reads).map(lambda rows: rows[:, :3] * 2, width=3)
    assert not reads
    np.testing.assert_array_equal(dense(table[[9, 400]]), X[[9, 400], :3] * 2)
    np.testing.assert_array_equal(np.vstack([dense(block) for block in table.blocks()]), X[:, :3] * 2)


def test_a_view_of_a_memory_map_keeps_its_rows(tmp_path):
    np.save(tmp_path / "x.npy", blobs())
    view = np.load(tmp_path / "x.npy", mmap_mode="r")[100:200]
    np.testing.assert_array_equal(Shards([Shard.of(view)]), blobs()[100:200])


def test_many_files_take_few_descriptors(tmp_path, small_budgets, monkeypatch):
    monkeypatch.setattr("kmbackend.sources.memory.OPEN_MAPS", 5)
    table, process, counts = mapped(tmp_path, pieces(blobs(600, 100), range(0, 601, 10))), psutil.Process(), []
    before = process.num_fds()
    kmb.fit(table, 2, n_init=1, max_iter=2, memory="200kB", progress=lambda *_: counts.append(process.num_fds()))
    assert before < max(counts) < before + 12


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([np.ones((2, 3)), np.ones((2, 4))], "part-1 has 4 columns, but part-0 has 3"),
        ([sp.csr_array(np.ones((2, 3))), np.ones((2, 3))], "part-1 is dense, but part-0 is sparse"),
        ([np.ones((2, 3)), np.full((2, 3), "a")], "part-1 must hold numbers"),
        ([np.ones((0, 3))], "no rows"),
        ([], "no rows"),
    ],
)
def test_unlike_shards_are_named(parts, message):
    with pytest.raises(kmb.InputError, match=message):
        kmb.fit(encoded(parts), 1)


@pytest.mark.parametrize("memory", [None, "24kB"])
def test_a_shard_that_is_cut_short_or_changed_is_named(tmp_path, small_budgets, memory):
    table = mapped(tmp_path, pieces(blobs()))
    os.truncate(tmp_path / "5.npy", 500)
    with pytest.raises(kmb.InputError, match=r"5\.npy cannot be read, and may be missing or truncated"):
        kmb.fit(table, 2, memory=memory)
    changed = Shards([Shard("a.npz", (900, 8), np.float32, blobs)])
    with pytest.raises(kmb.InputError, match=r"a\.npz was opened with shape \(900, 8\), but now gives dense rows"):
        kmb.fit(changed, 2, memory=memory)


def test_loading_more_than_memory_is_refused():
    table = Shards([Shard("huge", (10**12, 100), np.float32, blobs)])
    with pytest.raises(kmb.InputError, match="--svd needs about 400 TB of memory"):
        table.load("--svd")
