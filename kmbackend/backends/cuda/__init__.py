"""The CUDA back end. CuPy is imported only when one of these functions needs it."""

from contextlib import AbstractContextManager, closing
from typing import Any

from kmbackend.backends.cuda.detection import driver_version, require_cupy, usable_card
from kmbackend.backends.protocol import Backend
from kmbackend.errors import DeviceError


def open_backend(index: int | None) -> Backend:
    """The back end on a card (by default CuPy's current one), or an error that says what is missing."""
    index = usable_card(index)
    from kmbackend.backends.cuda.card import CudaBackend

    return CudaBackend(index)


def open_reference(index: int | None) -> Backend:
    """The reference back end on CuPy, without our kernels: the baseline for what they gain."""
    index = usable_card(index)
    from kmbackend.backends.cuda.card import CupyBackend

    return CupyBackend(index)


def current(index: int) -> AbstractContextManager[None]:
    """A context in which CuPy works on this card, and running out of its memory is a DeviceError."""
    require_cupy()
    from kmbackend.backends.cuda.card import working_on

    return working_on(index)


def adopt(array: Any) -> Any:
    """A CuPy view of any array on a CUDA device."""
    cupy = require_cupy()
    if isinstance(array, cupy.ndarray):
        return array
    # PyTorch exports no tensor that records gradients.
    return cupy.from_dlpack(array.detach() if hasattr(array, "detach") else array)


def upload(array: Any, index: int) -> Any:
    """A CuPy copy of a host array on that card."""
    with current(index):
        from kmbackend.backends.cuda.card import to_card

        return to_card(array, index)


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
                        "free": backend.room(),
                    }
                )
        except DeviceError as error:
            found["problem"] = str(error)
    return found
