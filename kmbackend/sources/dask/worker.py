"""What runs on a Dask worker: a cache of its blocks, and Lloyd states that the client can always have rebuilt."""

import math
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import iadd
from typing import Any

import numpy as np
from dask.sizeof import sizeof
from distributed import get_worker

from kmbackend.backends import devices
from kmbackend.backends.protocol import Centers, Geometry, Matrix, Totals
from kmbackend.backends.transfer import gpu_index
from kmbackend.errors import DeviceError, InputError
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.numerics.lazy import cached_property
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.sources.arrays import stored_bytes, stored_values
from kmbackend.sources.batch import Batch
from kmbackend.sources.columns import columns_in_use
from kmbackend.sources.dask.chunks import as_shard, outline
from kmbackend.sources.memory import Footprint, plan_worker_memory
from kmbackend.sources.shards import Shard, Shards
from kmbackend.sources.streaming.block_cache import BlockCache, Segment
from kmbackend.sources.streaming.state import BlockStates, clusters_of, packed


class StateLost(Exception):
    """The worker lacks the state that a call relies on: ask again in full."""


class ChunkMoved:
    """The answer of a worker from which Dask has taken a chunk: find where the chunks are now."""


class ChunkKey:
    """A chunk that stays in the worker's own store, and is read from there on each pass."""

    def __init__(self, key: Any):
        self.key = key


@dataclass(frozen=True)
class ErrorReply:
    """An error for the user. It travels as an answer, so that the worker logs no traceback."""

    error: Exception


@dataclass(frozen=True)
class WorkerConfig:
    """All that a worker needs to load its pieces."""

    starts: list[int]
    weights: list[np.ndarray | None]
    dtype: np.dtype
    columns: np.ndarray | None
    geometry: Geometry
    device: str
    threads: int
    work: float  # for each stored value
    fitting: bool
    memory: Any  # the option
    memory_limit: int | None  # Dask's
    neighbours: int  # the workers on this host


@dataclass(frozen=True)
class RunCenters:
    """The centers of some runs, laid end to end."""

    runs: list[int]
    values: np.ndarray
    drift: np.ndarray


@dataclass(frozen=True)
class StateVersion:
    """How far the client's Lloyd state has come."""

    name: str
    offsets: np.ndarray
    exact_sum: ExactSum
    number: int  # its count of assignments
    others: frozenset[str]  # the states that still exist
    history: RunCenters | None  # each run's centers at its last assignment, when asked in full


class Call:
    """A method of `WorkerState` and its arguments. It is a plain object, so that Dask does not search it for keys."""

    def __init__(self, config: WorkerConfig | None, method: str, *args: Any):
        self.config = config
        self.method = method
        self.args = args


@dataclass
class Replica:
    """One worker's part of a Lloyd state of the client."""

    blocks: BlockStates
    centers: Centers
    version: int = 0


def serve(state: "WorkerState", call: Call) -> Any:
    """The one task of a call on one worker."""
    if any(isinstance(piece, ChunkKey) and piece.key not in get_worker().data for piece in state.pieces):
        return ChunkMoved()
    try:
        with state.lock:
            if call.config:
                state.configure(call.config)
            with state.active():
                return getattr(state, call.method)(*call.args)
    except StateLost:
        return StateLost()
    except (InputError, DeviceError) as error:
        return ErrorReply(error)
    except MemoryError as error:
        cause = f" ({error})" if str(error) else ""
        return ErrorReply(DeviceError(f"a Dask worker ran out of memory{cause}; lower `memory` or k"))


