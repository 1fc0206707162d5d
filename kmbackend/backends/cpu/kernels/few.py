"""The nearest centers of a few dense rows, in one call that needs nothing set up."""

import numpy as np

from kmbackend.backends.cpu.kernels.vectors import COSINE, combine, finish, inverse_length
from kmbackend.backends.cpu.runtime.jit import kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, data_of, release
from kmbackend.backends.cpu.runtime.widening import read_values

TAME = 1e130  # sums below this come from values that are far from overflowing
UNIT = 1e-10


@kernel
def few_nearest(rows: int, dtype: int, n: int, d: int, centers: int, k: int, metric: int, unit: bool, out: int) -> bool:
    """Arrays are given by their `id`. False if a value is wild, or under cosine a length is off."""
    data = data_of(rows, np.uint8)
    values = data_of(centers, np.float64)
    labels = data_of(out, np.int32)
    row = allocate(d, np.float64)
    plain = True
    for j in range(k if metric == COSINE else 0):
        plain &= abs(combine(metric, at(values, j * d), at(values, j * d), d) - 1) < UNIT
    for i in range(n):
        read_values(data, dtype, i * d, d, np.float64(1), row, np.int64(0))
        if unit:
            square = combine(np.int64(COSINE), row, row, d)
            plain &= 1 / TAME < square < TAME
            read_values(data, dtype, i * d, d, inverse_length(square), row, np.int64(0))
        least = np.inf
        for j in range(k):
            combined = combine(metric, row, at(values, j * d), d)
            plain &= combined < TAME
            if finish(metric, combined) < least:
                least = finish(metric, combined)
                labels[i] = j
    release(row)
    return plain
