import subprocess
import sys

import pytest

from kmbackend.backends import devices
from kmbackend.backends.array_api import ArrayBackend
from kmbackend.errors import DeviceError


@pytest.fixture
def no_gpu(monkeypatch):
    def refuse(index):
        raise DeviceError("no card")

    monkeypatch.setattr("kmbackend.backends.cuda.opening.open_backend", refuse)


@pytest.mark.parametrize("device", ["gpu", "cuda", "cuda:1"])
def test_a_gpu_that_is_asked_for_never_falls_back(no_gpu, device):
    with pytest.raises(DeviceError, match="no card"):
        devices.choose(device, 1, 1)


def test_auto_falls_back_to_the_cpu(no_gpu):
    assert devices.choose("auto", 1, 1e15).name == "cpu"


def test_numba_loads_for_a_second_small_fit_and_changes_no_byte():
    program = """
import sys, numpy as np, kmbackend as kmb
X = np.random.default_rng(0).normal(size=(300, 140))
def fit():
    run = kmb.fit(X, 5, metric="cosine")
    return run.centers.tobytes(), run.labels.tobytes(), run.objective, run.scores
first = fit()
assert "numba" not in sys.modules
assert fit() == first
assert "numba" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_each_policy_has_its_own_history():
    for _ in range(2):
        with devices.using(devices.Policy()):
            assert devices.choose_labeller("cpu") is None
            kinds = [type(devices.choose("cpu", 1, 1, fitting=True)).__name__ for _ in range(2)]
            assert kinds == ["SingleThreadedBackend", "CpuBackend"]
            assert devices.choose_labeller("cpu") is not None
            assert devices.choose_labeller("gpu") is None


def test_a_fixed_back_end_gets_every_job(use_backend):
    fixed = ArrayBackend()
    use_backend(lambda: fixed)
    assert devices.choose("auto", 1, 1e15) is fixed
    assert devices.choose_labeller("cpu") is None
