"""A memory pool for jobs alone, which can be emptied after each without touching what the caller's CuPy holds."""

import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cupy
from cupy.cuda.runtime import CUDARuntimeError


class _Thread(threading.local):
    def __init__(self) -> None:
        self.cards: set[int] = set()  # those that it has worked on since its last release


def _new_block(size: int) -> Any:
    """Memory from the driver. Only when that runs short does the caller's pool give up blocks that no array uses."""
    theirs = cupy.get_default_memory_pool()
    if 0 < theirs.get_limit() < theirs.total_bytes() + _pool.total_bytes():
        theirs.free_all_blocks()
    for idle in (None, _pool, theirs):
        if idle is not None:
            idle.free_all_blocks()
        with suppress(CUDARuntimeError):
            return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
    return theirs.malloc(size)  # the unused part of a block cannot be freed, but it can be borrowed


_pool = cupy.cuda.MemoryPool(_new_block)
_thread = _Thread()


@contextmanager
def for_the_job() -> Iterator[None]:
    """New arrays on the current card come from our pool, unless the program has set an allocator of its own."""
    theirs = cupy.get_default_memory_pool()
    allocator = cupy.cuda.get_allocator()
    _thread.cards.add(cupy.cuda.runtime.getDevice())
    limit = theirs.get_limit()
    _pool.set_limit(size=max(limit - theirs.used_bytes(), 1) if limit else 0)
    with cupy.cuda.using_allocator(_pool.malloc if allocator == theirs.malloc else allocator):
        yield


@contextmanager
def for_the_caller(size: int) -> Iterator[None]:
    """An array of this size will outlive the job. In our pool, it could hold on to a far larger block."""
    theirs = cupy.get_default_memory_pool()
    allocator = cupy.cuda.get_allocator()
    if size > cupy.cuda.runtime.memGetInfo()[0] // 2:
        _pool.free_all_blocks()
    with cupy.cuda.using_allocator(theirs.malloc if allocator == _pool.malloc else allocator):
        yield


def room() -> int:
    """The bytes that a job could still take on the current card, within the limit of CuPy's pool."""
    theirs = cupy.get_default_memory_pool()
    free = cupy.cuda.runtime.memGetInfo()[0] + theirs.free_bytes() + _pool.free_bytes()
    if limit := theirs.get_limit():
        free = min(free, limit - theirs.used_bytes() - _pool.used_bytes())
    return max(int(free), 0)


def give_back(index: int) -> None:
    """Return a card's unused blocks to the driver. A card that has failed may refuse, which must not hide why."""
    with suppress(CUDARuntimeError), cupy.cuda.Device(index):
        _pool.free_all_blocks()


def release(error: BaseException | None) -> None:
    """`give_back` for each card that this thread has worked on. The error that ended the work lets go of its arrays."""
    while _thread.cards and error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__
    while _thread.cards:
        give_back(_thread.cards.pop())
