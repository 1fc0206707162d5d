"""Between the caller's arrays and ours: where input lies, how it is taken in, and how results go back there.

Inside a job, an array is NumPy's or SciPy's, or CuPy's if the CUDA back end can read it in place.
"""

from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from kmbackend.backends.libraries import download, exportable, has_float64, is_foreign, is_tensor, plain_tensor
from kmbackend.numerics.sparsity import is_sparse

DLPACK_CUDA = (2, 13)  # device memory and managed memory


@dataclass(frozen=True)
class Home:
    """The library and the device that input came in, to which results go back."""

    library: str  # the module name of its array-API namespace
    device: Any


def home_of(X: Any) -> Home | None:
    """None stands for NumPy. An array that cannot be followed home counts as NumPy's, or on a CUDA card as CuPy's.

    That is one whose library does not say where an array is and what types it can hold there, such as MLX.
    """
    if isinstance(X, np.ndarray):
        return None
    if is_foreign(X) and type(X).__module__.partition(".")[0] != "cupy":
        import array_api_compat

        xp = array_api_compat.array_namespace(X)
        if hasattr(X, "device") and hasattr(xp, "__array_namespace_info__"):
            return Home(xp.__name__, array_api_compat.device(X))
    gpu = gpu_index(X)
    return None if gpu is None else Home("cupy", gpu)


def gpu_index(X: Any) -> int | None:
    """The CUDA card that holds X, if one does."""
    if isinstance(X, np.ndarray):
        return None
    values = getattr(X, "data", None) if hasattr(X, "tocsr") else X
    if not isinstance(values, np.ndarray) and hasattr(values, "__dlpack_device__"):
        with suppress(ValueError, BufferError):  # a device for which DLPack has no number
            kind, index = values.__dlpack_device__()  # type: ignore[union-attr]
            if kind in DLPACK_CUDA:
                return int(index)
    return None


def adopt(X: Any) -> Any:
    """Another library's array as one of ours: a CuPy view if it is on a card that we serve, else on the host."""
    if is_foreign(X) and not _on_served_card(X):
        return download(X)
    if gpu_index(X) is None or is_sparse(X):
        return X
    from kmbackend.backends.cuda import transfer as card

    return card.adopt(plain_tensor(X) if is_tensor(X) else X)


def _on_served_card(array: Any) -> bool:
    if is_tensor(array) and str(array.layout) != "torch.strided":
        return False
    return gpu_index(array) is not None and find_spec("cupy") is not None


def to_host(array: Any) -> Any:
    """Another library's array or sparse matrix as NumPy's or SciPy's; anything else as it is."""
    if isinstance(array, np.ndarray):
        return array
    array = adopt(array)
    if gpu_index(array) is None:
        return array
    from kmbackend.backends.cuda import transfer as card

    return card.download(array)


def send_back(array: np.ndarray, home: Home | None) -> Any:
    """A result in the input's library and on its device. Float64 is rounded for a device that has none."""
    if home is None:
        return array
    if home.library == "cupy":
        from kmbackend.backends.cuda import transfer as card

        return card.upload(array, home.device)
    xp = import_module(home.library)
    if array.dtype == np.float64 and not has_float64(xp, home.device):
        array = array.astype(np.float32)
    array = exportable(array)
    try:
        return xp.asarray(array, device=home.device)
    except ValueError:  # JAX's `device` may be a split of the input over several, which does not suit this shape
        return xp.asarray(array)
