"""The reference as it serves a lone small job."""

import threading
from contextlib import ExitStack
from typing import Any, ClassVar, Self

from threadpoolctl import threadpool_limits

from kmbackend.backends.reference import ReferenceBackend


class LoneBackend(ReferenceBackend):
    """Holds BLAS to one thread: its products are tiny, and on a busy machine BLAS's threads slow them tenfold."""

    _limiting: ClassVar[threading.Lock] = threading.Lock()  # the limit is global, so only one job may restore it

    def __enter__(self) -> Self:
        self._undo = ExitStack()
        if self._limiting.acquire(blocking=False):
            self._undo.callback(self._limiting.release)
            self._undo.enter_context(threadpool_limits(1, "blas"))
        return self

    def __exit__(self, *error: Any) -> None:
        self._undo.close()
