import os
import signal
import threading
import time
from contextlib import closing
from functools import partial

import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.backends.cpu import CpuBackend, threads
from kmbackend.backends.cpu.runtime.thread_pool import EXITED
from kmbackend.backends.protocol import Geometry
from kmbackend.contract import oracle

X = np.random.default_rng(0).normal(size=(20_000, 16))


def own_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("kmbackend")]


@pytest.mark.parametrize("limit", [threads.UNINTERRUPTIBLE_NS, 0], ids=["on the calling thread", "on another"])
def test_many_more_threads_than_cores_change_no_byte_and_are_gone_afterwards(limit, monkeypatch):
    before = own_threads()
    alone = kmb.sweep(X, [3, 30], n_init=2, max_iter=10, n_threads=1)
    monkeypatch.setattr(threads, "THREAD_NS", 1)
    monkeypatch.setattr(threads, "UNINTERRUPTIBLE_NS", limit)
    crowded = kmb.sweep(X, [3, 30], n_init=2, max_iter=10, n_threads=24)
    for k in 3, 30:
        assert crowded[k].centers.tobytes() == alone[k].centers.tobytes()
    assert set(own_threads()) <= set(before)


def test_idle_workers_leave_and_are_called_back():
    with closing(CpuBackend(3)) as backend:
        rows = backend.load(X, None, Geometry())
        for _ in range(2):
            np.testing.assert_array_equal(rows.nearest(X[:200])[:500], oracle.nearest(X[:500], X[:200]))
            (caller,) = backend.threads._callers.values()
            give_up = time.monotonic() + 60
            while caller.shared[EXITED] < caller.started and time.monotonic() < give_up:
                time.sleep(0.001)
            assert caller.shared[EXITED] == caller.started
        assert caller.started >= 4


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("count", [1, 2])
def test_an_interrupt_ends_a_long_pass_before_all_its_items_are_done(count, request):
    # A job in the background of a shell starts with SIGINT ignored.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    rows = np.random.default_rng(0).random((400_000, 17), np.float32)  # too wide for a short job of ordering them
    with closing(CpuBackend(count)) as backend:
        loaded = backend.load(rows, None, Geometry())
        loaded.nearest(rows[:9])
        (caller,) = backend.threads._callers.values()
        claimed = caller.shared[:2]

        def interrupt():
            while not 2 <= claimed[0] < claimed[1] - 50 < 100_000:  # past packing the centers
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            loaded.nearest(rows[:200_000])
        assert claimed[1] == 0
