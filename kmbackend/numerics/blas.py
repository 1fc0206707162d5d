"""Holding BLAS to one thread.

On more, it adds in another order, so that a seed would not fix the result, and its threads spin on our cores.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from kmbackend.numerics.forking import fork_safe_lock


class _Guard:
    """Most libraries have one setting for the process: the first holder changes it, and the last restores it."""

    def __init__(self) -> None:
        self._holders: list[int] = []
        self._limiter: Any = None
        self._lock = fork_safe_lock(self._forget_other_threads)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Any number of threads may be inside at once, and may nest it or fork."""
        thread = threading.get_ident()
        with self._lock:
            own = _libraries(per_thread=True).limit(limits=1)
            self._holders.append(thread)
        try:
            self._apply()
            yield
        finally:
            with self._lock:
                own.restore_original_limits()
                self._holders.remove(thread)
                self._apply()

    def _forget_other_threads(self) -> None:
        self._holders = [thread for thread in self._holders if thread == threading.get_ident()]
        self._apply()

    def _apply(self) -> None:
        with self._lock:
            if bool(self._holders) == (self._limiter is not None):
                return
            libraries = _libraries(per_thread=False)
            if self._holders:
                self._limiter = libraries.limit(limits=1)
            else:
                self._limiter.restore_original_limits()
                self._limiter = None
            # After one thread changes OpenBLAS, threadpoolctl ignores all others until that one leaves a `with` block.
            with libraries.limit(limits=None):
                pass


one_blas_thread = _Guard().held


@cache
def _libraries(per_thread: bool) -> Any:
    """The BLAS libraries that have a setting for each thread, or the others. NumPy's is the one that matters."""
    blas = ThreadpoolController().select(user_api="blas")
    return blas.select(filepath=[info["filepath"] for info in blas.info() if _is_per_thread(info) == per_thread])


def _is_per_thread(info: dict[str, Any]) -> bool:
    api = info["internal_api"]
    return bool(api == "mkl" or (api == "openblas" and info["threading_layer"] == "openmp"))
