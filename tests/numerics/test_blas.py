import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import kmbackend as kmb
from kmbackend.numerics import blas
from kmbackend.numerics.blas import one_blas_thread

X = np.random.default_rng(0).normal(size=(200, 30))


def blas_threads():
    guarded = {info["filepath"] for info in blas._libraries(per_thread=False).info()}
    return {info["num_threads"] for info in threadpool_info() if info["filepath"] in guarded}


@pytest.fixture(autouse=True)
def three_blas_threads():
    before = blas_threads()
    if not before:
        pytest.skip("NumPy's BLAS has no setting for the whole process")

    def set_threads(count):  # from a thread that ends, and so does not keep the setting to itself
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threadpool_limits, count, "blas").result()

    set_threads(3)
    yield
    set_threads(max(before))


@pytest.mark.parametrize("leaving", [(0, 1), (1, 0)])
def test_the_limit_lasts_until_the_last_thread_leaves(leaving):
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        holders = [(one, ExitStack()), (other, ExitStack())]
        for thread, stack in holders:
            thread.submit(stack.enter_context, one_blas_thread()).result()
        seen = [blas_threads()]
        for thread, stack in (holders[i] for i in leaving):
            thread.submit(stack.close).result()
            seen.append(blas_threads())
    assert seen == [{1}, {1}, {3}]


def test_it_nests_and_is_restored_after_an_error():
    def fail():
        with one_blas_thread():
            with one_blas_thread():
                pass
            raise KeyError(*blas_threads())

    with pytest.raises(KeyError, match="1"):
        fail()
    assert blas_threads() == {3}


def test_jobs_in_several_threads_leave_blas_as_it_was():
    jobs = [lambda: kmb.svd(X, 5), lambda: kmb.svd(X, 2)] * 40
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda job: job(), jobs))
        assert blas_threads() == {3}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_while_another_thread_limits_blas_can_limit_it_and_has_its_threads_back():
    inside, done = threading.Event(), threading.Event()

    def hold():
        with one_blas_thread():
            inside.set()
            done.wait()

    def in_child():
        assert blas_threads() == {3}
        with one_blas_thread():
            assert blas_threads() == {1}

    child = multiprocessing.get_context("fork").Process(target=in_child)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold)
        inside.wait()
        child.start()
        child.join(60)
        child.kill()
        done.set()
    assert child.exitcode == 0
