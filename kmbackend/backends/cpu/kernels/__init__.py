"""The Numba kernels. Only `dense` and `sparse` know how a row is stored; `layouts` picks between them."""

from kmbackend.backends.cpu.runtime import internals

internals.check()
