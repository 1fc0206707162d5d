"""Which workers of a Dask cluster can take tasks."""

import time
import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from distributed.client import ClosedClientError

from kmbackend.errors import DeviceError

POLL_SECONDS = 0.5  # how often a wait looks at its workers
PATIENCE_SECONDS = 30.0  # with no worker that could do the work


@dataclass(frozen=True)
class Worker:
    address: str
    host: str
    threads: int
    memory_limit: int | None
    running: bool  # a worker that is paused or retiring starts no task
    busy: bool  # with a task that it has started


def ask(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a method of a client."""
    try:
        return method(*args, **kwargs)
    except (OSError, ClosedClientError) as error:
        raise DeviceError(f"the connection to the Dask scheduler was lost ({error})") from None


def list_workers(client: Any) -> list[Worker]:
    """The workers that take tasks, after a wait if there is none."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    demand = None
    while True:
        workers = _workers(client)
        if running := [worker for worker in workers if worker.running]:
            return running
        if time.monotonic() > deadline:
            if workers:
                raise paused_error([worker.address for worker in workers])
            raise DeviceError(
                f"the Dask scheduler at {client.scheduler.address} has no workers after {PATIENCE_SECONDS:g} seconds; "
                "start `dask worker`, or give an adaptive cluster a minimum of one and wait for it"
            )
        if demand is None:  # an adaptive cluster starts workers only for a task that waits
            demand = ask(client.submit, int, key=f"kmbackend-demand-{uuid.uuid4().hex}")
        time.sleep(POLL_SECONDS / 5)


def paused_error(addresses: Collection[str]) -> DeviceError:
    return DeviceError(
        f"the job needs the Dask worker at {', '.join(sorted(addresses))}, which stays paused, as workers do near "
        "their memory limit; free its memory, raise its limit or add workers"
    )


class StallDetector:
    """Looks at the workers again and again, during one wait."""

    def __init__(self, client: Any, seconds: float):
        self.client = client
        self.seconds = seconds
        self._idle_since: dict[str, float] = {}

    def look(self) -> tuple[set[str], set[str]]:
        """The addresses of all workers, and of those that have been paused for `seconds` with no task in hand."""
        workers = _workers(self.client)
        now = time.monotonic()
        idle = (worker.address for worker in workers if not worker.running and not worker.busy)
        self._idle_since = {address: self._idle_since.get(address, now) for address in idle}
        stalled = {address for address, since in self._idle_since.items() if now - since >= self.seconds}
        return {worker.address for worker in workers}, stalled


def _workers(client: Any) -> list[Worker]:
    found = ask(client.sync, client.scheduler.identity, n_workers=-1)["workers"]
    return [
        Worker(
            address,
            info["host"],
            info["nthreads"],
            info["memory_limit"],
            running=info["status"] == "running",
            busy=bool(info["metrics"].get("task_counts", {}).get("executing")),
        )
        for address, info in sorted(found.items())
    ]
