"""Sharing a kernel call among threads without going back to Python.

The leader posts a job on a board and works on it. Helpers watch the board and join if they are in time, so the leader
never waits for one that has not started.
"""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from kmbackend.backends.cpu.runtime.jit import entry_point, inner, intrinsic, kernel
from kmbackend.backends.cpu.runtime.llvm import I32, I64, call, element
from kmbackend.backends.cpu.runtime.queue import Queue, fetch_add, peek, swap
from kmbackend.backends.cpu.runtime.structs import Longs, Struct, address_of

ARGUMENTS = 7  # the most that a kernel takes, with its queue
# A board's slots. Those that helpers write have cache lines of their own.
SPAN = 0  # and the next: the queue's
INSIDE, SEATS, GONE = 8, 9, 10  # helpers in the job; places left in it; helpers that have left for good
TURN = 16  # odd while a job is open, and negative at the end
JOB = 17
HELD = 18
CANCELLED = 19
FAILED = 20
SLOTS = 24
LINGER = 2000  # looks at an idle board, after which a helper leaves unless it is HELD


class Crew(Struct):
    board: Longs
    queue: int  # the address of a `Queue` on the board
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
def rest(_: Any) -> Any:
    """Offer the core to any other thread that is waiting for one."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)

    return types.void(), build


@inner
def _work(crew: Crew, job: int) -> None:
    """A call of its own, so that what `_invoke` puts on the stack is freed in each turn of a loop."""
    if _invoke(job, crew.queue):  # a kernel's only error is to run out of memory
        swap(crew.board, FAILED, 1)
        swap(crew.board, CANCELLED, 1)
        swap(crew.board, SPAN + 1, 0)


@inner
def share(crew: Crew, job: int, items: int, nanoseconds: float) -> None:
    """Do the items of the job with this `start`. `nanoseconds` is a rough time on one thread."""
    board = crew.board
    helpers = min(items, int(min(nanoseconds / crew.share_ns, 1e6))) - 1
    board[SPAN] = 0
    swap(board, SPAN + 1, items)
    if items == 0 or peek(board, CANCELLED):
        return
    if helpers > 0:
        board[JOB] = job
        board[SEATS] = helpers
        fetch_add(board, TURN, 1)
    _work(crew, job)
    if helpers > 0:
        fetch_add(board, TURN, 1)
        # On a busy machine a rest can take milliseconds, so first wait about as long as an item takes.
        patience = 2 * nanoseconds / items + 1e5
        while peek(board, INSIDE):
            patience -= 0.25
            if patience < 0:
                rest()


@kernel
def lead(crew: Crew, job: int, items: int, nanoseconds: float) -> None:
    share(crew, job, items, nanoseconds)


@kernel
def follow(crew: Crew) -> None:
    board = crew.board
    seen = 0
    idle = 0
    while idle < LINGER:
        turn = peek(board, TURN)
        if turn < 0:
            break
        if turn & 1 and turn != seen:
            fetch_add(board, INSIDE, 1)
            if peek(board, TURN) == turn and fetch_add(board, SEATS, -1) > 0:
                _work(crew, board[JOB])
            fetch_add(board, INSIDE, -1)
            seen = turn
        else:
            rest()
        idle = 0 if peek(board, HELD) else idle + 1
    fetch_add(board, GONE, 1)
