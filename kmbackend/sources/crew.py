"""Which worker holds which pieces of the input, and calls to all of them that outlive the loss of one."""

import asyncio
import concurrent.futures
import pkgutil
import time
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Future, KilledWorker, wait
from distributed.client import ClosedClientError

import kmbackend
from kmbackend.errors import DeviceError
from kmbackend.sources.shards import Shards
from kmbackend.sources.worker import Call, Forgotten, Post, Refusal, serve

POLL_SECONDS = 0.5  # how often a wait looks whether its workers are alive
PATIENCE_SECONDS = 30.0  # with no worker at all
ATTEMPTS = 4  # at one call
SLACK = 1.1  # a piece stays where it is until that worker has this much of its fair share


@dataclass(frozen=True)
class Worker:
    address: str
    host: str
    threads: int
    memory_limit: int | None


@dataclass(eq=False)
class Group:
    """Pieces that are on one worker."""

    worker: Worker
    places: list[int]  # among all pieces
    post: Future


def roster(client: Any) -> list[Worker]:
    """The cluster's workers, after a wait if it has none."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := _ask(client.sync, client.scheduler.identity, n_workers=-1)["workers"]):
        if time.monotonic() > deadline:
            raise DeviceError(f"the Dask scheduler at {client.scheduler.address} has no workers; start `dask worker`")
        time.sleep(POLL_SECONDS / 5)
    return [Worker(name, info["host"], info["nthreads"], info["memory_limit"]) for name, info in sorted(found.items())]


def _ask(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return method(*args, **kwargs)
    except (OSError, ClosedClientError) as error:
        raise DeviceError(f"the connection to the Dask scheduler was lost ({error})") from None


class Crew:
    """A piece is the future of a chunk, or `Shards` that a worker is sent or reads for itself.

    Tasks are pinned to their workers, so nothing moves between calls. When a worker is lost, its pieces are shared
    among the others, Dask computes its chunks again, and the call is repeated for them alone.
    """

    def __init__(self, client: Any, pieces: list[Any], sizes: list[int], send: bool = False):
        self.client, self.pieces, self.sizes, self.send = client, pieces, sizes, send
        self.groups: list[Group] = []
        self.neighbours: Counter[str] = Counter()  # workers on each host
        self._check_installed()
        self._place(list(range(len(pieces))))

    def _check_installed(self) -> None:
        roster(self.client)
        found = _ask(self.client.run, pkgutil.resolve_name, "kmbackend:__version__", on_error="return")
        for address, version in found.items():
            if version != kmbackend.__version__ and not isinstance(version, OSError):
                raise DeviceError(f"the worker at {address} needs kmbackend {kmbackend.__version__}; it has: {version}")

    def recount(self, rows: tuple[int, ...]) -> None:
        """Take each piece's true number of rows, and call no more on a group that has none."""
        self.sizes = list(rows)
        self.groups = [group for group in self.groups if any(rows[place] for place in group.places)]

    def call(self, request: Callable[[Group, bool], Call]) -> list[Any]:
        """Each group's answer to `request(group, in_full)`, which is asked in full if its worker lacks some state."""
        answers, pending = [], dict.fromkeys(self.groups, False)
        for _ in range(2 * ATTEMPTS):
            futures = {
                group: self._submit(group.worker, serve, group.post, request(group, full))
                for group, full in pending.items()
            }
            results, pending = self._collect(futures), {}
            for group, result in results.items():
                if isinstance(result, Refusal):
                    raise result.error
                if isinstance(result, Forgotten):
                    pending[group] = True
                else:
                    answers.append(result)
            if lost := [group for group in futures if group not in results]:
                self.groups = [group for group in self.groups if group not in lost]
                pending |= dict.fromkeys(
                    self._place(sorted(place for group in lost for place in group.places if self.sizes[place])), True
                )
            if not pending:
                return answers
        raise DeviceError("Dask workers keep stopping, perhaps for lack of memory; see their logs, or lower `memory`")

    def _submit(self, worker: Worker, function: Callable[..., Any], *args: Any) -> Future:
        key = f"kmbackend-{function.__name__.lower()}-{uuid.uuid4().hex}"
        return _ask(self.client.submit, function, *args, key=key, workers=[worker.address])

    def _collect(self, futures: dict[Group, Future]) -> dict[Group, Any]:
        """The results of the groups whose workers live to give them."""

        async def gather(wanted: list[Future]) -> Any:
            return await self.client.gather(wanted, asynchronous=True)

        while futures:
            # A plain gather has no time limit, and a task that is pinned to a lost worker would wait for ever.
            fetching = asyncio.run_coroutine_threadsafe(gather(list(futures.values())), self.client.loop.asyncio_loop)
            while not concurrent.futures.wait([fetching], POLL_SECONDS).done:
                alive = _ask(self.client.nthreads)
                if stranded := [future for group, future in futures.items() if group.worker.address not in alive]:
                    _ask(self.client.cancel, stranded)
            try:
                return dict(zip(futures, fetching.result(), strict=True))
            except (CancelledError, KilledWorker):
                if not any(map(_abandoned, futures.values())):
                    raise
                futures = {group: future for group, future in futures.items() if not _abandoned(future)}
        return {}

    def _place(self, places: list[int]) -> list[Group]:
        """Share out these pieces evenly, leaving each chunk on the worker that has it if that one is not full."""
        holders = self._holders(places)
        workers = {worker.address: worker for worker in roster(self.client)}
        self.neighbours = Counter(worker.host for worker in workers.values())
        fair = SLACK * sum(self.sizes) / sum(worker.threads for worker in workers.values())
        loads = dict.fromkeys(workers, 0.0)  # for each thread
        for group in self.groups:
            if group.worker.address in loads:
                loads[group.worker.address] += sum(self.sizes[place] for place in group.places) / group.worker.threads
        chosen: dict[str, list[int]] = {}

        def give(place: int, address: str) -> None:
            chosen.setdefault(address, []).append(place)
            loads[address] += self.sizes[place] / workers[address].threads

        homeless = []
        for place in places:
            home = min(workers.keys() & holders.get(place, ()), key=loads.__getitem__, default=None)
            if home and (loads[home] == 0 or loads[home] + self.sizes[place] / workers[home].threads <= fair):
                give(place, home)
            else:
                homeless.append(place)
        for place in sorted(homeless, key=lambda place: -self.sizes[place]):
            give(place, min(loads, key=loads.__getitem__))
        groups = [self._group(workers[address], sorted(own)) for address, own in chosen.items()]
        self.groups += groups
        return groups

    def _holders(self, places: list[int]) -> dict[int, Any]:
        """The workers that have each of these chunks, once they are computed."""
        futures = {place: self.pieces[place] for place in places if isinstance(self.pieces[place], Future)}
        while not all(future.done() for future in futures.values()):
            roster(self.client)
            with suppress(TimeoutError, CancelledError):
                wait(list(futures.values()), timeout=POLL_SECONDS)
        for place, future in futures.items():
            if _abandoned(future):
                raise DeviceError(f"chunk {place} of X was lost with a Dask worker, and cannot be computed again")
            if future.status == "error":
                future.result()
        found = _ask(self.client.who_has, list(futures.values())) if futures else {}
        return {place: found.get(future.key, ()) for place, future in futures.items()}

    def _group(self, worker: Worker, places: list[int]) -> Group:
        pieces = [self.pieces[place] for place in places]
        if isinstance(pieces[0], Future):
            return Group(worker, places, self._submit(worker, Post, places, pieces))
        post = Post(places, [Shards.of(piece.load()) for piece in pieces] if self.send else pieces)
        return Group(worker, places, _ask(self.client.scatter, post, workers=[worker.address], hash=False))

    def close(self) -> None:
        """Let go of the futures, so that the workers free their memory."""
        self.groups, self.pieces = [], []


def _abandoned(future: Future) -> bool:
    return future.status == "cancelled" or (future.status == "error" and isinstance(future.exception(), KilledWorker))
