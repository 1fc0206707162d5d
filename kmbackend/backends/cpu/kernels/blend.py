"""The search's update step, cluster by cluster, with the bytes of `backends.blending`.

A cluster's sums stay in the cache, and its rows and averages are each read once.
"""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.layouts import AnyRows, move_row, next_is_nearer, read_row
from kmbackend.backends.cpu.kernels.vectors import COSINE, Stack, combine, measure_center, move_terms, zeros
from kmbackend.backends.cpu.runtime.jit import inline, inner, kernel
from kmbackend.backends.cpu.runtime.pointers import at, given, nothing, release
from kmbackend.backends.cpu.runtime.queue import Queue, claimed
from kmbackend.backends.cpu.runtime.simd import full, load, store
from kmbackend.backends.cpu.runtime.structs import Doubles, Longs, Struct


class Blend(Struct):
    """An `Averages`, and a batch."""

    centers: Doubles
    sizes: Doubles
    spans: Doubles
    decay: float
    floor: float
    span: float
    boost: float
    axes: Doubles
    means: Doubles
    mean_sizes: Doubles
    ids: Longs  # the batch's rows, cluster by cluster
    starts: Longs  # where each cluster's begin
    count: int
    lead: int  # how many rows ahead to fetch
    shares: Longs  # each item's first cluster
    limbs: int
    side: int  # the length of a side's totals, in whole vectors
    constants: Doubles
    weight_constants: Doubles


@inline
def _mix_some(out: Doubles, a: Doubles, x: Doubles, b: float, y: Doubles, c: float, column: int, like: Any) -> None:
    value = (load(x, column, like) + load(y, column, like) * b) * c
    store(out, column, load(a, column, like) + value if given(a) else value)


@inner
def _mix(out: Doubles, a: Doubles, x: Doubles, b: float, y: Doubles, c: float, d: int) -> None:
    """`out = a + (x + b * y) * c`; `a` may be absent. Factors of 0, 1 and -1 round nothing."""
    whole = d // 8 * 8
    for column in range(0, whole, 8):
        _mix_some(out, a, x, b, y, c, column, full(0, np.float64, 8))
    for column in range(whole, d):
        _mix_some(out, a, x, b, y, c, column, full(0, np.float64, 1))


@inner
def _average(metric: int, values: Doubles, size: Doubles, sums: Doubles, weight: float, boost: float, d: int) -> None:
    size[0] += weight
    _mix(values, values, sums, -weight, values, boost / size[0], d)
    length = np.sqrt(combine(metric, values, values, d)) if metric == COSINE else 0.0
    if length > 0:
        _mix(values, nothing(values), values, np.float64(0), values, 1.0 / length, d)
        size[0] *= length


@inner
def _add_rows(rows: AnyRows, task: Blend, ends: Stack, end: int, j: int, buffer: Doubles, totals: Doubles) -> None:
    """Add a cluster's rows to the totals of their side: `limbs` sums, and then as many weights."""
    limbs = task.limbs
    none = nothing(totals)
    for place in range(task.starts[j], task.starts[j + 1]):
        i = task.ids[place]
        read_row(rows, i, buffer, task.ids[min(place + task.lead, task.count - 1)])
        ahead = given(task.axes) and next_is_nearer(rows, i, buffer, ends, end)
        sums = at(totals, task.side * ahead)
        weight = rows.weights[i] if given(rows.weights) else 1.0
        move_row(rows, i, buffer, weight, task.constants, limbs, sums, none)
        move_terms(full(weight, np.float64, 1), task.weight_constants, limbs, 1, at(sums, limbs * rows.d), none, 0)


@inner
def _join_limbs(totals: Doubles, limbs: int, d: int) -> float:
    """Leave a side's sum in its first limb, and return its weight."""
    weight = totals[limbs * d]
    for limb in range(1, limbs):
        _mix(totals, nothing(totals), totals, np.float64(1), at(totals, limb * d), np.float64(1), d)
        weight += totals[limbs * d + limb]
    return weight


@kernel
def blend(queue: Queue, rows: AnyRows, ends: Stack, task: Blend) -> None:
    """An item is a range of clusters. It has two places in `ends`, for center - axis and center + axis."""
    d = rows.d
    one = np.float64(1)
    buffer = zeros(rows.buffer)
    origin = zeros(d)
    contrast = zeros(d)
    sums = zeros(2 * task.side)
    ahead = at(sums, task.side)
    none = nothing(sums)
    for item in claimed(queue.span):
        for j in range(task.shares[item], task.shares[item + 1]):
            decay = max(task.floor / max(task.sizes[j], task.floor), task.decay)
            task.sizes[j] *= decay
            task.spans[j] = task.spans[j] * decay + task.span
            if task.starts[j] == task.starts[j + 1]:
                continue
            center = at(task.centers, j * d)
            axis = at(task.axes, j * d)
            for end in range(2 * item, 2 * item + 2 * given(task.axes)):
                _mix(at(ends.values, end * d), none, center, 2.0 * (end & 1) - 1, axis, one, d)
                if given(ends.origin) and rows.metric != COSINE:
                    measure_center(rows.metric, ends, end, origin, d)
            for column in range(0, 2 * task.side if given(task.axes) else task.side, 8):
                store(sums, column, full(0, np.float64, 8))
            _add_rows(rows, task, ends, 2 * item, j, buffer, sums)
            weight = _join_limbs(sums, task.limbs, d)
            if given(task.axes):
                weight_ahead = _join_limbs(ahead, task.limbs, d)
                _mix(contrast, none, ahead, -one, sums, one, d)
                along = combine(rows.metric, contrast, center, d) if rows.metric == COSINE else weight_ahead - weight
                _mix(contrast, none, contrast, -along, center, one, d)
                _mix(sums, none, sums, one, ahead, one, d)
                weight += weight_ahead
            if rows.metric == COSINE:
                weight = np.sqrt(combine(rows.metric, sums, sums, d))
            if not weight > 0:
                continue
            if given(task.axes):
                _mix(axis, axis, contrast, -weight, axis, 1.0 / (task.sizes[j] + weight), d)
            _average(rows.metric, center, at(task.sizes, j), sums, weight, task.boost, d)
            if given(task.means):
                _average(rows.metric, at(task.means, j * d), at(task.mean_sizes, j), sums, weight, one, d)
    release(buffer)
    release(origin)
    release(contrast)
    release(sums)
