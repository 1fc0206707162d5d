"""Locks that are safe to fork with. A child has only the thread that forked, so no other may be holding one."""

# These take locks of their own before a fork. The hook that is registered last runs first, and ours must: the thread
# that it waits for may need those locks.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager


def fork_safe_lock(in_child: Callable[[], None] = lambda: None) -> AbstractContextManager[bool]:
    """A re-entrant lock for the life of the process. A fork waits for it, and the child then calls `in_child`."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
        os.register_at_fork(after_in_child=in_child)
    return lock


# Held while kernels are imported, compiled or loaded. Python's and Numba's locks for that do not survive a fork.
LOADING = fork_safe_lock()
