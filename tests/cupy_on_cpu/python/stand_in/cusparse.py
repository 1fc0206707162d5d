"""Takes the place of CuPy's binding of cuSPARSE. The larger operations are replaced one level up, in sparse.py."""

from functools import partial

import numpy as np

from stand_in.driver import host_view

VERSION = 12600


def __getattr__(name):
    """Constants make no difference, and other functions fail only if they are called."""
    if name.startswith("__"):
        raise AttributeError(name)
    return 0 if name.isupper() else partial(_missing, name)


def _missing(name, *arguments):
    raise NotImplementedError(f"the stand-in for cuSPARSE has no {name}")


def create():
    return 1


def destroy(handle):
    pass


def getVersion(handle=None):
    return VERSION


def is_cuda_python_build():
    return False


createMatDescr = create
destroyMatDescr = destroy
get_build_version = getVersion


def xcsr2coo(handle, indptr, count, n_rows, rows, base):
    lengths = np.diff(host_view(indptr, n_rows + 1, np.int32))
    host_view(rows, count, np.int32)[...] = np.repeat(np.arange(n_rows), lengths)


def xcoo2csr(handle, rows, count, n_rows, indptr, base):
    starts = np.searchsorted(host_view(rows, count, np.int32), np.arange(n_rows + 1))
    host_view(indptr, n_rows + 1, np.int32)[...] = starts
