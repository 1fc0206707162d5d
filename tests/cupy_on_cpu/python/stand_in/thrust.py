"""Thrust's sorts, by NumPy."""

import math

import numpy as np

from stand_in.driver import host_view


def patch_sorts(thrust):
    thrust.sort = sort
    thrust.argsort = argsort
    thrust.lexsort = lexsort


def claim_workspace(shape, item_bytes):
    """A merge sort takes a second copy of its items from CuPy's allocator, and with several rows, of their numbers."""
    import cupy

    try:
        cupy.cuda.alloc(math.prod(shape) * (item_bytes + (8 if len(shape) > 1 else 0)))
    except cupy.cuda.memory.OutOfMemoryError:
        raise MemoryError("std::bad_alloc") from None


def sort(dtype, data, keys, shape):
    claim_workspace(shape, np.dtype(dtype).itemsize)
    host_view(data, shape, dtype).sort(stable=True)


def argsort(dtype, order, data, keys, shape):
    claim_workspace(shape, np.dtype(dtype).itemsize + 8)
    host_view(order, shape, np.intp)[...] = host_view(data, shape, dtype).argsort(stable=True)


def lexsort(dtype, order, keys, key_count, length):
    host_view(order, length, np.intp)[...] = np.lexsort(host_view(keys, (key_count, length), dtype))
