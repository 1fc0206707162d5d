from contextlib import nullcontext

import numpy as np
import pytest

from kmbackend.cli.opening import read_input
from kmbackend.errors import DeviceError
from kmbackend.pipeline.flags import Reading, Running
from kmbackend.pipeline.opening import open_resources
from kmbackend.sources.shards import Shards


def test_the_client_of_a_cluster_needs_no_card(monkeypatch):
    def no_card(*arguments):
        raise DeviceError("no card")

    monkeypatch.setattr("kmbackend.backends.cuda.opening.open_backend", no_card)
    monkeypatch.setattr("kmbackend.pipeline.opening.connect", lambda scheduler, *rest: nullcontext(scheduler))
    with open_resources(Running(device="gpu", scheduler="cluster")) as reached:
        assert reached == "cluster"
    with pytest.raises(DeviceError, match="no card"):
        open_resources(Running(device="gpu"))


def test_memory_bounds_the_reader(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, np.ones((30_000, 8)))
    assert isinstance(read_input([path, path], Reading(), Running()).rows, np.ndarray)
    assert isinstance(read_input([path, path], Reading(), Running(memory="4MB")).rows, Shards)


def test_a_forgotten_file_is_not_taken_for_the_bundled_words(kmb):
    assert "but no file" in kmb.error("sweep", "--k", 4, "--text-column", "body")
    assert "FILES" in kmb.error("fit", "--k", 8)
