"""Running a serial kernel on several threads, which claim its items one at a time."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from kmbackend.backends.cores import usable_cores
from kmbackend.backends.cpu.kernels.queue import Queue

T = TypeVar("T")

THREAD_NS = 100e3  # the least work that is worth waking a thread for
STALL_NS = 2e6  # about the time slice of a busy scheduler
SLICE_NS = 200e6  # the most work for a thread between chances to hear Ctrl-C


class Threads:
    """The threads of one fit. They start on first use."""

    def __init__(self, count: int | None):
        self.count = count or usable_cores()
        self._pool: ThreadPoolExecutor | None = None
        self._callers: set[int] = set()  # the threads that `side_by_side` is keeping busy
        self._abandoned, self._crowded_until = False, 0

    def _helpers(self) -> ThreadPoolExecutor:
        self._pool = self._pool or ThreadPoolExecutor(self.count - 1, "kmbackend")
        return self._pool

    def worth(self, nanoseconds: float) -> int:
        """How many threads that much work deserves."""
        if nanoseconds < STALL_NS and time.perf_counter_ns() < self._crowded_until:
            return 1
        return max(1, min(self.count // max(len(self._callers), 1), int(nanoseconds / THREAD_NS)))

    def run(self, kernel: Any, items: int, nanoseconds: float, *args: Any) -> None:
        """`kernel(queue, *args)` until all items are claimed. `nanoseconds` is a rough time on one thread."""
        if nanoseconds < THREAD_NS and not self._abandoned:
            kernel(Queue(span=np.array([0, items], np.int64)), *args)
            return
        threads = min(self.worth(nanoseconds), items)
        step = max(threads, 1, int(items * threads * SLICE_NS / max(nanoseconds, SLICE_NS)))
        for first in range(0, items, step):
            if self._abandoned:
                raise CancelledError
            queue = Queue(span=np.array([first, min(first + step, items)], np.int64))
            if threads == 1:
                kernel(queue, *args)
                continue
            helpers = [self._helpers().submit(kernel, queue, *args) for _ in range(threads - 1)]
            try:
                kernel(queue, *args)
            finally:
                self._join(helpers, nanoseconds)

    def _join(self, helpers: list[Future[Any]], nanoseconds: float) -> None:
        """Wait for the helpers that started. If one kept a short job waiting, other programs have the cores."""
        started, since = [helper for helper in helpers if not helper.cancel()], time.perf_counter_ns()
        for helper in started:
            helper.result()
        if (now := time.perf_counter_ns()) - since > STALL_NS > nanoseconds:
            self._crowded_until = now + 10 * (now - since)

    def side_by_side(self, function: Callable[[Any], T], items: list[Any], most: int) -> list[T]:
        """`function` of each item, up to `most` at once. Their kernels share the threads among them."""

        def call(item: Any) -> T:
            self._callers.add(threading.get_ident())
            try:
                return function(item)
            finally:
                self._callers.discard(threading.get_ident())

        self._helpers()  # before several callers race to make it
        with ThreadPoolExecutor(min(self.count, most), "kmbackend") as callers:
            try:
                return list(callers.map(call, items))
            except BaseException:
                self._abandoned = True
                raise

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
            self._pool = None
