"""Holding BLAS to one thread, and the reference as it serves a lone small job."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from threadpoolctl import threadpool_limits

from kmbackend.backends.reference import ReferenceBackend

_limiting = threading.Lock()  # the limit is global, so only one job may restore it


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with ExitStack() as undo:
        if _limiting.acquire(blocking=False):
            undo.callback(_limiting.release)
            undo.enter_context(threadpool_limits(1, "blas"))
        yield


class LoneBackend(ReferenceBackend):
    """Holds BLAS to one thread: its products are tiny, and on a busy machine BLAS's threads slow them tenfold."""

    def __enter__(self) -> Self:
        self._undo = ExitStack()
        self._undo.enter_context(one_blas_thread())
        return self

    def __exit__(self, *error: Any) -> None:
        self._undo.close()
