"""Thrust's sorts, by NumPy."""

import numpy as np

from stand_in.driver import host_view


def patch_sorts(thrust):
    thrust.sort = sort
    thrust.argsort = argsort
    thrust.lexsort = lexsort


def sort(dtype, data, keys, shape):
    host_view(data, shape, dtype).sort(stable=True)


def argsort(dtype, order, data, keys, shape):
    host_view(order, shape, np.intp)[...] = host_view(data, shape, dtype).argsort(stable=True)


def lexsort(dtype, order, keys, key_count, length):
    host_view(order, length, np.intp)[...] = np.lexsort(host_view(keys, (key_count, length), dtype))
