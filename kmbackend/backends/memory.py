"""What rows and runs take on a back end. `sources.memory` shares out a job's memory by these answers."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

TILE = 1 << 17
WORKING_BYTES = 256 << 20
ROW_BYTES = 16  # what a block that is loaded on the host keeps for each row

Overflow = Callable[[int], np.ndarray | None]  # gives so many aligned bytes in a file, if it has them


class BlockBytes(NamedTuple):
    """What a table takes as one loaded block, beyond its stored values."""

    rows: int  # what is kept for each row, with one run
    copies: int = 0  # other forms of the values, which the work cannot do without
    optional: int = 0  # forms that only save time, where they must be planned for


class MemoryModel:
    """The answers of a back end that works in the host's memory and keeps no copies of the rows."""

    tile = TILE  # elements in a temporary array
    working_bytes = WORKING_BYTES  # for the runs, or other parts of a job, that are worked on at once
    allowance = math.inf  # what is left for optional copies of the rows
    overflow: Overflow | None = None  # where they may go past that

    def free(self) -> int | None:
        """The free bytes of a device that has its own memory."""
        return None

    def block(self, table: Any, medians: bool = False) -> BlockBytes:
        """`medians` says whether a Lloyd state will find those of this one block."""
        return BlockBytes(ROW_BYTES * table.shape[0])

    def fixed(self, d: int) -> int:
        """The bytes that a block of this width and its Lloyd state take however few their rows and runs."""
        return 0

    def run(self, rows: Any, k: int, limbs: int) -> int:
        """The bytes that one more run of `k` clusters takes on a loaded block, with sums of so many limbs."""
        return int(24 * rows.n + 8 * k * rows.d * (limbs + 2))

    def batch(self, rows: Any) -> int:
        """The bytes that a batch of runs on a loaded block should take."""
        return self.working_bytes

    def claim(self, size: int) -> bool:
        """Take so many bytes of the allowance, if it has them."""
        granted = size <= self.allowance
        if granted:
            self.allowance -= size
        return granted

    def release(self, size: int) -> None:
        """Give back what was claimed."""
        self.allowance += size

    def allow(self, size: float, overflow: Overflow | None = None) -> None:
        """Let the optional copies of blocks that are loaded from now on take so many bytes."""
        self.allowance = size
        self.overflow = overflow
