"""Choosing the back end for a job."""

import itertools
import re

from kmbackend.backends.protocol import Backend
from kmbackend.backends.reference import ReferenceBackend
from kmbackend.errors import DeviceError, InputError

# Work is counted as stored values times the centres of all runs.
SMALL_WORK = 1e8  # the reference is done before Numba has loaded
GPU_WORK = 2e10  # a GPU wins back the time to start it and to upload

_small_jobs = itertools.count()


def choose(device: str, n_threads: int | None, work: float, input_gpu: int | None = None) -> Backend:
    """The back end for a `device` option. `input_gpu` is the card that holds the input, if one does."""
    match = re.fullmatch(r"auto|cpu|gpu|cuda(?::(\d+))?", device) if isinstance(device, str) else None
    if match is None:
        raise InputError(f"device must be auto, cpu, gpu, cuda or cuda:N, not {device!r}")
    if device == "cpu" or (device == "auto" and input_gpu is None and work < GPU_WORK):
        return cpu_backend(n_threads, work)
    from kmbackend.backends import cuda

    try:
        return cuda.open_backend(int(match[1]) if match[1] else input_gpu)
    except DeviceError:
        if device != "auto":
            raise
        return cpu_backend(n_threads, work)


def cpu_backend(n_threads: int | None, work: float) -> Backend:
    """The tuned back end, unless this is a lone small job. Both give the same bytes."""
    global _small_jobs
    if work < SMALL_WORK and next(_small_jobs) == 0:
        return ReferenceBackend()
    _small_jobs = itertools.count(1)
    from kmbackend.backends.cpu import CpuBackend

    return CpuBackend(n_threads)
