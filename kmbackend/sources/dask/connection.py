"""Reaching a Dask scheduler, or starting a cluster on this machine."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from kmbackend.errors import DeviceError, InputError
from kmbackend.options import check_count
from kmbackend.sources.shards import ClusterShards, Shard, Shards

CONNECT_SECONDS = 5.0
LOOPBACK = "127.0.0.1"


@contextmanager
def connect(
    scheduler: str | None = None, workers: int | None = None, n_threads: int | None = None
) -> Iterator[Callable[[Any], Any]]:
    """A function that marks a table for the cluster at `scheduler`, or for `workers` new local processes.

    With neither, the function returns the table as it is.
    """
    if scheduler is None and workers is None:
        yield lambda rows: rows
        return
    if scheduler is not None and workers is not None:
        raise InputError("give the address of a scheduler or a number of local workers, not both")
    if workers is not None:
        check_count("workers", workers)
    try:
        import distributed
    except ImportError:
        raise DeviceError("a cluster needs Dask: pip install 'dask[array,distributed]'") from None
    with ExitStack() as stack:
        address = scheduler if workers is None else stack.enter_context(local_cluster(workers, n_threads))
        try:
            client = stack.enter_context(distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
        except (ValueError, TypeError) as error:
            raise InputError(f"{scheduler!r} is not a scheduler's address, such as tcp://host:8786 ({error})") from None
        except OSError as error:
            cause = error.__cause__ or error
            raise DeviceError(
                f"no Dask scheduler answers at {scheduler}; is `dask scheduler` running? ({cause})"
            ) from None
        yield lambda rows: ClusterShards(rows if isinstance(rows, Shards) else Shards([Shard.of(rows)]), client)


def local_cluster(workers: int, n_threads: int | None = None) -> Any:
    """Worker processes that share the threads, listen on loopback only and serve no dashboard."""
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=max(1, (n_threads or CPU_COUNT) // max(workers, 1)),
        host=LOOPBACK,
        dashboard_address=None,
        worker_dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
        memory_limit=0,  # Dask would count the pages of mapped files; the `memory` option bounds the rest
        silence_logs=logging.CRITICAL,
    )
