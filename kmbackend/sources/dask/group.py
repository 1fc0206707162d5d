"""Which worker holds which pieces of the input, and calls to all of them that outlive the loss of one."""

import asyncio
import concurrent.futures
import math
import pkgutil
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from distributed import Future, KilledWorker
from distributed.client import ClosedClientError

from kmbackend.errors import DeviceError
from kmbackend.sources.dask.scheduler import (
    PATIENCE_SECONDS,
    POLL_SECONDS,
    StallDetector,
    Worker,
    ask,
    list_workers,
    paused_error,
)
from kmbackend.sources.dask.worker import (
    Call,
    ChunkKey,
    ChunkMoved,
    ErrorReply,
    StateLost,
    WorkerState,
    chunk_sizes,
    serve,
)
from kmbackend.sources.memory import CHUNKS_SHARE
from kmbackend.sources.shards import Shards
from kmbackend.version import __version__

STALL_SECONDS = 5.0  # before a paused worker's pieces go to others; Dask also pauses one briefly to spill
ATTEMPTS = 4  # at one call
SLACK = 1.1  # a piece stays where it is until that worker has this much of its fair share


@dataclass(eq=False)
class Share:
    """Pieces that are on one worker."""

    worker: Worker
    places: list[int]  # among all pieces
    state: Future | None  # its `WorkerState`; None if the worker left or paused before it got them


