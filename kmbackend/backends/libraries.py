"""What differs between array libraries when an array leaves one for NumPy, or arrives in one."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np


def is_tensor(array: Any) -> bool:
    """Whether this is PyTorch's. Its tensors predate the array API, and do not name their namespace."""
    return "torch" in sys.modules and isinstance(array, getattr(sys.modules["torch"], "Tensor", ()))


def is_foreign(array: Any) -> bool:
    """Whether this is an array of an array-API library other than NumPy."""
    if isinstance(array, np.ndarray):
        return False
    return is_tensor(array) or (hasattr(array, "__array_namespace__") and hasattr(array, "__dlpack__"))


def download(array: Any) -> Any:
    """An array of any library as NumPy's, copied only if it must be. A sparse tensor becomes SciPy's COO."""
    if is_tensor(array):
        return _download_tensor(array)
    if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        # The array is split over devices, or DLPack cannot bring its type, or its library predates `device`.
        with suppress(BufferError, RuntimeError, TypeError):
            return np.from_dlpack(array, device="cpu")
    return np.asarray(array)


def plain_tensor(tensor: Any) -> Any:
    """A tensor that another library can read: it records no gradients, and bfloat16 and float8 are widened."""
    torch = sys.modules["torch"]
    tensor = tensor.detach()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64):
        return tensor.float()
    return tensor


def _download_tensor(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    tensor = plain_tensor(tensor.cpu())
    if tensor.layout == torch.strided:
        return tensor.numpy(force=True)
    from scipy.sparse import coo_array

    entries = tensor.to_sparse_coo().coalesce()
    if entries.dense_dim():  # whole rows are stored, and only their numbers are sparse
        entries = entries.to_dense().to_sparse()
    values = entries.values()
    values = values.float() if values.dtype == torch.float16 else values  # SciPy has no float16
    return coo_array((values.numpy(), tuple(entries.indices().numpy())), shape=tuple(tensor.shape))


def exportable(array: np.ndarray) -> np.ndarray:
    """The array as every library can take it. PyTorch refuses negative strides, and warns of read-only memory."""
    array = np.require(array, requirements=["C_CONTIGUOUS", "WRITEABLE", "ENSUREARRAY"])
    return array.copy() if min(array.strides, default=0) < 0 else array  # an axis of length 1 may still have one


def has_float64(xp: Any, device: Any) -> bool:
    """Whether the device holds float64. Apple's GPUs do not, and JAX does only if that is switched on."""
    return "float64" in xp.__array_namespace_info__().dtypes(device=device)
