"""Running serial kernels on several threads, which claim their items one at a time."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from kmbackend.backends.cpu.runtime import thread_pool
from kmbackend.backends.cpu.runtime.pointers import NO_MEMORY
from kmbackend.backends.cpu.runtime.queue import Queue
from kmbackend.backends.cpu.runtime.structs import aligned
from kmbackend.backends.cpu.runtime.thread_pool import (
    CANCELLED,
    EPOCH,
    EXITED,
    FAILED,
    KEEP_WAITING,
    SLOTS,
    SPAN,
    Job,
    ThreadPool,
)
from kmbackend.numerics.cores import usable_cores
from kmbackend.numerics.lazy import cached_property

T = TypeVar("T")

SHARE_NS = 8e3  # the least work that is worth a share for a worker that is polling
THREAD_NS = 150e3  # and that is worth waking one for
UNINTERRUPTIBLE_NS = 200e6  # the longest that the main thread may stay in a kernel, where it cannot see Ctrl-C


class _Caller:
    """A calling thread's pool, and how many workers have been started for it."""

    def __init__(self) -> None:
        self.shared = aligned((SLOTS,), np.int64, np.zeros)
        self.started = 0
        self.queue = Queue(span=self.shared)
        self.pool = ThreadPool(shared=self.shared, queue=self.queue.address, share_ns=SHARE_NS, kept=self.queue)

    def cancel(self) -> None:
        """End the present job after the items in hand, and refuse any other."""
        self.shared[CANCELLED] = 1
        self.shared[SPAN + 1] = 0


class Threads:
    """The threads of one fit. They start on first use."""

    def __init__(self, count: int | None):
        self._requested = count
        self._executor: ThreadPoolExecutor | None = None
        self._callers: dict[int, _Caller] = {}
        self._busy = 1  # the threads that `map` is keeping busy
        self._abandoned = False

    @cached_property
    def count(self) -> int:
        """A small job never asks, and so spends no time on counting cores."""
        return self._requested or usable_cores()

    def worth(self, nanoseconds: float) -> int:
        """How many threads a caller gets for that much work."""
        wanted = int(nanoseconds / THREAD_NS)
        return 1 if wanted <= 1 else max(1, min(self.count // self._busy, wanted))

    def _worker_executor(self) -> ThreadPoolExecutor:
        self._executor = self._executor or ThreadPoolExecutor(self.count - 1, "kmbackend")
        return self._executor

    def run(self, kernel: Any, items: int, nanoseconds: float, *args: Any) -> None:
        """`kernel(queue, *args)` until all items are claimed. `nanoseconds` is a rough time on one thread."""
        if nanoseconds < 4 * SHARE_NS and not self._abandoned:
            kernel(Queue(span=np.array([0, items], np.int64)), *args)
        else:
            self.share(Job(kernel, *args), items, nanoseconds)

    def share(self, job: Job, items: int, nanoseconds: float) -> None:
        def post(pool: ThreadPool) -> None:  # which keeps the job alive for as long as it runs
            thread_pool.run_job(pool, job.start, items, float(nanoseconds))

        self.run_with_pool(post, min(nanoseconds, items * THREAD_NS), nanoseconds)

    def run_with_pool(self, kernel: Any, shared_ns: float, longest_ns: float, *args: Any) -> Any:
        """`kernel(pool, *args)`, with the workers that `shared_ns` of work deserves. It takes at most `longest_ns`."""
        thread = threading.get_ident()
        caller = self._callers.get(thread) or self._callers.setdefault(thread, _Caller())
        if self._abandoned:
            raise CancelledError
        shared = caller.shared
        threads = self.worth(shared_ns)
        shared[KEEP_WAITING] = 1
        try:
            with suppress(RuntimeError):  # no thread can be had, as when Python is exiting: those at hand will do
                while caller.started - shared[EXITED] < threads - 1:
                    self._worker_executor().submit(thread_pool.worker_loop, caller.pool)
                    caller.started += 1
            too_long = longest_ns > UNINTERRUPTIBLE_NS * threads and thread == threading.main_thread().ident
            result = self._run_interruptibly(caller, kernel, args) if too_long else kernel(caller.pool, *args)
        finally:
            shared[KEEP_WAITING] = 0
        if self._abandoned:
            raise CancelledError
        if shared[FAILED]:
            shared[FAILED] = 0
            shared[CANCELLED] = 0
            raise MemoryError(NO_MEMORY)
        return result

    def _run_interruptibly(self, caller: _Caller, kernel: Any, args: tuple[Any, ...]) -> Any:
        """Run the kernel on another thread, so that this one can be interrupted."""
        with ThreadPoolExecutor(1, "kmbackend") as executor:
            try:
                return executor.submit(kernel, caller.pool, *args).result()
            except BaseException:
                self._abandon()
                raise

    def _abandon(self) -> None:
        self._abandoned = True
        for caller in list(self._callers.values()):
            caller.cancel()

    def map(self, function: Callable[[Any], T], items: list[Any], most: int) -> list[T]:
        """`function` of each item, up to `most` at once. Their kernels share the threads among them."""
        most = min(most, len(items))
        # Python starts no pool once its main thread has ended.
        if most <= 1 or self.count == 1 or not threading.main_thread().is_alive():
            return [function(item) for item in items]
        most = min(most, self.count)
        finished = []

        def call(item: Any) -> T:
            result = function(item)
            finished.append(item)
            self._busy = max(1, min(most, len(items) - len(finished)))
            return result

        self._worker_executor()  # before several callers race to make it
        self._busy = most
        with ThreadPoolExecutor(most, "kmbackend") as callers:
            try:
                results = list(callers.map(call, items))
            except BaseException:
                self._abandon()
                raise
        self._busy = 1
        return results

    def close(self) -> None:
        while self._callers:
            self._callers.popitem()[1].shared[EPOCH] = -1
        if self._executor:
            self._executor.shutdown()
            self._executor = None
