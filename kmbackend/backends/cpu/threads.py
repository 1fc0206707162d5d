"""Running serial kernels on several threads, which claim their items one at a time."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from kmbackend.backends.cpu.runtime import thread_pool as crew
from kmbackend.backends.cpu.runtime.pointers import NO_MEMORY
from kmbackend.backends.cpu.runtime.queue import Queue
from kmbackend.backends.cpu.runtime.structs import aligned
from kmbackend.backends.cpu.runtime.thread_pool import CANCELLED, FAILED, GONE, HELD, SLOTS, SPAN, TURN, Crew, Job
from kmbackend.numerics.cores import usable_cores

T = TypeVar("T")

SHARE_NS = 8e3  # the least work that is worth a share for a helper that is watching
THREAD_NS = 150e3  # and that is worth waking one for
DEAF_NS = 200e6  # the longest that the main thread may stay in a kernel, where it cannot hear Ctrl-C


class _Team:
    """A calling thread's board, and how many helpers have been sent to it."""

    def __init__(self) -> None:
        self.board = aligned((SLOTS,), np.int64, np.zeros)
        self.sent = 0
        self.queue = Queue(span=self.board)
        self.crew = Crew(board=self.board, queue=self.queue.address, share_ns=SHARE_NS, kept=self.queue)

    def cancel(self) -> None:
        """End the present job after the items in hand, and refuse any other."""
        self.board[CANCELLED] = 1
        self.board[SPAN + 1] = 0


class Threads:
    """The threads of one fit. They start on first use."""

    def __init__(self, count: int | None):
        self.count = count or usable_cores()
        self._pool: ThreadPoolExecutor | None = None
        self._teams: dict[int, _Team] = {}
        self._callers = 1  # the threads that `side_by_side` is keeping busy
        self._abandoned = False

    def worth(self, nanoseconds: float) -> int:
        """How many threads a caller gets for that much work."""
        return max(1, min(self.count // self._callers, int(nanoseconds / THREAD_NS)))

    def _helpers(self) -> ThreadPoolExecutor:
        self._pool = self._pool or ThreadPoolExecutor(self.count - 1, "kmbackend")
        return self._pool

    def run(self, kernel: Any, items: int, nanoseconds: float, *args: Any) -> None:
        """`kernel(queue, *args)` until all items are claimed. `nanoseconds` is a rough time on one thread."""
        if nanoseconds < 4 * SHARE_NS and not self._abandoned:
            kernel(Queue(span=np.array([0, items], np.int64)), *args)
        else:
            self.share(Job(kernel, *args), items, nanoseconds)

    def share(self, job: Job, items: int, nanoseconds: float) -> None:
        def post(team: Crew) -> None:  # which keeps the job alive for as long as it runs
            crew.lead(team, job.start, items, float(nanoseconds))

        self.lead(post, min(nanoseconds, items * THREAD_NS), nanoseconds)

    def lead(self, kernel: Any, shared_ns: float, longest_ns: float, *args: Any) -> Any:
        """`kernel(crew, *args)`, with the helpers that `shared_ns` of work deserves. It takes at most `longest_ns`."""
        caller = threading.get_ident()
        team = self._teams.get(caller) or self._teams.setdefault(caller, _Team())
        if self._abandoned:
            raise CancelledError
        board = team.board
        threads = self.worth(shared_ns)
        board[HELD] = 1
        try:
            with suppress(RuntimeError):  # no thread can be had, as when Python is exiting: those at hand will do
                while team.sent - board[GONE] < threads - 1:
                    self._helpers().submit(crew.follow, team.crew)
                    team.sent += 1
            deaf = longest_ns > DEAF_NS * threads and caller == threading.main_thread().ident
            result = self._aside(team, kernel, args) if deaf else kernel(team.crew, *args)
        finally:
            board[HELD] = 0
        if self._abandoned:
            raise CancelledError
        if board[FAILED]:
            board[FAILED] = board[CANCELLED] = 0
            raise MemoryError(NO_MEMORY)
        return result

    def _aside(self, team: _Team, kernel: Any, args: tuple[Any, ...]) -> Any:
        """Lead from another thread, so that this one can be interrupted."""
        with ThreadPoolExecutor(1, "kmbackend") as leader:
            try:
                return leader.submit(kernel, team.crew, *args).result()
            except BaseException:
                self._abandon()
                raise

    def _abandon(self) -> None:
        self._abandoned = True
        for team in list(self._teams.values()):
            team.cancel()

    def side_by_side(self, function: Callable[[Any], T], items: list[Any], most: int) -> list[T]:
        """`function` of each item, up to `most` at once. Their kernels share the threads among them."""
        most = min(most, len(items), self.count)
        finished = []
        if most <= 1 or not threading.main_thread().is_alive():  # Python starts no pool once its main thread has ended
            return [function(item) for item in items]

        def call(item: Any) -> T:
            result = function(item)
            finished.append(item)
            self._callers = max(1, min(most, len(items) - len(finished)))
            return result

        self._helpers()  # before several callers race to make it
        self._callers = most
        with ThreadPoolExecutor(most, "kmbackend") as callers:
            try:
                results = list(callers.map(call, items))
            except BaseException:
                self._abandon()
                raise
        self._callers = 1
        return results

    def close(self) -> None:
        while self._teams:
            self._teams.popitem()[1].board[TURN] = -1
        if self._pool:
            self._pool.shutdown()
            self._pool = None
