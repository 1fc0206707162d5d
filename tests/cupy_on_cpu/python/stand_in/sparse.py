"""CuPy's wrappers of cuSPARSE, by SciPy. Unlike the real ones, they wait for the card."""

from functools import partial

import cupy
import numpy as np

from stand_in.driver import host_view


def patch_wrappers(wrappers):
    wrappers.spmv = partial(_product, "C")
    wrappers.spmm = partial(_product, "F")
    wrappers.csr2cscEx2 = partial(_convert, "csc")
    wrappers.csc2csrEx2 = partial(_convert, "csr")
    wrappers.csrsort = _sort_compressed
    wrappers.cscsort = _sort_compressed
    wrappers.coosort = _sort_coordinates
    wrappers.sparseToDense = _to_dense


def _view(array):
    return host_view(array.data.ptr, array.shape, array.dtype)


def _product(order, a, b, transa=False, transb=False):
    assert a.has_canonical_format
    left = a.get().T if transa else a.get()
    right = b.get().T if transb else b.get()
    return cupy.asarray(np.asarray(left @ right, order=order))


def _convert(layout, matrix):
    from cupyx.scipy import sparse

    return getattr(sparse, f"{layout}_matrix")(matrix.get().asformat(layout))


def _sort_compressed(matrix):
    on_host = matrix.get()
    on_host.has_sorted_indices = False
    on_host.sort_indices()
    _view(matrix.indices)[...] = on_host.indices
    _view(matrix.data)[...] = on_host.data


def _sort_coordinates(matrix, sort_by="r"):
    rows = _view(matrix.row)
    columns = _view(matrix.col)
    order = np.lexsort((columns, rows) if sort_by == "r" else (rows, columns))
    for part in (rows, columns, _view(matrix.data)):
        part[...] = part[order]


def _to_dense(matrix):
    return cupy.asarray(matrix.get().toarray(order="F"))
