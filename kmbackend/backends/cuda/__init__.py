"""The CUDA back end. It is entered through `opening` and `transfer`, which can be imported without CuPy."""
