"""Putting rows of few columns in an order that keeps near ones together, and the boxes around groups of them."""

import numpy as np

from kmbackend.backends.cpu.kernels.dense import Dense, read_rows
from kmbackend.backends.cpu.kernels.dense_screen import DenseScreen
from kmbackend.backends.cpu.kernels.sifting import BOX_COLUMNS, BOX_ROWS
from kmbackend.backends.cpu.kernels.vectors import zeros
from kmbackend.backends.cpu.runtime.jit import inline, kernel
from kmbackend.backends.cpu.runtime.pointers import at, given, release
from kmbackend.backends.cpu.runtime.queue import Queue, claimed
from kmbackend.backends.cpu.runtime.simd import absolute, full, load, maximum, minimum, narrow, store, where
from kmbackend.backends.cpu.runtime.structs import Doubles, Floats, Ints, Longs, Struct

ROWS = 64 * BOX_ROWS  # in an item
ROUNDING = 2.0**-22  # so that a box rounds outward


class Ordering(Struct):
    """With `keys`, each row gets its cell's place along a curve, above its own. Otherwise the boxes are measured."""

    ids: Longs
    count: int
    keys: Longs
    corner: Doubles
    per_cell: float
    last_cell: float
    spread: Longs  # (3, 256): what each byte of a last column's cell adds to the cell's Morton code
    curve: Ints  # see `hilbert_steps`; without it, the curve is Morton's
    step_bits: int
    code_bits: int
    place_bits: int
    boxes: Floats
    slack: float  # what a box is widened by, beside its rounding


@inline
def _key(task: Ordering, row: Doubles, d: int) -> int:
    code = 0
    for column in range(d):
        along = (row[column] - task.corner[column]) * task.per_cell
        cell = int(min(along, task.last_cell) if along > 0 else 0.0)
        code += code + task.spread[cell & 255] + task.spread[256 + (cell >> 8 & 255)] + task.spread[512 + (cell >> 16)]
    mask = (1 << task.step_bits) - 1
    step = 0
    shift = task.code_bits if given(task.curve) else 0
    while shift:
        shift -= task.step_bits
        digit = code >> shift & mask
        step = task.curve[step & ~mask | digit]
        code ^= (step & mask ^ digit) << shift
    return code << task.place_bits


@kernel
def order_rows(queue: Queue, rows: Dense, screen: DenseScreen, task: Ordering) -> None:
    d = rows.d
    buffer = zeros(BOX_ROWS * d + BOX_COLUMNS)
    frame = zeros(2 * BOX_COLUMNS)
    for column in range(d):
        frame[column] = screen.origin[column]
        frame[BOX_COLUMNS + column] = screen.gain
    origin = load(frame, 0, BOX_COLUMNS)
    gain = load(frame, BOX_COLUMNS, BOX_COLUMNS)
    for item in claimed(queue.span):
        for first in range(item * ROWS, min((item + 1) * ROWS, task.count), BOX_ROWS):
            size = min(BOX_ROWS, task.count - first)
            read_rows(rows, task.ids, first, first + size, buffer)
            if given(task.keys):
                for row in range(size):
                    task.keys[first + row] = _key(task, at(buffer, row * d), d) + first + row
                continue
            low = full(np.inf, np.float64, BOX_COLUMNS)
            high = full(-np.inf, np.float64, BOX_COLUMNS)
            for row in range(size):
                low = minimum(load(buffer, row * d, BOX_COLUMNS), low)
                high = maximum(load(buffer, row * d, BOX_COLUMNS), high)
            low = (low - origin) * gain
            high = (high - origin) * gain
            low -= absolute(low) * ROUNDING + task.slack
            high += absolute(high) * ROUNDING + task.slack
            box = at(task.boxes, first // BOX_ROWS * 2 * BOX_COLUMNS)
            store(box, 0, narrow(where(gain == 0, 0, low), np.float32))
            store(box, BOX_COLUMNS, narrow(where(gain == 0, 0, high), np.float32))
    release(buffer)
    release(frame)
