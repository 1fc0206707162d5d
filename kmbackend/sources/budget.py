"""How much memory a job may take."""

import math
from typing import Any

from kmbackend.errors import InputError
from kmbackend.options import parse_size
from kmbackend.sources.cgroups import cgroup_room

SMALL = 64 << 20  # input of this size is held in memory without asking how much is free
LEAST = 4 << 20  # a smaller budget would only multiply blocks: the interpreter alone takes far more
DEFAULT_SHARE = 1 / 2  # of the free memory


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
    return math.inf if size <= SMALL else max(int(DEFAULT_SHARE * free_memory()), SMALL)


def require(size: float, what: str, advice: str) -> None:
    """Refuse to allocate more than is free."""
    if size <= SMALL:
        return
    free = free_memory()
    if size > free:
        raise InputError(f"{what} needs about {format_size(size)} of memory, and {format_size(free)} is free; {advice}")
