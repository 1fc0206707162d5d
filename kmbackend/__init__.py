"""Fast, exact k-means for embeddings and sparse text, on a CPU or a CUDA GPU.

Names load on first use, so that importing the package, or asking `kmb` for help, loads no numerical library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kmbackend import evaluation, io
    from kmbackend.engine.svd import Projection, svd
    from kmbackend.errors import DeviceError, InputError
    from kmbackend.estimator import KMeans
    from kmbackend.results import Run, SweepResult
    from kmbackend.sweeping import fit, sweep

__version__ = "0.1.0"
__all__ = [
    "DeviceError",
    "InputError",
    "KMeans",
    "Projection",
    "Run",
    "SweepResult",
    "evaluation",
    "fit",
    "io",
    "svd",
    "sweep",
]

_HOMES = {
    "DeviceError": "errors",
    "InputError": "errors",
    "KMeans": "estimator",
    "Run": "results",
    "SweepResult": "results",
    "fit": "sweeping",
    "sweep": "sweeping",
    "svd": "engine.svd",
    "Projection": "engine.svd",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
