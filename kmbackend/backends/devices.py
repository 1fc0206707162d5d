"""Choosing the back end for a job."""

import os
import re
from collections.abc import Callable
from functools import cache

from kmbackend.backends.array_api.lone import LoneBackend
from kmbackend.backends.backend import Backend
from kmbackend.backends.plugins import open_plugin
from kmbackend.errors import CardError, DeviceError
from kmbackend.numerics.forking import LOADING

# Work is counted as stored values times the centers of all runs.
SMALL_WORK = 1e8  # the reference is done before Numba has loaded
FEW_ROWS = 400  # beyond these, a fit takes ever more iterations
GPU_WORK = 2e10  # a GPU wins back the time to start it and to upload

_COMPILING = os.environ.get("NUMBA_DISABLE_JIT", "") in ("", "0")
_spent = 0.0
_fits = 0


def choose(
    device: str, n_threads: int | None, work: float, input_gpu: int | None = None, fitting: bool = False, rows: int = 0
) -> Backend:
    """The back end for a `device` option. `input_gpu` is the card that holds the input, if one does."""
    match = re.fullmatch(r"auto|cpu|gpu|cuda(?::(\d+))?", device) if isinstance(device, str) else None
    if match is None:
        return open_plugin(device)
    all_passes = work * max(1, fitting * rows / FEW_ROWS)
    if device == "cpu" or (device == "auto" and input_gpu is None and work < GPU_WORK):
        return cpu_backend(n_threads, all_passes, fitting)
    from kmbackend.backends import cuda

    try:
        return cuda.open_backend(int(match[1]) if match[1] else input_gpu)
    except DeviceError as error:
        # Having no card is no news. One that is there and fails is, so that goes on to `cpu_fallback`.
        if device != "auto" or isinstance(error, CardError):
            raise
        return cpu_backend(n_threads, all_passes, fitting)


def cpu_backend(n_threads: int | None, work: float, fitting: bool = False) -> Backend:
    """The tuned back end, unless the process has so far asked for little. Both give the same bytes.

    A command that fits a small input once and describes it never loads Numba. A second fit, or many calls, suggest
    a program that will go on asking.
    """
    global _spent, _fits
    _spent = _spent + max(work, SMALL_WORK / 32)
    _fits = _fits + fitting
    if not is_warm():
        return LoneBackend()
    return _tuned()(n_threads)


@cache
def _tuned() -> Callable[[int | None], Backend]:
    with LOADING:
        from kmbackend.backends.cpu import CpuBackend

    return CpuBackend


def is_warm() -> bool:
    """Whether even small CPU jobs now go to the tuned back end."""
    return _COMPILING and (_spent >= SMALL_WORK or _fits >= 2)
