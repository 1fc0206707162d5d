"""How many threads the machine can serve."""

import os
import sys
from functools import cache
from pathlib import Path

LIMIT = "OMP_NUM_THREADS"


@cache
def _quota() -> int | None:
    """The cores' worth of time that a container allows, if it sets a limit."""
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return -(-int(quota) // int(period))
    except (OSError, ValueError):
        return None


def _limit() -> str:
    """The user's `OMP_NUM_THREADS`. Dask leaves its workers' setting in the process that starts them."""
    limit = os.environ.get(LIMIT, "")
    if limit and "distributed" in sys.modules:
        for_workers = sys.modules["dask"].config.get("distributed.nanny.pre-spawn-environ", {})
        all_set = all(name in os.environ for name, value in for_workers.items() if value is not None)
        if all_set and limit == str(for_workers.get(LIMIT)):
            return _limit_at_start(os.getpid())
    return limit


@cache
def _limit_at_start(pid: int) -> str:
    if sys.platform == "win32":  # where the system's record follows later changes, and Python's own does not
        return str(sys.modules["nt"].environ.get(LIMIT, ""))
    import psutil

    return str(psutil.Process(pid).environ().get(LIMIT, ""))


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if `OMP_NUM_THREADS` says so, as joblib's workers do."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = _limit()
    return min(cores, _quota() or cores, (limit.isdecimal() and int(limit)) or cores)
