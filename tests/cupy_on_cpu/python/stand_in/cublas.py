"""Takes the place of CuPy's binding of cuBLAS. NumPy does the little that CuPy asks of it here."""

from functools import partial

import numpy as np

from stand_in.driver import host_view

CUBLAS_OP_N = 0
CUBLAS_OP_T = 1
DTYPES = {0: np.float32, 1: np.float64, 2: np.float16}  # by cudaDataType


def __getattr__(name):
    """Other constants make no difference, and other functions fail only if they are called."""
    if name.startswith("__"):
        raise AttributeError(name)
    return 0 if name.isupper() else partial(_missing, name)


def _missing(name, *arguments):
    raise NotImplementedError(f"the stand-in for cuBLAS has no {name}")


def create():
    return 1


def destroy(handle):
    pass


def _matrix(pointer, rows, columns, leading, dtype, operation=CUBLAS_OP_N):
    """A column-major matrix, which has this shape after the operation."""
    if operation != CUBLAS_OP_N:
        return _matrix(pointer, columns, rows, leading, dtype).T
    flat = host_view(pointer, leading * (columns - 1) + rows, dtype)
    return np.lib.stride_tricks.as_strided(flat, (rows, columns), (flat.itemsize, leading * flat.itemsize))


def gemmEx(handle, op_a, op_b, m, n, k, alpha, a, type_a, lda, b, type_b, ldb, beta, c, type_c, ldc, *algorithm):
    """CuPy's products always have an alpha of 1 and a beta of 0."""
    left = _matrix(a, m, k, lda, DTYPES[type_a], op_a)
    right = _matrix(b, k, n, ldb, DTYPES[type_b], op_b)
    with np.errstate(all="ignore"):
        _matrix(c, m, n, ldc, DTYPES[type_c])[...] = left @ right


def _geam(dtype, handle, op_a, op_b, m, n, alpha, a, lda, beta, b, ldb, c, ldc):
    """CuPy uses it only to transpose."""
    _matrix(c, m, n, ldc, dtype)[...] = _matrix(a, m, n, lda, dtype, op_a)


sgeam = partial(_geam, np.float32)
dgeam = partial(_geam, np.float64)
