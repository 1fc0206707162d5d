"""Any array-API library, made to round as NumPy does, so that costs have the same bytes in all of them."""

from contextlib import suppress
from functools import reduce
from operator import add
from typing import Any

from kmbackend.backends.libraries import has_float64
from kmbackend.backends.protocol import Array
from kmbackend.errors import DeviceError
from kmbackend.numerics.costs import SUM_COLUMNS

LANES = 8  # NumPy keeps this many running sums
SPLITTER = 2.0**27 + 1  # Dekker's, which cuts a float64 into two halves whose products are exact


class ExactNamespace:
    """A library's namespace, with square roots and short sums of float64 spelled out. The rest is its own."""

    def __init__(self, xp: Any):
        self._xp = xp

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._xp, name)
        setattr(self, name, value)
        return value

    def sum(self, x: Array, /, *, axis: int | None = None, **options: Any) -> Array:
        if options or not self._is_ordered(x, axis):
            return self._xp.sum(x, axis=axis, **options)
        count = x.shape[-1]
        whole = count - count % LANES
        parts = [x[..., column] for column in range(whole, count)]
        if whole:
            lanes = reduce(add, (x[..., first : first + LANES] for first in range(0, whole, LANES)))
            while lanes.shape[-1] > 1:
                lanes = lanes[..., 0::2] + lanes[..., 1::2]
            parts.insert(0, lanes[..., 0])
        return reduce(add, parts, 0.0)

    def cumulative_sum(self, x: Array, /, *, axis: int | None = None, **options: Any) -> Array:
        if options or not self._is_ordered(x, axis):
            return self._xp.cumulative_sum(x, axis=axis, **options)
        sums = [x[..., 0]]
        for column in range(1, x.shape[-1]):
            sums.append(sums[-1] + x[..., column])
        return self._xp.stack(sums, axis=-1)

    def sqrt(self, x: Array, /) -> Array:
        """Correctly rounded, by a Newton step on the exact residual. PyTorch's own may be off in the last bit."""
        xp = self._xp
        root = xp.sqrt(x)
        if x.dtype != xp.float64:
            return root
        in_range = (x > 1e-280) & (x < 1e300)  # where the products below neither underflow nor overflow
        square = xp.where(in_range, x, 1.0)
        guess = xp.where(in_range, root, 1.0)
        scaled = guess * SPLITTER
        high = scaled - (scaled - guess)
        low = guess - high
        residual = ((square - high * high) - 2.0 * high * low) - low * low
        return xp.where(in_range, guess + residual / (2.0 * guess), root)

    def _is_ordered(self, x: Array, axis: int | None) -> bool:
        return x.dtype == self._xp.float64 and axis in (-1, x.ndim - 1) and 0 < x.shape[-1] <= SUM_COLUMNS


def standard_namespace(library: Any) -> Any:
    """The array-API form of a library: itself, or array-api-compat's wrapper of it."""
    import array_api_compat

    return array_api_compat.array_namespace(library.asarray([0]))


def checked_device(xp: Any, device: Any) -> Any:
    """The device as the library names it, or its default one. It must hold float64, and write through views."""
    import array_api_compat

    device = array_api_compat.device(xp.zeros(1, dtype=xp.int32, device=device))
    if not has_float64(xp, device):
        raise DeviceError(f"{device} has no float64, which exact labels need; use device='cpu'")
    whole = xp.zeros(2, dtype=xp.float64, device=device)
    with suppress(TypeError, ValueError):
        whole[:1][0] = 1.0
    if float(whole[0]) != 1.0:
        raise DeviceError(f"the arrays of {xp.__name__} cannot be changed in place, as cluster sums are")
    return device
