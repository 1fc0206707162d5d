"""Sharing a kernel call among threads without going back to Python.

The calling thread publishes a job in the pool's shared words, and works on it. Workers poll those words and join if
they are in time, so the caller never waits for one that has not started.
"""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from kmbackend.backends.cpu.runtime.jit import entry_point, inner, intrinsic, kernel
from kmbackend.backends.cpu.runtime.llvm import I32, I64, call, element
from kmbackend.backends.cpu.runtime.queue import Queue, atomic_load, exchange, fetch_add
from kmbackend.backends.cpu.runtime.structs import Longs, Struct, address_of

ARGUMENTS = 7  # the most that a kernel takes, with its queue
# The shared words. Those that workers write have cache lines of their own.
SPAN = 0  # and the next: the queue's
ACTIVE = 8  # workers in the job
VACANCIES = 9  # how many more may join it
EXITED = 10  # workers that have left for good
EPOCH = 16  # odd while a job is open, and negative at the end
JOB = 17
KEEP_WAITING = 18  # set while the caller may publish more jobs
CANCELLED = 19
FAILED = 20
SLOTS = 24
IDLE_SPINS = 2000  # polls that find no job, after which a worker leaves


class ThreadPool(Struct):
    shared: Longs
    queue: int  # the address of a `Queue` in the shared words
    share_ns: float  # the least work that is worth one more thread


class Job:
    """A kernel and its arguments after the queue, as a list of addresses that begins at `start`."""

    def __init__(self, kernel: Any, *args: Struct):
        addresses = [entry_point(kernel, Queue, *map(type, args)), *[arg.address for arg in args]]
        self._args = args
        self._list = np.array(addresses + [0] * (ARGUMENTS - len(addresses)), np.int64)
        self.start = address_of(self._list)


@intrinsic
def _invoke(_: Any, job: Any, queue: Any) -> Any:
    """Call the addresses at `job` as Numba does: after places for a result and an error. True if it raised one."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = builder.inttoptr(args[0], I64.as_pointer())
        entry, *rest = (element(builder, addresses, I64(i)) for i in range(ARGUMENTS))
        places = [builder.ptrtoint(builder.alloca(I64), I64) for _ in range(2)]
        kind = ir.FunctionType(I32, [I64] * (2 + ARGUMENTS))
        status = builder.call(builder.inttoptr(entry, kind.as_pointer()), [*places, args[1], *rest])
        return builder.icmp_signed(">", status, I32(0))

    return types.boolean(types.int64, types.int64), build


@intrinsic
def yield_core(_: Any) -> Any:
    """Offer the core to any other thread that is waiting for one."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)

    return types.void(), build


@inner
def _work(pool: ThreadPool, job: int) -> None:
    """A call of its own, so that what `_invoke` puts on the stack is freed in each turn of a loop."""
    if _invoke(job, pool.queue):  # a kernel's only error is to run out of memory
        exchange(pool.shared, FAILED, 1)
        exchange(pool.shared, CANCELLED, 1)
        exchange(pool.shared, SPAN + 1, 0)


@inner
def parallel_for(pool: ThreadPool, job: int, items: int, nanoseconds: float) -> None:
    """Do the items of the job with this `start`. `nanoseconds` is a rough time on one thread."""
    shared = pool.shared
    workers = min(items, int(min(nanoseconds / pool.share_ns, 1e6))) - 1
    shared[SPAN] = 0
    exchange(shared, SPAN + 1, items)
    if items == 0 or atomic_load(shared, CANCELLED):
        return
    if workers > 0:
        shared[JOB] = job
        shared[VACANCIES] = workers
        fetch_add(shared, EPOCH, 1)
    _work(pool, job)
    if workers > 0:
        fetch_add(shared, EPOCH, 1)
        # On a busy machine yielding can take milliseconds, so first wait about as long as an item takes.
        patience = 2 * nanoseconds / items + 1e5
        while atomic_load(shared, ACTIVE):
            patience -= 0.25
            if patience < 0:
                yield_core()


@kernel
def run_job(pool: ThreadPool, job: int, items: int, nanoseconds: float) -> None:
    """`parallel_for`, for Python to call."""
    parallel_for(pool, job, items, nanoseconds)


@kernel
def worker_loop(pool: ThreadPool) -> None:
    """What a worker thread runs: it joins each job that it sees, until it has been idle for too long."""
    shared = pool.shared
    seen = 0
    idle = 0
    while idle < IDLE_SPINS:
        epoch = atomic_load(shared, EPOCH)
        if epoch < 0:
            break
        if epoch & 1 and epoch != seen:
            fetch_add(shared, ACTIVE, 1)
            if atomic_load(shared, EPOCH) == epoch and fetch_add(shared, VACANCIES, -1) > 0:
                _work(pool, shared[JOB])
            fetch_add(shared, ACTIVE, -1)
            seen = epoch
        else:
            yield_core()
        idle = 0 if atomic_load(shared, KEEP_WAITING) else idle + 1
    fetch_add(shared, EXITED, 1)
