"""Passes in float64: the survey of the rows, their lengths, and their costs."""

import numpy as np

from kmbackend.backends.cpu.kernels.jit import kernel
from kmbackend.backends.cpu.kernels.layouts import AnyRows, eight_costs, read_row, row_cost, row_square, survey_rows
from kmbackend.backends.cpu.kernels.queue import Queue, claimed
from kmbackend.backends.cpu.kernels.structs import Doubles, Ints, Longs, Struct, allocate, at, given, release
from kmbackend.backends.cpu.kernels.vectors import FACTS, Stack, inverse_length, zeros

ROWS = 256  # in an item
TOGETHER = 8  # rows that share each pass over a table of centres


class Survey(Struct):
    rows: int  # in an item
    shift: Doubles
    out: Doubles


@kernel
def survey(queue: Queue, rows: AnyRows, task: Survey) -> None:
    """For each item, a record that starts at zero.

    First come the sum of squared distances to `shift`, the least row peak and the number of zero rows; then, from
    `FACTS` on, the column sums less `shift`, and the column peaks, `rows.buffer` of each.
    """
    buffer = zeros(rows.buffer)
    for item in claimed(queue.span):
        first, out = item * task.rows, at(task.out, item * (FACTS + 2 * rows.buffer))
        survey_rows(rows, first, min(first + task.rows, rows.n), buffer, task.shift, out)
    release(buffer)


@kernel
def inverse_lengths(queue: Queue, rows: AnyRows, task: Survey) -> None:
    buffer = zeros(rows.buffer)
    for item in claimed(queue.span):
        for i in range(item * task.rows, min((item + 1) * task.rows, rows.n)):
            read_row(rows, i, buffer)
            task.out[i] = inverse_length(row_square(rows, i, buffer))
    release(buffer)


class Labelled(Struct):
    ids: Longs
    count: int
    labels: Ints
    runs: int
    stride: int  # between the runs' labels
    out: Doubles  # (runs, count)


@kernel
def costs(queue: Queue, rows: AnyRows, centres: Stack, task: Labelled) -> None:
    buffer = zeros(rows.buffer)
    for item in claimed(queue.span):
        for place in range(item * ROWS, min((item + 1) * ROWS, task.count)):
            i = task.ids[place] if given(task.ids) else place
            read_row(rows, i, buffer)
            for run in range(task.runs):
                j = np.int64(task.labels[run * task.stride + place])
                task.out[run * task.count + place] = row_cost(rows, i, buffer, centres, j) if j >= 0 else 0.0
    release(buffer)


class Tile(Struct):
    ids: Longs
    count: int
    tables: Doubles  # the centres, eight at a time, column by column
    row_stride: int
    centre_stride: int
    out: Doubles


@kernel
def distances(queue: Queue, rows: AnyRows, centres: Stack, task: Tile) -> None:
    buffers, eight = zeros(TOGETHER * rows.buffer), allocate(8, np.float64)
    for item in claimed(queue.span):
        for start in range(item * ROWS, min((item + 1) * ROWS, task.count), TOGETHER):
            for first in range(0, centres.count, 8):
                for place in range(start, min(start + TOGETHER, task.count)):
                    i, buffer = (
                        task.ids[place] if given(task.ids) else place,
                        at(buffers, (place - start) * rows.buffer),
                    )
                    if first == 0:
                        read_row(rows, i, buffer)
                    eight_costs(rows, i, buffer, centres, first, at(task.tables, first * rows.d), eight)
                    for lane in range(min(8, centres.count - first)):
                        task.out[place * task.row_stride + (first + lane) * task.centre_stride] = eight[lane]
    release(buffers)
    release(eight)
