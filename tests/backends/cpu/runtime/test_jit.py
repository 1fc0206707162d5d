"""Compiling, and the cache on disk."""

import errno
import gc
import multiprocessing
import os
import threading
from pathlib import Path

import numba
import pytest
from llvmlite.binding import ffi
from numba.core import event
from numba.core.codegen import JITCPUCodegen
from numba.experimental import jitclass

from kmbackend.backends.cpu.runtime import compiler, jit


def twice(x):
    return x + x


@pytest.fixture
def double(tmp_path, monkeypatch):
    """A plain function, whose cache is in a new folder."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return twice


def was_cached(function, value=21):
    """Call it as a new process would."""
    kernel = jit.kernel(function)
    assert kernel(value) == 2 * value
    return bool(kernel.stats.cache_hits)


def stored(tmp_path):
    return sorted(path for path in (tmp_path / "cache").rglob("*") if path.is_file())


def test_other_numba_code_works_after_ours(double):
    was_cached(double)

    @jitclass([("count", numba.int64)])
    class Counter:
        def __init__(self):
            self.count = 3

    made = {}
    exec("def triple(x):\n    return 3 * x", made)
    assert numba.njit(made["triple"])(Counter().count) == 9


def test_only_our_functions_skip_passes(double):
    def passes(compile_and_call):
        with event.install_recorder("numba:run_pass") as recorder:
            compile_and_call()
        return {seen.data["name"].rpartition(" [")[0] for _, seen in recorder.buffer}

    ours = passes(lambda: was_cached(double))
    theirs = passes(lambda: numba.njit(twice)(1))
    assert theirs - ours >= compiler.UNUSED_PASSES


def test_compiling_leaves_numbas_settings_and_the_collector_alone(double):
    seen = set()

    class Watcher(event.Listener):
        def on_start(self, _):
            seen.add((int(numba.config.OPT), gc.isenabled()))

        on_end = on_start

    expected = {(int(numba.config.OPT), gc.isenabled())}
    with event.install_listener("numba:run_pass", Watcher()):
        assert not was_cached(double)
    assert seen == expected


def test_each_signature_is_compiled_once(double):
    assert [was_cached(double, value) for value in (21, 0.25, 21, 0.25)] == [False, False, True, True]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:],
    ],
    ids=["empty", "cut", "zeros", "one bit"],
)
def test_a_damaged_file_is_replaced(double, tmp_path, damage):
    was_cached(double)
    (path,) = stored(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    assert [was_cached(double), was_cached(double)] == [False, True]


def test_a_file_that_can_be_neither_read_nor_replaced(double, tmp_path):
    was_cached(double)
    (path,) = stored(tmp_path)
    path.unlink()
    path.mkdir()
    assert not was_cached(double)
    assert stored(tmp_path) == []


def test_a_full_disk_leaves_nothing(double, tmp_path, monkeypatch):
    def fail(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail)
    assert not was_cached(double)
    assert stored(tmp_path) == []


def test_no_writable_folder(double, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    monkeypatch.setattr(os, "makedirs", refuse)
    assert [was_cached(double), was_cached(double)] == [False, False]


def test_a_cpu_never_loads_the_code_of_another(double, tmp_path, monkeypatch):
    was_cached(double)
    (ours,) = stored(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(JITCPUCodegen, "magic_tuple", lambda self: ("another", "CPU", ""))
        assert not was_cached(double)
    (theirs,) = set(stored(tmp_path)) - {ours}
    assert was_cached(double)
    theirs.replace(ours)
    assert not was_cached(double)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_while_another_thread_compiles_can_compile(double):
    compiling = threading.Event()

    class Watcher(event.Listener):
        def on_start(self, _):
            compiling.set()

        on_end = on_start

    child = multiprocessing.get_context("fork").Process(target=was_cached, args=(double, 0.5))
    other = threading.Thread(target=was_cached, args=(double,))
    with event.install_listener("numba:run_pass", Watcher()):
        other.start()
        compiling.wait()
        child.start()
        other.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_while_another_thread_frees_llvm_objects_can_compile(double):
    inside = threading.Event()
    forked = threading.Event()

    def hold():
        with ffi.lib._lock:
            inside.set()
            forked.wait(5)

    child = multiprocessing.get_context("fork").Process(target=was_cached, args=(double,))
    other = threading.Thread(target=hold)
    other.start()
    inside.wait()
    child.start()
    forked.set()
    other.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
