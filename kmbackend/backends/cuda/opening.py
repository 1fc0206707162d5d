"""Opening and listing cards. CuPy is imported only when one of these functions needs it."""

from contextlib import closing
from typing import Any

from kmbackend.backends.cuda.detection import driver_version, require_cupy, usable_card
from kmbackend.backends.protocol import Backend
from kmbackend.errors import DeviceError


def open_backend(index: int | None) -> Backend:
    """The back end on a card (by default CuPy's current one), or an error that says what is missing."""
    index = usable_card(index)
    from kmbackend.backends.cuda.backend import CudaBackend

    return CudaBackend(index)


def open_reference(index: int | None) -> Backend:
    """The reference back end on CuPy, without our kernels: the baseline for what they gain."""
    index = usable_card(index)
    from kmbackend.backends.cuda.card import CupyBackend

    return CupyBackend(index)


def describe() -> dict[str, Any]:
    """The versions of CuPy and the driver, the cards on which a kernel ran, and what keeps any from working."""
    found: dict[str, Any] = {"cupy": None, "driver": None, "cards": [], "problem": None}
    if version := driver_version():
        found["driver"] = "{}.{}".format(*version)
    try:
        cupy = require_cupy()
    except DeviceError as error:
        return found | {"problem": str(error)}
    found["cupy"] = cupy.__version__
    for index in range(cupy.cuda.runtime.getDeviceCount() if cupy.cuda.is_available() else 1):
        try:
            with closing(open_backend(index)) as backend:
                facts = cupy.cuda.runtime.getDeviceProperties(index)
                found["cards"].append(
                    {
                        "device": backend.name,
                        "name": facts["name"].decode(),
                        "capability": f"{facts['major']}.{facts['minor']}",
                        "memory": facts["totalGlobalMem"],
                        "free": backend.memory.free(),
                    }
                )
        except DeviceError as error:
            found["problem"] = str(error)
    return found
