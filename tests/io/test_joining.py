import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from kmbackend.errors import InputError
from kmbackend.io import prepare, read
from kmbackend.sources.shards import Shards

X = np.random.default_rng(0).poisson(2, (6000, 100)).astype(np.float32)
X[:, 7] = 0
WRITERS = {
    "npy": lambda path, rows: np.save(f"{path}.npy", rows),
    "dense npz": lambda path, rows: np.savez(path, rows),
    "sparse npz": lambda path, rows: sp.save_npz(path, sp.csr_array(rows), compressed=False),
    "parquet lists": lambda path, rows: pq.write_table(
        pa.table({"v": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])}), f"{path}.parquet", 1500
    ),
    "parquet columns": lambda path, rows: pq.write_table(
        pa.table({f"x{i}": column for i, column in enumerate(rows.T)}), f"{path}.parquet"
    ),
}


def dense(rows):
    rows = rows.load() if isinstance(rows, Shards) else rows
    return rows.toarray() if sp.issparse(rows) else rows


@pytest.mark.parametrize("writer", WRITERS)
def test_shards_beyond_the_budget_stay_on_disk_and_prepare_alike(tmp_path, monkeypatch, writer):
    for i, rows in enumerate(np.split(X, [0, 4000, 4001])):
        WRITERS[writer](tmp_path / str(i), rows)
    monkeypatch.chdir(tmp_path)
    held = read(".")
    streamed = read(".", memory="4MB")
    monkeypatch.chdir("/")
    assert (isinstance(held.rows, Shards), isinstance(streamed.rows, Shards)) == (False, True)
    np.testing.assert_array_equal(dense(held.rows), X)
    np.testing.assert_array_equal(dense(streamed.rows), X)

    options = {"scale": True, "idf": writer == "sparse npz"}
    expected = prepare(held, **options)
    prepared = prepare(streamed, **options)
    assert isinstance(prepared.rows, Shards)
    for rows in pickle.loads(pickle.dumps(prepared.rows)), expected.preprocessing.apply(streamed).rows:
        np.testing.assert_allclose(dense(rows), dense(expected.rows), rtol=1e-6)


def test_many_npy_files_are_not_all_kept_open(tmp_path):
    resource = pytest.importorskip("resource")
    for i in range(200):
        np.save(tmp_path / f"{i}.npy", [[i]])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 50, limits[1]))
    try:
        assert read(tmp_path).rows.ravel().tolist() == list(range(200))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("writer", ["npy", "sparse npz", "parquet lists"])
def test_a_shard_of_another_width_is_named(tmp_path, writer):
    WRITERS[writer](tmp_path / "a", X[:5])
    WRITERS[writer](tmp_path / "b", X[:5, :99])
    with pytest.raises(InputError, match=r"b\.\w+: it holds .*99 columns, but .*a\.\w+ holds .*100 columns"):
        read(tmp_path)