class WorkerState:
    """One worker's pieces. All else here is a cache, which is left behind if Dask moves or spills the object."""

    def __init__(self, places: list[int], pieces: list[Any]):
        self.places = places
        self.pieces = pieces
        self.lock = threading.Lock()
        self._cache: BlockCache | None = None
        self._replicas: dict[str, Replica] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerState, (self.places, self.pieces)

    @cached_property
    def _tables(self) -> list[Shards]:
        return [_as_table(piece, place) for place, piece in zip(self.places, self.pieces, strict=True)]

    def survey(self) -> tuple[list[tuple[int, Shard]], np.ndarray]:
        """Each piece's place and outline, and the columns that the sparse ones use."""
        tables = self._tables
        blocks = (block for table in tables if table.sparse for block in table.blocks())
        used = columns_in_use(blocks, max(table.shape[1] for table in tables))
        return [(place, outline(table, place)) for place, table in zip(self.places, tables, strict=True)], used

    def configure(self, config: WorkerConfig) -> None:
        segments = [
            Segment(start, Shards(table.parts, table.shape[1], config.dtype), weights)
            for start, table, weights in zip(config.starts, self._tables, config.weights, strict=True)
            if len(table)
        ]
        if self._cache or not segments:
            return
        work = config.work * sum(stored_values(segment.table) for segment in segments)
        first = segments[0].table.parts[0]
        gpu = gpu_index(first.read()) if first.storage == "held" else None
        with ExitStack() as stack:
            sparse = segments[0].table.sparse
            backend = devices.choose(config.device, config.threads, work, gpu, config.fitting, sparse=sparse)
            stack.enter_context(backend)
            plan = plan_worker_memory(backend, config.memory, config.fitting, config.memory_limit, config.neighbours)
            self._cache = BlockCache(plan, config.geometry, segments, config.columns)
            stack.callback(self._cache.close)
            weakref.finalize(self, stack.pop_all().close)

    @property
    def cache(self) -> BlockCache:
        if self._cache is None:
            raise StateLost
        return self._cache

    def active(self) -> AbstractContextManager[Any]:
        """A context for work on the blocks' device, if there is one yet."""
        return nullcontext() if self._cache is None else self._cache.backend.active()

    def report(self) -> tuple[str, Footprint, float]:
        return self.cache.backend.name, self.cache.footprint, self.cache.plan.spare

    def map(self, function: Callable[..., Any], *args: Any) -> list[tuple[int, Any]]:
        return self.cache.map(function, *args)

    def stored(self, ids: np.ndarray) -> list[tuple[int, Matrix]]:
        return self.cache.stored(ids)

    def batch_totals(self, batch: Batch, function: Callable[..., Totals], *args: Any) -> Totals | None:
        """This worker's part of `Source.batch_totals`, on the host; None if it has none of the rows."""
        cache = self.cache
        chosen = (batch.ids(block.start, block.n) for block in cache.blocks)
        parts = (function(cache.rows(index), ids, *args) for index, ids in enumerate(chosen) if len(ids))
        totals = next(parts, None)
        if totals is None:
            return None
        totals = reduce(iadd, parts, totals)
        host = cache.backend.to_host
        return Totals(totals.exact_sum, np.array(host(totals.sums)), np.array(host(totals.cluster_weights)))

    def assign(self, version: StateVersion, latest: RunCenters) -> tuple[np.ndarray, np.ndarray]:
        """The sums and cluster weights of these runs over this worker's rows."""
        replica = self._replica(version, lag=1)
        found = self._apply(replica, latest)
        replica.version = version.number
        return found

    def over_blocks(self, version: StateVersion, how: str, function: Callable[..., Any], *args: Any) -> Any:
        """`map` or `fold` over the blocks' Lloyd states."""
        onto = self.cache.backend.asarray
        moved = (Centers(onto(a.values), a.offsets, onto(a.drift)) if isinstance(a, Centers) else a for a in args)
        return getattr(self._replica(version, lag=0).blocks, how)(function, *moved)

    def _replica(self, version: StateVersion, lag: int) -> Replica:
        """This worker's part of the client's Lloyd state, at most `lag` assignments behind."""
        cache = self.cache
        clusters = int(version.offsets[-1])
        self._replicas = {name: kept for name, kept in self._replicas.items() if name in version.others}
        replica = self._replicas.get(version.name)
        behind = version.number - (replica.version if replica else 0)
        if behind > lag and version.history is None:
            raise StateLost
        if behind > lag or replica is None:
            centers = Centers(cache.backend.zeros((clusters, cache.d)), version.offsets, cache.backend.zeros(clusters))
            replica = self._replicas[version.name] = Replica(
                BlockStates(cache, version.offsets, version.exact_sum), centers
            )
            if version.history:
                self._apply(replica, version.history)
                replica.version = version.number
        return replica

    def _apply(self, replica: Replica, latest: RunCenters) -> tuple[np.ndarray, np.ndarray]:
        backend = self.cache.backend
        centers = replica.centers
        for span, place in packed(clusters_of(centers.offsets, latest.runs)):
            centers.values[span, ...] = backend.asarray(latest.values[place])
            centers.drift[span] = backend.asarray(latest.drift[place])
        live = np.isin(np.arange(len(centers.offsets) - 1), latest.runs)
        totals = replica.blocks.assign(centers, backend.asarray(live))
        return backend.to_host(totals.sums), backend.to_host(totals.cluster_weights)


def chunk_sizes(keys: list[Any], dask_worker: Any) -> dict[Any, float]:
    """The bytes of the chunks that this worker has. A spilled one has shown that it does not fit."""
    store = dask_worker.data
    in_memory = getattr(store, "memory", store)
    return {key: _size(in_memory[key]) if key in in_memory else math.inf for key in keys if key in store}


def _size(chunk: Any) -> int:
    """Older releases of Dask do not see the size of a sparse array."""
    return stored_bytes(chunk) if is_sparse(chunk) and chunk.ndim == 2 else int(sizeof(chunk))


def _as_table(piece: Any, place: int) -> Shards:
    if isinstance(piece, Shards):
        return piece
    if isinstance(piece, ChunkKey):
        read = partial(_read_chunk, get_worker().data, piece.key)
        return Shards([replace(outline(read(), place), read=read)])
    return Shards([as_shard(piece, place)])


def _read_chunk(store: Any, key: Any) -> Any:
    """A spilled chunk is read where it lies. Brought back into the store, it would push another out to the disk."""
    with suppress(KeyError):
        return getattr(store, "disk", store)[key]
    return store[key]
