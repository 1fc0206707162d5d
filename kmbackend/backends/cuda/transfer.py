"""The caller's arrays on a card. CuPy is imported only when one of these functions needs it."""

import warnings
from typing import Any

from kmbackend.backends.cuda.detection import require_cupy
from kmbackend.errors import CardError


def adopt(array: Any) -> Any:
    """A CuPy view of any array on a CUDA device."""
    cupy = require_cupy()
    if isinstance(array, cupy.ndarray):
        return array
    with cupy.cuda.Device(array.__dlpack_device__()[1]):
        return cupy.from_dlpack(array)


def download(array: Any) -> Any:
    """A host copy of any array, or of a CuPy sparse matrix, on a CUDA device."""
    require_cupy()
    from kmbackend.backends.cuda.card import from_card

    return from_card(array if hasattr(array, "tocsr") else adopt(array))


def upload(array: Any, index: int) -> Any:
    """A result as a CuPy array on that card.

    If the card cannot take it, a job on a card fails. The CPU's result stays on the host, with a warning.
    """
    cupy = require_cupy()
    from kmbackend.backends.cuda import card, memory

    try:
        with card.explaining_failures(index), cupy.cuda.Device(index), memory.for_the_caller(array.nbytes):
            return card.to_card(array, index)
    except CardError as error:
        if card.in_job.get():
            raise
        warnings.warn(f"{error.cause}, so a result stays on the host as a NumPy array", RuntimeWarning, stacklevel=2)
        return array
