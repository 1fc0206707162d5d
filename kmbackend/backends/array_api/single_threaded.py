"""The reference as it serves a small job in a process that has not loaded Numba."""

from contextlib import ExitStack
from typing import Any, Self

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.numerics.blas import one_blas_thread


class SingleThreadedBackend(ArrayBackend):
    """Holds BLAS to one thread: its products are tiny, and on a busy machine BLAS's threads slow them tenfold."""

    def __enter__(self) -> Self:
        self._undo = ExitStack()
        self._undo.enter_context(one_blas_thread())
        return self

    def __exit__(self, *error: Any) -> None:
        self._undo.close()
