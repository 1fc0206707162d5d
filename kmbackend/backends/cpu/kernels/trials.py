"""A step of k-means++ on dense rows that are stored eight at a time, column by column."""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.dense import Dense, read_row, table_costs
from kmbackend.backends.cpu.kernels.vectors import COSINE, EUCLIDEAN, MANHATTAN, combine, finish, zeros
from kmbackend.backends.cpu.runtime.jit import inline, kernel
from kmbackend.backends.cpu.runtime.pointers import at, release
from kmbackend.backends.cpu.runtime.queue import Queue, claimed
from kmbackend.backends.cpu.runtime.simd import full, load, minimum, store, total
from kmbackend.backends.cpu.runtime.structs import Doubles, Longs, Struct


class Trials(Struct):
    """See `Rows.trials`."""

    tables: Doubles  # the rows, eight at a time, column by column
    ids: Longs
    runs: int
    tries: int
    weights: Doubles
    ceilings: Doubles
    span: int  # rows in an item; a multiple of eight
    costs: Doubles
    sums: Doubles  # (items, runs, tries)


@inline
def _capped(metric: int, rows: Dense, task: Trials, x: Doubles, first: int, stop: int, run: int, out: Doubles) -> Any:
    """One candidate's costs for some rows, and their sum."""
    ceilings = at(task.ceilings, run * rows.n)
    sums = full(0, np.float64, 8)
    whole = stop // 8 * 8
    for i in range(first, whole, 8):
        costs = table_costs(metric, x, at(task.tables, i * rows.d), rows.d)
        costs = minimum(costs * load(task.weights, i, 8), load(ceilings, i, 8))
        store(out, i, costs)
        sums += costs
    return total(sums)


@kernel
def trials(queue: Queue, rows: Dense, task: Trials) -> None:
    count = task.runs * task.tries
    step = 8 * max(1, 384 // rows.d)  # rows that stay in the first-level cache
    candidates = zeros(count * rows.buffer)
    last = zeros(rows.buffer)
    for trial in range(count):
        read_row(rows, task.ids[trial], at(candidates, trial * rows.buffer), task.ids[trial])
    for item in claimed(queue.span):
        end = min((item + 1) * task.span, rows.n)
        for first in range(item * task.span, end, step):
            stop = min(first + step, end)
            for trial in range(count):
                x = at(candidates, trial * rows.buffer)
                out = at(task.costs, trial * rows.n)
                run = trial // task.tries
                if rows.metric == EUCLIDEAN:
                    left = _capped(np.int64(EUCLIDEAN), rows, task, x, first, stop, run, out)
                elif rows.metric == MANHATTAN:
                    left = _capped(np.int64(MANHATTAN), rows, task, x, first, stop, run, out)
                else:
                    left = _capped(np.int64(COSINE), rows, task, x, first, stop, run, out)
                for i in range(stop // 8 * 8, stop):
                    read_row(rows, i, last, i)
                    cost = finish(rows.metric, combine(rows.metric, last, x, rows.d))
                    out[i] = min(cost * task.weights[i], task.ceilings[run * rows.n + i])
                    left += out[i]
                task.sums[item * count + trial] += left
    release(candidates)
    release(last)
