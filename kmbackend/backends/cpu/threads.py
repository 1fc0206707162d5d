"""Running a serial kernel on several threads, which claim its items one at a time."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.queue import Queue

THREAD_NS = 100e3  # the least work that is worth waking a thread for
SLICE_NS = 200e6  # the most work for a thread between chances to hear Ctrl-C


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if `OMP_NUM_THREADS` says so, as joblib's workers do."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit)) if limit.isdigit() and int(limit) else cores


class Threads:
    """The threads of one fit. They start on first use, and the caller is one of them."""

    def __init__(self, count: int | None):
        self.count = count or usable_cores()
        self._pool: ThreadPoolExecutor | None = None

    def worth(self, nanoseconds: float) -> int:
        """How many threads that much work deserves."""
        return max(1, min(self.count, int(nanoseconds / THREAD_NS)))

    def run(self, kernel: Any, items: int, nanoseconds: float, *args: Any) -> None:
        """`kernel(queue, *args)` until all items are claimed. `nanoseconds` is a rough time on one thread."""
        threads = min(self.worth(nanoseconds), items)
        step = max(threads, 1, int(items * threads * SLICE_NS / max(nanoseconds, SLICE_NS)))
        for first in range(0, items, step):
            queue = Queue(span=np.array([first, min(first + step, items)], np.int64))
            if threads == 1:
                kernel(queue, *args)
                continue
            self._pool = self._pool or ThreadPoolExecutor(self.count - 1, "kmbackend")
            helpers = [self._pool.submit(kernel, queue, *args) for _ in range(threads - 1)]
            try:
                kernel(queue, *args)
            finally:
                wait([helper for helper in helpers if not helper.cancel()])
            for helper in helpers:
                if not helper.cancelled():
                    helper.result()

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
            self._pool = None
