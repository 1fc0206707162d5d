"""The kernels, for each device. `protocol` says what a back end does, and `devices` picks one.

`ArrayBackend` loads on first use, so that importing this package loads no numerical library.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kmbackend.backends.array_api import ArrayBackend

__all__ = ["ArrayBackend"]


def __getattr__(name: str) -> Any:
    if name != "ArrayBackend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kmbackend.backends.array_api import ArrayBackend

    return ArrayBackend
