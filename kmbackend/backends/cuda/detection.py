"""Whether a card can run kernels, and if not, what to install."""

import ctypes
import sys
from functools import cache
from typing import Any

from kmbackend.errors import CardError, DeviceError

OLDEST_CUPY = 14
OLDEST_CUDA = 12
NO_DRIVER = "no NVIDIA driver was found"
LIBRARIES = ("cuBLAS", "cuSPARSE")
PROBE = 'extern "C" __global__ void probe(int* out) { *out = 7; }'


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the installed driver supports. It needs no CuPy."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    if driver.cuDriverGetVersion(ctypes.byref(version)) != 0:
        return None
    return version.value // 1000, version.value % 1000 // 10


def _remedy() -> str:
    version = driver_version()
    major = OLDEST_CUDA if version and version[0] <= OLDEST_CUDA else 13
    command = f'pip install "cupy-cuda{major}x[ctk]>={OLDEST_CUPY}"'
    if version is None:
        return f"Also, {NO_DRIVER}. With an NVIDIA card, install its driver and then run: {command}"
    if version[0] < OLDEST_CUDA:
        return f"Update the NVIDIA driver, which supports only CUDA {version[0]}.{version[1]}, and then run: {command}"
    return f"Install CuPy with the CUDA libraries for this driver, in place of any other build of CuPy: {command}"


def gist(error: Exception) -> str:
    """The most telling line of one of CuPy's long messages."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip(" =")]
    return (lines[-1 if isinstance(error, ImportError) else 0] if lines else type(error).__name__).rstrip(".")


def require_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"does not load ({gist(error)})"
        raise DeviceError(f"the GPU needs CuPy, which {cause}. {_remedy()}") from None
    if int(cupy.__version__.partition(".")[0]) < OLDEST_CUPY:
        raise DeviceError(f"the GPU needs CuPy {OLDEST_CUPY} or newer, not {cupy.__version__}. {_remedy()}")
    return cupy


def usable_card(index: int | None) -> int:
    """The index of a card on which a kernel has run; by default CuPy's current one."""
    runtime = require_cupy().cuda.runtime
    if driver_version() is None:
        raise DeviceError(f"{NO_DRIVER}. With an NVIDIA card, install its driver; in a container, pass the card in")
    try:
        count = runtime.getDeviceCount()
        index = runtime.getDevice() if index is None else index
    except runtime.CUDARuntimeError as error:
        advice = _remedy() if "InsufficientDriver" in str(error) else "Check nvidia-smi and CUDA_VISIBLE_DEVICES"
        raise DeviceError(f"CUDA finds no usable card ({gist(error)}). {advice}") from None
    if index >= count:
        raise DeviceError(f"there is no cuda:{index}; CUDA sees {count} card(s), numbered from 0")
    _probe(index)
    return index


@cache
def _probe(index: int) -> None:
    """Run one of our kernels and one of CuPy's, which also needs CUDA's headers. A driver alone does not tell.

    Then load the libraries that CuPy would otherwise first miss in the scores, when the clustering is done.
    """
    cupy = require_cupy()
    try:
        with cupy.cuda.Device(index), cupy.cuda.using_allocator(None):
            out = cupy.zeros(1, dtype="int32")
            cupy.RawKernel(PROBE, "probe")((1,), (1,), (out,))
            (out + 1.0).get()
    except Exception as error:  # a missing library can surface as any of half a dozen types
        if isinstance(error, MemoryError) or "out of memory" in str(error):
            raise CardError(f"cuda:{index} has no free memory", "See what holds it with nvidia-smi") from None
        raise CardError(f"cuda:{index} cannot run a kernel ({gist(error)})", _remedy()) from None
    for library in LIBRARIES:
        try:
            getattr(cupy.cuda, library.lower())
        except (ImportError, RuntimeError) as error:
            raise CardError(f"CuPy cannot load {library} ({gist(error)})", _remedy()) from None
