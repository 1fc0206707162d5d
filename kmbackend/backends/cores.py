"""How many threads the machine can serve."""

import os
from functools import cache
from pathlib import Path


@cache
def _quota() -> int | None:
    """The cores' worth of time that a container allows, if it sets a limit."""
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return -(-int(quota) // int(period))
    except (OSError, ValueError):
        return None


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if `OMP_NUM_THREADS` says so, as joblib's workers do."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, _quota() or cores, (limit.isdecimal() and int(limit)) or cores)
