"""NumPy arrays behind CuPy's rules: they never mix with host arrays, and each wait for the device is counted."""

import operator
from types import SimpleNamespace

import array_api_compat.numpy as numpy_api
import numpy as np
import scipy.sparse as sp

counters = SimpleNamespace(waits=0)

WAITING = {"nonzero", "flatnonzero", "unique", "unique_values", "unique_counts", "unique_inverse", "bincount"}
FROM_HOST = {"asarray", "array", "arange", "empty", "zeros", "ones", "full", "eye"}
NOT_IN_CUPY = {"errstate", "seterr", "insert", "frombuffer", "matvec", "vecmat", "ma"}


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(np.asarray(value))
    if sp.issparse(value):
        return DeviceSparse.holding(value)
    return tuple(map(wrap, value)) if isinstance(value, tuple | list) else value


def unwrap(value, host_too=False):
    if isinstance(value, OnDevice):
        return value.host
    if not host_too and (isinstance(value, np.ndarray) or sp.issparse(value)):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, tuple | list):
        return type(value)(unwrap(item, host_too) for item in value)
    return value


def lifted(function, host_too=False, waits=False):
    def call(*args, **kwargs):
        counters.waits += waits
        with np.errstate(all="ignore"):
            return wrap(function(*unwrap(args, host_too), **{k: unwrap(v, host_too) for k, v in kwargs.items()}))

    return call


class OnDevice:
    __array_ufunc__ = None
    __hash__ = None

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion of a device array to a host array")

    def __getattr__(self, name):
        if name.startswith("_") or name == "host":
            raise AttributeError(name)
        value = getattr(self.host, name)
        if name in ("shape", "size", "nnz", "has_canonical_format"):
            return value
        return lifted(value) if callable(value) else wrap(value)

    def get(self):
        counters.waits += 1
        return self.host.copy()

    def _key(self, key):
        key = unwrap(key, host_too=True)  # CuPy uploads indices
        parts = key if isinstance(key, tuple) else (key,)
        counters.waits += any(getattr(part, "dtype", None) == np.bool_ for part in parts)
        return key

    def __getitem__(self, key):
        return wrap(self.host[self._key(key)])

    def __setitem__(self, key, value):
        self.host[self._key(key)] = unwrap(value)


class DeviceArray(OnDevice):
    def __init__(self, host):
        self.host = host

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return map(wrap, self.host)

    def tolist(self):
        return self.get().tolist()

    def item(self):
        return self.get().item()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())


class DeviceSparse(OnDevice):
    def __init__(self, parts, shape):
        self.host = sp.csr_matrix(unwrap(parts), shape=shape)

    @classmethod
    def holding(cls, matrix):
        held = cls.__new__(cls)
        held.host = matrix
        return held


def _add_operators():
    binary = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
    for name in [
        *binary,
        *(f"i{name}" for name in binary),
        *["lt", "le", "eq", "ne", "gt", "ge", "neg", "abs", "invert"],
    ]:
        setattr(OnDevice, f"__{name}__", lifted(getattr(operator, f"__{name}__")))
    for name in binary:
        function = getattr(operator, f"__{name}__")
        setattr(OnDevice, f"__r{name}__", lifted(lambda right, left, function=function: function(left, right)))


_add_operators()


def _unwritten(shape, dtype=float, device=None):
    """Device memory is not cleared: these bytes are NaNs, or indices far out of range."""
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 0x7F7F7F7F).astype(dtype)


def _sum_backwards(array, axis=None, **options):
    """A card adds in an order of its own, so nothing may count on NumPy's."""
    return np.sum(np.flip(array, axis).copy(), axis=axis, **options)


def _running_sum_in_a_tree(array, axis=0, include_initial=False):
    """Likewise. Such sums need not even rise steadily."""
    sums, step = np.moveaxis(array, axis, 0).copy(), 1
    while step < len(sums):
        sums[step:], step = sums[step:] + sums[:-step], 2 * step
    return np.moveaxis(np.insert(sums, 0, 0, axis=0) if include_initial else sums, 0, axis)


class Namespace:
    ndarray = DeviceArray
    empty = staticmethod(lifted(_unwritten))
    sum = staticmethod(lifted(_sum_backwards))
    cumulative_sum = staticmethod(lifted(_running_sum_in_a_tree))

    def __getattr__(self, name):
        if name in NOT_IN_CUPY:
            raise AttributeError(f"CuPy has no {name}")
        value = getattr(numpy_api, name)
        if callable(value) and not isinstance(value, type):
            value = lifted(value, name in FROM_HOST, name in WAITING)
        setattr(self, name, value)
        return value

    def asarray(self, array, dtype=None, device=None, copy=None):
        return wrap(np.array(unwrap(array, True), dtype, copy=copy if isinstance(array, DeviceArray) else True))