class WorkerGroup:
    """A piece is the future of a chunk, or `Shards` that a worker is sent or reads for itself.

    Tasks are pinned to their workers, so nothing moves between calls. When a worker is lost or stays paused, its
    pieces are shared among the others, Dask computes lost chunks again, and the call is repeated for them alone.
    """

    def __init__(self, client: Any, pieces: list[Any], sizes: list[int], send: bool = False):
        self.client = client
        self.pieces = pieces
        self.sizes = sizes
        self.send = send
        self.shares: list[Share] = []
        self.neighbours: Counter[str] = Counter()  # workers on each host
        self._check_installed()
        self._place(list(range(len(pieces))))

    def _check_installed(self) -> None:
        list_workers(self.client)
        found = ask(self.client.run, pkgutil.resolve_name, "kmbackend:__version__", on_error="return")
        for address, version in found.items():
            if version != __version__ and not isinstance(version, OSError):
                raise DeviceError(f"the worker at {address} needs kmbackend {__version__}; it has: {version}")

    def recount(self, rows: tuple[int, ...]) -> None:
        """Take each piece's true number of rows, and call no more on a share that has none."""
        self.sizes = list(rows)
        self.shares = [share for share in self.shares if any(rows[place] for place in share.places)]

    def call(self, request: Callable[[Share, bool], Call]) -> list[Any]:
        """Each share's answer to `request(share, in_full)`, which is asked in full if its worker lacks some state."""
        answers = []
        pending = dict.fromkeys(self.shares, False)
        for _ in range(2 * ATTEMPTS):
            futures = {
                share: self._submit(share.worker, serve, share.state, request(share, full))
                for share, full in pending.items()
                if share.state is not None
            }
            results = {
                share: found for share, found in self._collect(futures).items() if not isinstance(found, ChunkMoved)
            }
            lost = [share for share in pending if share not in results]
            pending = {}
            for share, result in results.items():
                if isinstance(result, ErrorReply):
                    raise result.error
                if isinstance(result, StateLost):
                    pending[share] = True
                else:
                    answers.append(result)
            if lost:
                self.shares = [share for share in self.shares if share not in lost]
                pending |= dict.fromkeys(
                    self._place(sorted(place for share in lost for place in share.places if self.sizes[place])), True
                )
            if not pending:
                return answers
        raise DeviceError(
            "Dask workers keep stopping or pausing, perhaps for lack of memory; see their logs, or lower `memory`"
        )

    def _submit(self, worker: Worker, function: Callable[..., Any], *args: Any) -> Future:
        key = f"kmbackend-{function.__name__.lower()}-{uuid.uuid4().hex}"
        return ask(self.client.submit, function, *args, key=key, workers=[worker.address])

    def _collect(self, futures: dict[Share, Future]) -> dict[Share, Any]:
        """The results of the shares whose workers live to give them."""

        async def gather(wanted: list[Future]) -> Any:
            return await self.client.gather(wanted, asynchronous=True)

        detector = StallDetector(self.client, STALL_SECONDS)
        while futures:
            # A plain gather has no time limit, and a task that is pinned to a lost worker would wait for ever.
            fetching = asyncio.run_coroutine_threadsafe(gather(list(futures.values())), self.client.loop.asyncio_loop)
            while not concurrent.futures.wait([fetching], POLL_SECONDS).done:
                alive, stalled = detector.look()
                usable = alive - stalled
                if stranded := [future for share, future in futures.items() if share.worker.address not in usable]:
                    ask(self.client.cancel, stranded)
            try:
                return dict(zip(futures, fetching.result(), strict=True))
            except (CancelledError, KilledWorker):
                if not any(map(_abandoned, futures.values())):
                    raise
                futures = {share: future for share, future in futures.items() if not _abandoned(future)}
        return {}

    def _place(self, places: list[int]) -> list[Share]:
        """New shares for these pieces. Chunks that would fill a worker stay in Dask's store, which spills them."""
        holders = self._holders(places)
        workers = {worker.address: worker for worker in list_workers(self.client)}
        chosen = self._share_out(places, holders, workers)
        streamed = bool(holders) and not self._fit(chosen, workers)
        if streamed:
            chosen, workers = self._leave(places)
        self.neighbours = Counter(worker.host for worker in workers.values())
        shares = [self._share(workers[address], sorted(own), streamed) for address, own in chosen.items()]
        self.shares += shares
        return shares

    def _share_out(
        self, places: list[int], holders: dict[int, Any], workers: dict[str, Worker]
    ) -> dict[str, list[int]]:
        """Even shares of these pieces, with each chunk on the worker that has it if that one is not full."""
        fair = SLACK * sum(self.sizes) / sum(worker.threads for worker in workers.values())
        loads = dict.fromkeys(workers, 0.0)  # for each thread
        for share in self.shares:
            if share.worker.address in loads:
                loads[share.worker.address] += sum(self.sizes[place] for place in share.places) / share.worker.threads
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
        return chosen

    def _fit(self, chosen: dict[str, list[int]], workers: dict[str, Worker]) -> bool:
        """Whether each worker can keep these chunks in memory, beside those that it has."""
        if not any(workers[address].memory_limit for address in chosen):
            return True
        keys = [piece.key for piece in self.pieces]
        found = ask(self.client.run, chunk_sizes, keys, on_error="ignore")
        nbytes = {key: size for sizes in found.values() for key, size in sizes.items()}
        for address, places in chosen.items():
            earlier = [place for share in self.shares if share.worker.address == address for place in share.places]
            size = sum(nbytes.get(self.pieces[place].key, 0) for place in places + earlier)
            if size > CHUNKS_SHARE * (workers[address].memory_limit or math.inf):
                return False
        return True

    def _leave(self, places: list[int]) -> tuple[dict[str, list[int]], dict[str, Worker]]:
        """Each chunk for a worker that has it, once those take tasks; and the workers."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            holders = self._holders(places)
            workers = {worker.address: worker for worker in list_workers(self.client)}
            stranded = [place for place in places if workers.keys().isdisjoint(holders[place])]
            if not stranded:
                break
            if time.monotonic() > deadline:
                raise paused_error({address for place in stranded for address in holders[place]})
            time.sleep(POLL_SECONDS)
        chosen: dict[str, list[int]] = {}
        for place in places:
            home = min(workers.keys() & holders[place], key=lambda address: len(chosen.get(address, ())))
            chosen.setdefault(home, []).append(place)
        return chosen, workers

    def _holders(self, places: list[int]) -> dict[int, Any]:
        """The workers that have each of these chunks, once they are computed."""
        futures = {place: self.pieces[place] for place in places if isinstance(self.pieces[place], Future)}
        detector = StallDetector(self.client, PATIENCE_SECONDS)
        while not all(future.done() for future in futures.values()):
            alive, stalled = detector.look()
            if not alive:
                list_workers(self.client)
            elif alive == stalled or (stalled and any(ask(self.client.processing, list(stalled)).values())):
                raise paused_error(stalled)  # Dask leaves a paused worker the tasks that it was given
            _wait(futures.values())
        for place, future in futures.items():
            if _abandoned(future):
                raise DeviceError(f"chunk {place} of X was lost with a Dask worker, and cannot be computed again")
            if future.status == "error":
                future.result()
        found = ask(self.client.who_has, list(futures.values())) if futures else {}
        return {place: found.get(future.key, ()) for place, future in futures.items()}

    def _share(self, worker: Worker, places: list[int], streamed: bool) -> Share:
        pieces = [self.pieces[place] for place in places]
        if isinstance(pieces[0], Future):
            chunks = [ChunkKey(piece.key) for piece in pieces] if streamed else pieces
            return Share(worker, places, self._submit(worker, WorkerState, places, chunks))
        state = WorkerState(places, [Shards.of(piece.load()) for piece in pieces] if self.send else pieces)
        try:
            sent = self.client.scatter(state, workers=[worker.address], hash=False, timeout=STALL_SECONDS)
        except (KeyError, OSError, ClosedClientError):  # if it was the scheduler that left, the next call says so
            sent = None
        return Share(worker, places, sent)

    def close(self) -> None:
        """Let go of the futures, so that the workers free their memory."""
        self.shares = []
        self.pieces = []


def _abandoned(future: Future) -> bool:
    return future.status == "cancelled" or (future.status == "error" and isinstance(future.exception(), KilledWorker))


def _wait(futures: Collection[Future]) -> None:
    """Until they are done, or for one poll. `distributed.wait` works only with the default client."""
    deadline = time.monotonic() + POLL_SECONDS
    for future in futures:
        while not future.done() and time.monotonic() < deadline:
            time.sleep(0.002)
