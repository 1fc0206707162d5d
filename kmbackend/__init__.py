"""Fast, exact k-means for embeddings and sparse text, on a CPU or a CUDA GPU.

Names load on first use, so that importing the package, or asking `kmb` for help, loads no numerical library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kmbackend.version import __version__ as __version__

if TYPE_CHECKING:
    from kmbackend import evaluation as evaluation
    from kmbackend import io as io
    from kmbackend import report as report
    from kmbackend.errors import DeviceError as DeviceError
    from kmbackend.errors import InputError as InputError
    from kmbackend.estimator import KMeans as KMeans
    from kmbackend.features.svd import Projection as Projection
    from kmbackend.features.svd import svd as svd
    from kmbackend.models import apply_model as apply_model
    from kmbackend.models import make_model as make_model
    from kmbackend.pipeline.notebook import cluster as cluster
    from kmbackend.pipeline.result import ClusterResult as ClusterResult
    from kmbackend.report.explanations import Explanation as Explanation
    from kmbackend.report.explanations import explain as explain
    from kmbackend.results import Run as Run
    from kmbackend.results import SweepResult as SweepResult
    from kmbackend.sweeping import fit as fit
    from kmbackend.sweeping import sweep as sweep

_PACKAGES = ("evaluation", "io", "report")
_MODULES = {
    "features.svd": ("Projection", "svd"),
    "errors": ("DeviceError", "InputError"),
    "estimator": ("KMeans",),
    "report.explanations": ("Explanation", "explain"),
    "models": ("apply_model", "make_model"),
    "pipeline.notebook": ("cluster",),
    "pipeline.result": ("ClusterResult",),
    "results": ("Run", "SweepResult"),
    "sweeping": ("fit", "sweep"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted([*_PACKAGES, *_HOMES])


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
