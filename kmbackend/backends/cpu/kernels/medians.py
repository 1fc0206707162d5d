"""Weighted medians of dense columns, by bisection on the value: branch-free passes over a column in the cache."""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.dense import Dense
from kmbackend.backends.cpu.runtime.jit import inline, inner, kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, given, release
from kmbackend.backends.cpu.runtime.queue import Queue, claimed
from kmbackend.backends.cpu.runtime.simd import (
    full,
    largest,
    load,
    maximum,
    minimum,
    prefetch,
    smallest,
    store,
    total,
    where,
)
from kmbackend.backends.cpu.runtime.structs import Doubles, Ints, Longs, Struct
from kmbackend.backends.cpu.runtime.widening import widen
from kmbackend.numerics.medians import EVEN_SPLIT

AHEAD = 12  # rows
STRIP = 32  # columns gathered at once
STEP = 16  # rows compared at once


class Members(Struct):
    """Row ids, grouped by cluster."""

    ids: Longs
    starts: Longs


class Grouping(Struct):
    labels: Ints
    weights: Doubles
    count: int
    first: int
    k: int
    part: int  # rows in an item
    places: Longs  # (items, k): where each item's next row of each cluster goes
    ids: Longs  # None to only count, into `places`


@kernel
def group(queue: Queue, task: Grouping) -> None:
    """Either pass of a counting sort of the rows that have weight."""
    places = allocate(task.k, np.int64)
    for item in claimed(queue.span):
        for j in range(task.k):
            places[j] = task.places[item * task.k + j]
        for i in range(item * task.part, min((item + 1) * task.part, task.count)):
            if not given(task.weights) or task.weights[i] > 0:
                j = task.labels[i] - task.first
                if given(task.ids):
                    task.ids[places[j]] = i
                places[j] += 1
        for j in range(task.k):
            task.places[item * task.k + j] = places[j]
    release(places)


@inline
def _split(values: Doubles, weights: Doubles, count: int, pivot: float) -> tuple[Any, Any, Any]:
    """The weight at or below the pivot, the largest value there, and the smallest above. NaN pads the column."""
    weight = full(0, np.float64, STEP)
    below = full(-np.inf, np.float64, STEP)
    above = full(np.inf, np.float64, STEP)
    for i in range(0, count, STEP):
        x = load(values, i, STEP)
        low = x <= pivot
        weight = where(low, weight + (load(weights, i, STEP) if given(weights) else full(1, np.float64, STEP)), weight)
        below = where(low, maximum(x, below), below)
        above = where(low, above, minimum(x, above))
    return total(weight), largest(below), smallest(above)


@inner
def _median(values: Doubles, weights: Doubles, count: int, whole: float, guess: float) -> Any:
    """Keeps a bracket of two of the values around the median, and pivots where their ranks suggest."""
    low = -np.inf
    high = np.inf
    low_rank = 0.0
    high_rank = whole
    pivot = guess
    stride = 0.0
    half = whole / 2
    turn = 0
    while True:
        weight, below, above = _split(values, weights, count, pivot)
        if half * (1 - EVEN_SPLIT) <= weight <= half * (1 + EVEN_SPLIT):
            return (below + above) / 2
        if weight > half:
            high = below
            high_rank = weight
        else:
            low = above
            low_rank = weight
        if low == high:
            return low
        turn += 1
        if low == -np.inf or high == np.inf:
            # Gallop away from the guess, by the distance that the nearest values' spacing suggests.
            spacing = above - below if above - below < np.inf else 0.0
            stride = max(8 * stride, spacing * abs(weight - half) * count / whole)
            pivot = low + stride if high == np.inf else min(high - stride, np.nextafter(high, -np.inf))
            if turn > 3 or not abs(pivot) < np.inf:
                pivot = 1e300 if high == np.inf else -1e300
        else:
            share = (half - low_rank) / (high_rank - low_rank) if turn < 8 or turn % 2 else 0.5
            pivot = low + (high - low) * share
            if turn > 24:  # values over many magnitudes: bisect those instead
                sign = 1 if high > 0 else -1
                pivot = 0.0 if low < 0 < high else np.sqrt(abs(low)) * np.sqrt(abs(high)) * sign
            if not low <= pivot < high:
                pivot = low


class Strips(Struct):
    clusters: Ints
    most: int  # rows in the largest of them
    strip: int  # columns in an item
    out: Doubles  # (k, d); on entry, a guess


@kernel
def medians(queue: Queue, rows: Dense, members: Members, task: Strips) -> None:
    """An item is a cluster and a strip of columns."""
    strips = (rows.d + task.strip - 1) // task.strip
    height = (task.most // STEP + 2) * STEP + 8
    piece = allocate((task.strip + given(rows.weights)) * height + STRIP, np.float64)
    columns = at(piece, STRIP)
    weights = at(columns, task.strip * height) if given(rows.weights) else rows.weights
    size = rows.row_bytes // rows.d
    for item in claimed(queue.span):
        j = task.clusters[item // strips]
        first = item % strips * task.strip
        ids = at(members.ids, members.starts[j])
        count = members.starts[j + 1] - members.starts[j]
        width = min(task.strip, rows.d - first)
        whole = 0.0
        for place in range(count):
            i = ids[place]
            ahead = ids[min(place + AHEAD, count - 1)] * rows.row_bytes + first * size
            for byte in range(0, width * size + 63, 64):
                prefetch(rows.data, ahead + min(byte, width * size - 1))
            scale = rows.scale[i] if given(rows.scale) else 1.0
            widen(rows.data, rows.dtype, i * rows.d + first, width, scale, piece, 0)
            for column in range(width):
                columns[column * height + place] = piece[column]
            if given(weights):
                weights[place] = rows.weights[i]
            whole += weights[place] if given(weights) else 1.0
        for column in range(width):
            store(columns, column * height + count, full(np.nan, np.float64, STEP))
        for column in range(width if count else 0):
            slot = j * rows.d + first + column
            task.out[slot] = _median(at(columns, column * height), weights, count, whole, task.out[slot]) + 0.0
    release(piece)
