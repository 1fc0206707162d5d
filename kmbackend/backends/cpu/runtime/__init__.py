"""What the CPU kernels are written on: everything that touches the internals of Numba, LLVM or CPython."""
