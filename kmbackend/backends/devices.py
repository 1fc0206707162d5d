"""Choosing the back end for a job. Every public call gets its back end here."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np

from kmbackend.backends.array_api.single_threaded import SingleThreadedBackend
from kmbackend.backends.plugins import open_plugin
from kmbackend.backends.protocol import Backend, Geometry
from kmbackend.errors import CardError, DeviceError
from kmbackend.numerics.forking import LOADING

# Work is counted as stored values times the centers of all runs.
SMALL_WORK = 1e8  # the reference is done before Numba has loaded
LEAST_WORK = SMALL_WORK / 32  # what any call counts for
SMALL_ROWS = 400  # beyond these, a fit takes ever more iterations
GPU_WORK = 2e10  # a GPU wins back the time to start it and to upload

Labeller = Callable[[Geometry, np.ndarray, np.ndarray], np.ndarray | None]

_COMPILING = os.environ.get("NUMBA_DISABLE_JIT", "") in ("", "0")
_BUILT_IN = re.compile(r"auto|cpu|gpu|cuda(?::(\d+))?")


@dataclass
class Policy:
    """All that the choice depends on besides the job.

    The tuned CPU back end and the reference give the same bytes. A command that fits a small input once and describes
    it gets the reference, and never loads Numba. A second fit, or many calls, suggest a program that will go on asking.
    """

    fixed: Callable[[], Backend] | None = None  # opens the back end of every job, whatever its `device`
    warm: bool = False  # whether even small CPU jobs go to the tuned back end; once true, it stays so
    work: float = 0.0  # of the CPU jobs so far
    fits: int = 0

    def count(self, work: float, fitting: bool) -> None:
        self.work += max(work, LEAST_WORK)
        self.fits += fitting
        self.warm = self.warm or self.work >= SMALL_WORK or self.fits >= 2


_policy = Policy()


@contextmanager
def using(policy: Policy) -> Iterator[None]:
    """Choose by this policy for a while, in every thread. It is for tests and benchmarks."""
    global _policy
    before = _policy
    _policy = policy
    try:
        yield
    finally:
        _policy = before


def choose(
    device: str,
    n_threads: int | None,
    work: float,
    input_gpu: int | None = None,
    fitting: bool = False,
    rows: int = 0,
    sparse: bool = False,
) -> Backend:
    """The back end for a `device` option. `input_gpu` is the card that holds the input, if one does."""
    if _policy.fixed:
        return _policy.fixed()
    match = _BUILT_IN.fullmatch(device) if isinstance(device, str) else None
    all_passes = work * max(1, fitting * rows / SMALL_ROWS)
    if match is None:
        backend = open_plugin(device)
        if backend.takes_sparse or not sparse:
            return backend
        backend.close()
        return choose_cpu(n_threads, all_passes, fitting)
    if device == "cpu" or (device == "auto" and input_gpu is None and work < GPU_WORK):
        return choose_cpu(n_threads, all_passes, fitting)
    from kmbackend.backends.cuda import opening

    try:
        return opening.open_backend(int(match[1]) if match[1] else input_gpu)
    except DeviceError as error:
        # Having no card is no news. One that is there and fails is, so that goes on to `cpu_fallback`.
        if device != "auto" or isinstance(error, CardError):
            raise
        return choose_cpu(n_threads, all_passes, fitting)


def choose_cpu(n_threads: int | None, work: float, fitting: bool = False) -> Backend:
    """The back end for work that must be done on the CPU."""
    _policy.count(work, fitting)
    if _policy.warm and _COMPILING:
        return _tuned_backend()(n_threads)
    return SingleThreadedBackend()


def choose_labeller(device: str) -> Labeller | None:
    """The tuned back end's kernel for a small batch of host rows, if `choose` would give them to that back end.

    It takes less time than opening a back end does.
    """
    if device in ("auto", "cpu") and _policy.warm and _COMPILING and not _policy.fixed:
        return _tuned_labeller()
    return None


def release(error: BaseException | None) -> None:
    """Free what this thread's jobs left on any card. The error that ended them lets go of its arrays."""
    # The module is not there if no card has been used, or if another thread is only now loading it.
    release_cards = getattr(sys.modules.get("kmbackend.backends.cuda.memory"), "release", None)
    if release_cards:
        release_cards(error)


@cache
def _tuned_backend() -> Callable[[int | None], Backend]:
    with LOADING:
        from kmbackend.backends.cpu import CpuBackend

    return CpuBackend


@cache
def _tuned_labeller() -> Labeller:
    with LOADING:
        from kmbackend.backends.cpu.small_batch import small_batch_labels

    return small_batch_labels
