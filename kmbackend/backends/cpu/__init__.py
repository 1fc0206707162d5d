"""The tuned CPU back end: the array back end, with its hot operations in Numba.

The modules here size the work and call `kernels`, which are written on `runtime`. An iteration's assignment is
`kernels/assign.py`, which `CpuState.assign` in `state.py` reaches through `kernels/loop.py`.
"""

from kmbackend.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
