"""Copying labels."""

from kmbackend.backends.cpu.runtime.jit import kernel
from kmbackend.backends.cpu.runtime.pointers import given
from kmbackend.backends.cpu.runtime.queue import Queue, claimed
from kmbackend.backends.cpu.runtime.structs import Ints, Struct

ROWS = 1 << 19  # in an item: a huge page


class Labels(Struct):
    labels: Ints  # None for -1 throughout
    count: int
    first: int  # the label that becomes 0
    out: Ints


@kernel
def copy_labels(queue: Queue, task: Labels) -> None:
    for item in claimed(queue.span):
        for i in range(item * ROWS, min((item + 1) * ROWS, task.count)):
            task.out[i] = max(task.labels[i] - task.first, -1) if given(task.labels) else -1
