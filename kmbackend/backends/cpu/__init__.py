"""The tuned CPU back end: the reference, with its hot operations in Numba."""

from kmbackend.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
