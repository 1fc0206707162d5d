"""The update step: turning sums into centers."""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.screen import Chosen
from kmbackend.backends.cpu.kernels.vectors import COSINE, MANHATTAN, combine, inverse_length
from kmbackend.backends.cpu.runtime.jit import inline, kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, release
from kmbackend.backends.cpu.runtime.queue import Queue, claimed
from kmbackend.backends.cpu.runtime.simd import absolute, full, load, store, total
from kmbackend.backends.cpu.runtime.structs import Bytes, Doubles, Longs, Struct
from kmbackend.numerics.centers import ROUND_UP


class Sums(Struct):
    """A `Totals`."""

    sums: Doubles  # None where only weights are kept
    cluster_weights: Doubles
    dirty: Bytes  # set for each cluster that changes
    locks: Longs
    clusters: int
    limbs: int
    constants: Doubles
    weight_constants: Doubles


class Targets(Struct):
    """The centers to move, and where their squared shifts go."""

    values: Doubles
    drift: Doubles
    shifts: Doubles
    d: int
    metric: int


@inline
def _advance(metric: int, sums: Doubles, limbs: int, d: int, by: float, old: Doubles, column: int, like: Any) -> Any:
    """Write some columns of a center, and return how they changed. `by` is the weight, or for cosine 1 / the length."""
    if metric == COSINE:
        new = load(sums, column, like) * by
    else:
        new = load(sums, column, like) / by
        for limb in range(1, limbs):
            new += load(sums, limb * d + column, like) / by
    step = new - load(old, column, like)
    store(old, column, new)
    return step


@kernel
def means(queue: Queue, totals: Sums, centers: Targets, clusters: Chosen) -> None:
    """As `numerics.centers.mean_centers` and `UpdatingState.place`."""
    d = centers.d
    limbs = totals.limbs
    metric = centers.metric
    direction = allocate(d, np.float64)
    whole = d // 8 * 8
    for item in claimed(queue.span):
        j = np.int64(clusters.items[item])
        sums = at(totals.sums, j * limbs * d)
        old = at(centers.values, j * d)
        by = 0.0
        if metric == COSINE:
            for limb in range(1, limbs):
                rest = at(totals.sums, (j * limbs + limb) * d)
                for column in range(d):
                    direction[column] = sums[column] + rest[column]
                sums = direction
            by = inverse_length(combine(metric, sums, sums, d))
        else:
            for limb in range(limbs):
                by += totals.cluster_weights[j * limbs + limb]
        if by <= 0:
            continue
        squares = full(0, np.float64, 8)
        sizes = squares
        for column in range(0, whole, 8):
            step = _advance(metric, sums, limbs, d, by, old, column, squares)
            squares = squares + step * step
            sizes = sizes + absolute(step)
        square = total(squares)
        size = total(sizes)
        for column in range(whole, d):
            last = total(_advance(metric, sums, limbs, d, by, old, column, full(0, np.float64, 1)))
            square = square + last * last
            size = size + abs(last)
        centers.shifts[j] = square
        length = size if metric == MANHATTAN else np.sqrt(square)
        if length > 0:
            centers.drift[j] = (centers.drift[j] + length) * ROUND_UP
    release(direction)
