"""Devices that other packages add, through the entry-point group `kmbackend.backends`.

An entry's name is a `device` option, and its object is a callable without arguments that returns a back end.
Entries are looked for only when a job names a device that is not built in, and only that one is loaded.
"""

import re
from typing import TYPE_CHECKING, Any

from kmbackend.backends.protocol import Backend
from kmbackend.errors import DeviceError, InputError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "kmbackend.backends"
BUILT_IN = re.compile(r"auto|cpu|gpu|cuda(?::.*)?")


def open_plugin(device: Any) -> Backend:
    """A new back end from the plug-in of this name, which the back end then bears."""
    entries = _entries()
    claims = [entry for entry in entries if entry.name == device]
    if not claims:
        plugins = sorted({entry.name for entry in entries if not BUILT_IN.fullmatch(entry.name)})
        known = ["auto", "cpu", "gpu", "cuda", "cuda:N", *plugins]
        raise InputError(f"device must be {', '.join(known[:-1])} or {known[-1]}, not {device!r}")
    return _open(claims[0], entries)


def describe() -> list[dict[str, Any]]:
    """Each installed plug-in's device and package, and what keeps it from working, if anything does."""
    entries = _entries()
    found = []
    for entry in entries:
        problem = None
        try:
            with _open(entry, entries):
                pass
        except Exception as error:
            problem = str(error)
        found.append({"device": entry.name, "package": _package(entry), "problem": problem})
    return found


def _entries() -> list["EntryPoint"]:
    from importlib.metadata import entry_points

    return sorted(entry_points(group=GROUP), key=lambda entry: (entry.name, _package(entry)))


def _package(entry: "EntryPoint") -> str:
    return entry.value if entry.dist is None else f"{entry.dist.name} {entry.dist.version}"


def _open(entry: "EntryPoint", entries: list["EntryPoint"]) -> Backend:
    if BUILT_IN.fullmatch(entry.name):
        raise InputError(f"{entry.name!r} is a name of the built-in devices, so {_package(entry)} cannot have it")
    packages = [_package(other) for other in entries if other.name == entry.name]
    if len(packages) > 1:
        raise DeviceError(f"{' and '.join(packages)} each add the device {entry.name!r}; keep only one installed")
    failed = f"the device {entry.name!r} of {_package(entry)} failed to load"
    try:
        backend = entry.load()()
    except (Exception, SystemExit) as error:
        raise DeviceError(f"{failed}: {type(error).__name__}: {error}") from error
    if not isinstance(backend, Backend):
        raise DeviceError(f"{failed}: {entry.value} returned {type(backend).__name__}, not a back end")
    backend.name = entry.name
    return backend
