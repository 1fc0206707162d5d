"""What the CPU kernels are written on: everything that touches the internals of Numba, LLVM or CPython.

Nothing here knows k-means. `docs/design.md` lists what each part relies on, and what it buys.
"""

from kmbackend.backends.cpu.runtime import internals

internals.check()
