"""Drawing rows at random, in proportion to their chances."""

import numpy as np

from kmbackend.backends.cpu.runtime.jit import kernel
from kmbackend.backends.cpu.runtime.pointers import allocate, at, release
from kmbackend.backends.cpu.runtime.queue import Queue, claimed
from kmbackend.backends.cpu.runtime.structs import Doubles, Longs, Struct


class Draws(Struct):
    """See `Rows.draw`."""

    chances: Doubles
    n: int
    uniform: Doubles
    count: int
    out: Longs


@kernel
def draw(queue: Queue, task: Draws) -> None:
    """An item is a run."""
    ends = allocate(task.n, np.float64)
    for run in claimed(queue.span):
        chances = at(task.chances, run * task.n)
        whole = 0.0
        for i in range(task.n):
            whole += chances[i]
            ends[i] = whole
        for place in range(run * task.count, (run + 1) * task.count):
            low = 0
            high = task.n
            mark = task.uniform[place] * whole
            while low < high:
                middle = (low + high) // 2
                if mark < ends[middle]:
                    high = middle
                else:
                    low = middle + 1
            task.out[place] = low
    release(ends)
