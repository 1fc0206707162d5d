"""The nearest centers of a few dense rows, in one call that needs nothing set up."""

import numpy as np

from kmbackend.backends.cpu.kernels.vectors import COSINE, combine, finish, inverse_length
from kmbackend.backends.cpu.runtime.jit import kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, data_of, release
from kmbackend.backends.cpu.runtime.widening import read_values

SAFE_SUM = 1e130  # sums below this come from values that are far from overflowing
UNIT_TOLERANCE = 1e-10


@kernel
def nearest_directly(
    rows: int, dtype: int, n: int, d: int, centers: int, k: int, metric: int, unit: bool, out: int
) -> bool:
    """Arrays are given by their `id`. False if a value is huge or NaN, or under cosine a length is off."""
    data = data_of(rows, np.uint8)
    values = data_of(centers, np.float64)
    labels = data_of(out, np.int32)
    row = allocate(d, np.float64)
    valid = True
    for j in range(k if metric == COSINE else 0):
        valid &= abs(combine(metric, at(values, j * d), at(values, j * d), d) - 1) < UNIT_TOLERANCE
    for i in range(n):
        read_values(data, dtype, i * d, d, np.float64(1), row, np.int64(0))
        if unit:
            square = combine(np.int64(COSINE), row, row, d)
            valid &= 1 / SAFE_SUM < square < SAFE_SUM
            read_values(data, dtype, i * d, d, inverse_length(square), row, np.int64(0))
        least = np.inf
        for j in range(k):
            combined = combine(metric, row, at(values, j * d), d)
            valid &= combined < SAFE_SUM
            if finish(metric, combined) < least:
                least = finish(metric, combined)
                labels[i] = j
    release(row)
    return valid
