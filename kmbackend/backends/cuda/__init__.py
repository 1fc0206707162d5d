"""The CUDA back end."""

from typing import Any

from kmbackend.backends.protocol import Backend
from kmbackend.errors import DeviceError


def open_backend(index: int | None) -> Backend:
    raise DeviceError("no GPU back end")


def adopt(array: Any) -> Any:
    """A CuPy view of any array on a CUDA device."""
    raise DeviceError("no GPU back end")


def upload(array: Any, index: int) -> Any:
    """A CuPy copy of a host array on that card."""
    raise DeviceError("no GPU back end")
