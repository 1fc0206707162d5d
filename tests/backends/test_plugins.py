import json
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import kmbackend as kmb
from kmbackend.backends import plugins
from tests.backends.packages import examples, install, python

X = np.random.default_rng(0).normal(size=(60, 4)) + 5 * np.eye(3, 4)[np.arange(60) % 3]
TOY = """
import array_api_strict

from kmbackend.backends import ArrayBackend


def toy():
    return ArrayBackend(array_api_strict, array_api_strict.Device("device2"))


def narrow():
    return ArrayBackend(array_api_strict, array_api_strict.Device("no_float64"))
"""
BROKEN = {
    "absent": ("kmb_absent:make", "ModuleNotFoundError: No module named 'kmb_absent'"),
    "exits": ("kmb_exits:make", "SystemExit: no driver"),
    "misnamed": ("kmb_toy:missing", "AttributeError"),
    "narrow": ("kmb_toy:narrow", "has no float64"),
    "wrong": ("builtins:dict", "returned dict, not a back end"),
}
RESERVED = ["auto", "cpu", "gpu", "cuda", "cuda:0"]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on the path with a working device, broken ones, and claims to the built-in names."""
    install(tmp_path, "kmb_toy", TOY, {"toy": "kmb_toy:toy"})
    broken = {name: target for name, (target, _) in BROKEN.items()}
    reserved = dict.fromkeys(RESERVED, "kmb_exits:make")
    install(tmp_path, "kmb_exits", "raise SystemExit('no driver')", broken | reserved)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("kmb_toy", None)


def test_a_job_runs_on_a_plugin_and_says_so(site):
    found = kmb.fit(X, 3, n_init=1, device="toy")
    expected = kmb.fit(X, 3, n_init=1, device="cpu")
    assert (found.device, expected.device) == ("toy", "cpu")
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_array_equal(found.centers, expected.centers)


def test_sparse_rows_run_on_the_cpu_and_say_so(site):
    found = kmb.fit(sp.csr_array(X), 3, n_init=1, device="toy")
    assert found.device == "cpu"
    np.testing.assert_array_equal(found.labels, kmb.fit(sp.csr_array(X), 3, n_init=1).labels)


@pytest.mark.parametrize("device", BROKEN)
def test_a_broken_plugin_names_its_cause(site, device):
    with pytest.raises(kmb.DeviceError, match=f"'{device}' of kmb_exits 1.0 failed to load.*{BROKEN[device][1]}"):
        kmb.fit(X, 3, device=device)


def test_built_in_names_cannot_be_taken(site):
    assert kmb.fit(X, 3, n_init=1, device="auto").device == "cpu"
    problems = {plugin["device"]: plugin["problem"] for plugin in plugins.describe()}
    assert all("a name of the built-in devices" in problems[name] for name in RESERVED)


def test_a_name_that_two_packages_claim_is_refused(site):
    install(site, "kmb_other", TOY, {"toy": "kmb_other:toy"})
    with pytest.raises(kmb.DeviceError, match=r"kmb_other 1\.0 and kmb_toy 1\.0 each add"):
        kmb.fit(X, 3, device="toy")


@pytest.mark.parametrize("device", ["tyo", None, 0])
def test_an_unknown_device_is_told_the_known_ones(site, device):
    with pytest.raises(kmb.InputError, match=rf"device must be auto, cpu, .*toy.*, not {device!r}"):
        kmb.fit(X, 3, device=device)


def test_ordinary_jobs_look_for_no_plugin(site, monkeypatch):
    monkeypatch.setattr(plugins, "_entries", pytest.fail)
    for device in ("auto", "cpu"):
        assert kmb.KMeans(3, device=device).fit(X).predict(X).shape == (60,)


def test_the_command_line(site):
    np.save(site / "x.npy", X)
    lines = python(site, "-m", "kmbackend", "devices").stdout.splitlines()
    assert "toy     plug-in from kmb_toy 1.0" in lines
    assert any(line.startswith("exits   plug-in unusable") and "no driver" in line for line in lines)
    listed = json.loads(python(site, "-m", "kmbackend", "devices", "--json").stdout)
    assert {device["device"] for device in listed["devices"]} & {"toy", *BROKEN} == {"toy"}
    assert {plugin["device"] for plugin in listed["plugins"] if plugin["problem"]} >= {*BROKEN, *RESERVED}
    fit = ["-m", "kmbackend", "fit", "x.npy", "--k", "3", "--restarts", "1", "--json", "--device"]
    assert json.loads(python(site, *fit, "toy").stdout)["device"] == "toy"
    refusal = python(site, *fit, "absent", status=2).stderr
    assert "No module named 'kmb_absent'" in refusal
    assert "Traceback" not in refusal


def test_the_pages_subclass_is_asked_for_the_labels(site, monkeypatch):
    install(site, "kmb_mine", examples("python")[1], {"mine": "kmb_mine:MyBackend"})
    model = kmb.KMeans(3, device="mine").fit(X)
    monkeypatch.setattr("kmb_mine.MyRows.nearest", lambda *args, **kwargs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.predict(X)


def test_importing_the_package_loads_no_numerical_library(tmp_path):
    python(tmp_path, "-c", "import sys, kmbackend.backends; assert 'numpy' not in sys.modules")
    code = "import sys; from kmbackend.backends import ArrayBackend; print(*sys.modules)"
    loaded = set(python(tmp_path, "-c", code).stdout.split())
    assert not loaded & {"numba", "scipy", "torch", "cupy", "pytest", "sklearn"}


def test_the_contract_tests_pass_a_sound_plugin_and_fail_a_faulty_one(site):
    command = ["-m", "kmbackend.contract"]
    assert " passed" in python(site, *command, "toy").stdout
    faulty = examples("python")[1].replace("nearest", "distances").replace("  # your", " * 1.001  # your")
    install(site, "kmb_faulty", faulty, {"faulty": "kmb_faulty:MyBackend"})
    assert "1 failed" in python(site, *command, "faulty", "-x", status=1).stdout
    assert "No module named 'kmb_absent'" in python(site, *command, "absent", status=2).stderr
