import json
import sys

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

from kmbackend.errors import InputError
from kmbackend.io import read

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


def save_hdf5(arrays, path):
    with h5py.File(path, "w") as archive:
        archive.update(arrays)


WRITERS = {"h5": save_hdf5, "safetensors": save_file, "npz": lambda arrays, path: np.savez(path, **arrays)}


@pytest.mark.parametrize("suffix", WRITERS)
def test_the_only_matrix_or_the_one_asked_for(tmp_path, suffix):
    path = tmp_path / f"x.{suffix}"
    WRITERS[suffix]({"inner/rows": X, "norms": np.ones(6)}, path)
    assert read(path).rows.tobytes() == X.tobytes()
    assert read(path.rename(tmp_path / "bare")).rows.tobytes() == X.tobytes()

    WRITERS[suffix]({"train": X, "test": X[:2].astype(np.float16)}, path)
    with pytest.raises(InputError, match=r"found 2 among .*--sheet"):
        read(path)
    assert read(path, sheet="test").rows.tobytes() == X[:2].astype(np.float16).tobytes()
    with pytest.raises(InputError, match="no array 'other'"):
        read(path, sheet="other")

    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        read(path, sheet="train")


def test_bfloat16(write):
    header = json.dumps({"x": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]}}).encode()
    path = write("x.safetensors", len(header).to_bytes(8, "little") + header + b"\xc0\x3f\x00\xc0")
    assert read(path).rows.tolist() == [[1.5, -2]]


def test_a_pandas_store_and_a_missing_h5py_are_named(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "x.h5", "w") as archive:
        archive["frame/block0_values"] = X
        archive["frame"].attrs["pandas_type"] = "frame"
    with pytest.raises(InputError, match="pandas HDF store"):
        read(tmp_path / "x.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match="pip install h5py"):
        read(tmp_path / "x.h5")
