"""Passes in float64: the survey of the rows, their lengths, and their costs."""

import numpy as np

from kmbackend.backends.cpu.kernels.layouts import AnyRows, eight_costs, read_rows, row_cost, row_square, survey_rows
from kmbackend.backends.cpu.kernels.vectors import COSINE, FACTS, Stack, inverse_length, zeros
from kmbackend.backends.cpu.runtime.jit import inner, kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, given, nothing, release
from kmbackend.backends.cpu.runtime.queue import Queue, claimed
from kmbackend.backends.cpu.runtime.simd import full, load, total
from kmbackend.backends.cpu.runtime.structs import Doubles, Ints, Longs, Struct

ROWS = 512  # in an item
TOGETHER = 8  # rows that share each pass over a table of centers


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
    for item in claimed(queue.span):
        first = item * task.rows
        out = at(task.out, item * (FACTS + 2 * rows.buffer))
        survey_rows(rows, first, min(first + task.rows, rows.n), task.shift, out)


@kernel
def inverse_lengths(queue: Queue, rows: AnyRows, task: Survey) -> None:
    buffer = zeros(rows.block * rows.buffer)
    for item in claimed(queue.span):
        end = min((item + 1) * task.rows, rows.n)
        for first in range(item * task.rows, end, rows.block):
            read_rows(rows, nothing(queue.span), first, min(first + rows.block, end), buffer)
            for i in range(first, min(first + rows.block, end)):
                task.out[i] = inverse_length(row_square(rows, i, at(buffer, (i - first) * rows.pitch)))
    release(buffer)


class Labelled(Struct):
    ids: Longs
    count: int
    labels: Ints  # None for 0 throughout
    runs: int
    stride: int  # between the runs' labels
    together: int  # runs in an item
    strip: int  # rows whose weighted costs are summed; 0 for each row's own, unweighted
    out: Doubles  # (runs, rows or strips)


@inner
def _add_strips(rows: AnyRows, task: Labelled, first: int, stop: int, costs: Doubles, out: Doubles) -> None:
    for i in range(first, stop if given(rows.weights) else first):
        costs[i - first] *= rows.weights[i]
    for i in range(first, stop if rows.metric == COSINE else first):
        costs[i - first] *= rows.scale[i] != 0
    for i in range(stop - first, ROWS):
        costs[i] = 0
    for start in range(first, stop, task.strip):
        partial = full(0, np.float64, 8)
        for i in range(start - first, start - first + task.strip, 8):
            partial += load(costs, i, 8)
        out[start // task.strip] = total(partial)


@kernel
def costs(queue: Queue, rows: AnyRows, centers: Stack, task: Labelled) -> None:
    buffer = zeros(rows.block * rows.buffer)
    parts = (task.count + ROWS - 1) // ROWS
    held = allocate(ROWS * task.together, np.float64)
    for item in claimed(queue.span):
        start = item % parts * ROWS
        some = item // parts * task.together
        end = min(start + ROWS, task.count)
        runs = min(task.together, task.runs - some)
        for first in range(start, end, rows.block):
            stop = min(first + rows.block, end)
            read_rows(rows, task.ids, first, stop, buffer)
            for run in range(some, some + runs):
                out = at(held, (run - some) * ROWS - start) if task.strip else at(task.out, run * task.count)
                for place in range(first, stop):
                    i = task.ids[place] if given(task.ids) else place
                    row = at(buffer, (place - first) * rows.pitch)
                    j = np.int64(task.labels[run * task.stride + place] if given(task.labels) else 0)
                    out[place] = row_cost(rows, i, row, centers, j) if j >= 0 else 0.0
        for run in range(runs if task.strip else 0):
            out = at(task.out, (some + run) * ((task.count + task.strip - 1) // task.strip))
            _add_strips(rows, task, start, end, at(held, run * ROWS), out)
    release(buffer)
    release(held)


class Tile(Struct):
    ids: Longs
    count: int
    tables: Doubles  # the centers, eight at a time, column by column
    row_stride: int
    center_stride: int
    out: Doubles


@kernel
def distances(queue: Queue, rows: AnyRows, centers: Stack, task: Tile) -> None:
    buffers = zeros(TOGETHER * rows.buffer)
    eight = allocate(8, np.float64)
    for item in claimed(queue.span):
        for start in range(item * ROWS, min((item + 1) * ROWS, task.count), TOGETHER):
            stop = min(start + TOGETHER, task.count)
            read_rows(rows, task.ids, start, stop, buffers)
            for first in range(0, centers.count, 8):
                for place in range(start, stop):
                    i = task.ids[place] if given(task.ids) else place
                    buffer = at(buffers, (place - start) * rows.pitch)
                    eight_costs(rows, i, buffer, centers, first, at(task.tables, first * rows.d), eight)
                    for lane in range(min(8, centers.count - first)):
                        task.out[place * task.row_stride + (first + lane) * task.center_stride] = eight[lane]
    release(buffers)
    release(eight)
