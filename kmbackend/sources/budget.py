"""How much memory a job may take, and how it is shared out."""

import math
from dataclasses import dataclass
from typing import Any

from kmbackend.errors import InputError
from kmbackend.options import parse_size
from kmbackend.sources.cgroups import cgroup_room

SMALL = 64 << 20  # input of this size is held in memory without asking how much is free
LEAST = 4 << 20  # a smaller budget would only multiply blocks: the interpreter alone takes far more
LARGEST_BLOCK = 256 << 20
ROW_BYTES = 16  # what a loaded block keeps for each row
TRACKED_BYTES = 12  # what its tracker keeps for each row and run
PASSING_BYTES = 24  # what a pass takes for each row and run of the block that it is on
BLOCKED_COPIES = 4  # of a run's totals, at the least, when the rows are in blocks


def format_size(count: float) -> str:
    power = min(int(math.log(max(count * 1.001, 1), 1000)), 4)
    return f"{float(f'{count / 1000**power:.3g}'):,g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def free_memory() -> int:
    """The bytes that this process could still take, within the limit of its container or batch job."""
    import psutil

    return int(max(min(psutil.virtual_memory().available, cgroup_room()), 0))


def budget_for(memory: Any, size: float) -> float:
    """The budget in bytes for input of this size: the `memory` option, or else half of what is free."""
    if memory is not None:
        return max(parse_size(memory), LEAST)
    return math.inf if size <= SMALL else max(free_memory() // 2, SMALL)


def require(size: float, what: str, advice: str) -> None:
    """Refuse to allocate more than is free."""
    if size > SMALL and size > (free := free_memory()):
        raise InputError(f"{what} needs about {format_size(size)} of memory, and {format_size(free)} is free; {advice}")


@dataclass(frozen=True)
class Footprint:
    """What runs take of a blocked source's memory."""

    budget: float  # for one wave
    tracked_rows: int  # the rows whose trackers should stay whole
    parked_rows: int  # the rows that keep only a label
    largest_block: int  # in rows
    copies: int  # of the totals

    def share(self, k: int, d: int, limbs: int) -> float:
        rows = TRACKED_BYTES * self.tracked_rows + (1 if k < 128 else 2) * self.parked_rows
        return (rows + PASSING_BYTES * self.largest_block + self.copies * totals_bytes(k, d, limbs)) / self.budget


def screening_bytes(table: Any) -> int:
    """The 16-bit copy by which the CPU back end screens dense rows, with their padding."""
    n, d = table.shape
    return 0 if hasattr(table, "nnz") else 2 * n * (d + -d % (32 if d >= 64 else 2)) + 128


def totals_bytes(clusters: int, d: int, limbs: int) -> int:
    """What a tracker keeps for its clusters: their sums, and the centers in the forms that kernels read."""
    return 8 * clusters * d * (limbs + 1)
