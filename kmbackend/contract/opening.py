"""The back end that a name under test stands for, whatever the size of the job."""

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.plugins import open_plugin
from kmbackend.backends.protocol import Backend


def open_backend(name: str) -> Backend:
    if name == "reference":
        return ArrayBackend()
    if name == "cpu":
        from kmbackend.backends.cpu import CpuBackend

        return CpuBackend(2)
    if name == "cuda":
        from kmbackend.backends.cuda import opening

        return opening.open_backend(None)
    return open_plugin(name)
