"""Rows on the workers of a Dask cluster. An iteration sends them centers and gets back sums."""

import uuid
import weakref
from collections.abc import Callable
from functools import reduce
from operator import add, iadd, itemgetter
from typing import Any, Self, TypeVar

import numpy as np
from distributed import futures_of

from kmbackend.backends import devices
from kmbackend.backends.protocol import Array, Centers, LloydState, Matrix, Totals
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.sources.arrays import as_weights, check_table, stored_values
from kmbackend.sources.batch import Batch
from kmbackend.sources.budget import budget_for
from kmbackend.sources.columns import kept_columns
from kmbackend.sources.dask.group import Share, WorkerGroup
from kmbackend.sources.dask.scheduler import list_workers
from kmbackend.sources.dask.worker import Call, RunCenters, StateVersion, WorkerConfig
from kmbackend.sources.request import Request
from kmbackend.sources.shards import ClusterShards, Shards, stack
from kmbackend.sources.source import ByRow, Source
from kmbackend.sources.streaming.state import MultiBlockState, clusters_of, packed

T = TypeVar("T")

PIECES_PER_WORKER = 4
SENT_BYTES = 256 << 20  # a table up to this size is sent over the network when that helps


class DaskSource(Source):
    """Centers and samples stay with the client, on its CPU; each worker chooses its own device."""

    def __init__(self, workers: WorkerGroup, request: Request):
        self.workers = workers
        self.request = request
        self.geometry = request.geometry
        self.states: weakref.WeakValueDictionary[str, DaskState] = weakref.WeakValueDictionary()
        self._copy: Source | None = None
        found, used = zip(*workers.call(lambda share, in_full: Call(None, "survey")), strict=True)
        outline = _in_order(found)
        table = Shards(outline)
        check_table(table)
        self.n, self.n_features = table.shape
        self.dtype = table.dtype
        self.sparse = table.sparse
        self.counts = tuple(map(len, outline))
        self._size = table.nbytes
        self._starts = np.cumsum([0, *self.counts]).tolist()
        self.sample_weight = as_weights(request.sample_weight, self.n)
        self.columns = kept_columns(used, self.n_features, request.keep) if table.sparse else None
        self.d = self.n_features if self.columns is None else len(self.columns)
        workers.recount(self.counts)
        reports = self.call(lambda share, in_full: ("report",), configure=True)
        names, self._footprints, spares = zip(*reports, strict=True)
        self._device = ", ".join(sorted(set(names)))
        self.spare = min(spares)
        self.notes = (f"the rows were on {len(names)} Dask worker{'s' * (len(names) > 1)}",)
        work = stored_values(table) * request.work
        self.backend = devices.choose_cpu(request.options.n_threads, work, request.fitting)

    @classmethod
    def of_array(cls, X: Any, client: Any, request: Request) -> Self:
        """A Dask array whose chunks are whole rows. The workers keep them until the source is closed."""
        X = client.persist(X)
        futures = {future.key: future for future in futures_of(X)}
        pieces = [futures[key] for (key,) in X.__dask_keys__()]
        return cls(WorkerGroup(client, pieces, [int(n) if n > 0 else 1 for n in X.chunks[0]]), request)

    @classmethod
    def of_shards(cls, table: ClusterShards, request: Request) -> Self:
        """Workers read large files for themselves. Small tables, and rows in this process's memory, are sent."""
        pieces = table.cut(table.nbytes / len(list_workers(table.client)) / PIECES_PER_WORKER)
        small = table.nbytes <= min(SENT_BYTES, budget_for(request.options.memory, table.nbytes))
        send = small or any(shard.storage == "held" for shard in table.parts)
        return cls(WorkerGroup(table.client, pieces, [len(piece) for piece in pieces], send), request)

    def call(self, request: Callable[[Share, bool], tuple[Any, ...]], configure: bool = False) -> list[Any]:
        """Each share's answer to the `WorkerState` method and arguments that `request(share, in_full)` gives."""
        return self.workers.call(
            lambda share, in_full: Call(self._config(share) if in_full or configure else None, *request(share, in_full))
        )

    def _spans(self, share: Share) -> list[tuple[int, int]]:
        return [(self._starts[place], self.counts[place]) for place in share.places]

    def _config(self, share: Share) -> WorkerConfig:
        options = self.request.options
        weights = self.sample_weight
        worker = share.worker
        return WorkerConfig(
            starts=[start for start, _ in self._spans(share)],
            weights=[None if weights is None else weights[start : start + n] for start, n in self._spans(share)],
            dtype=self.dtype,
            columns=self.columns,
            geometry=self.geometry,
            device=options.device,
            threads=min(worker.threads, options.n_threads or worker.threads),
            work=self.request.work,
            fitting=self.request.fitting,
            memory=options.memory,
            memory_limit=worker.memory_limit,
            neighbours=self.workers.neighbours[worker.host] or 1,
        )

    @property
    def device(self) -> str:
        return self._device

    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        def request(share: Share, in_full: bool) -> tuple[Any, ...]:
            return "map", function, *(arg.only(self._spans(share)) if isinstance(arg, ByRow) else arg for arg in args)

        return _in_order(self.call(request))

    def stored(self, ids: np.ndarray) -> Matrix:
        def request(share: Share, in_full: bool) -> tuple[Any, ...]:
            own = (ids[slice(*np.searchsorted(ids, [start, start + n]))] for start, n in self._spans(share))
            return "stored", np.concatenate(list(own))

        return stack(_in_order(self.call(request)))

    def batch_totals(self, batch: Batch, function: Callable[..., Totals], *args: Any) -> Totals:
        found = self.call(lambda share, in_full: ("batch_totals", batch, function, *args))
        totals: Totals = reduce(iadd, filter(None, found))
        return totals

    def nearby(self) -> Source:
        if self._copy is None and self._size <= min(SENT_BYTES, self.spare):
            self._copy = self.subset(np.arange(self.n), self.sample_weight)
        return self._copy or self

    def track(self, offsets: np.ndarray, brief: bool = False) -> LloydState:
        return DaskState(self, offsets, self.rough_sum if brief else self.exact_sum)

    def batch_share(self, k: int) -> float:
        return float(max(footprint.share(k, self.d, self.exact_sum.limbs) for footprint in self._footprints))

    def close(self) -> None:
        self.workers.close()
        self.backend.close()


class DaskState(MultiBlockState):
    """Remembers each run's centers at its last assignment, from which any worker can rebuild its labels."""

    source: DaskSource

    def __init__(self, source: DaskSource, offsets: np.ndarray, exact_sum: ExactSum):
        super().__init__(source, offsets, exact_sum)
        self._name = uuid.uuid4().hex
        self._version = 0
        self._last = Centers(np.zeros((offsets[-1], source.d)), offsets, np.zeros(offsets[-1]))
        self._assigned: set[int] = set()
        source.states[self._name] = self

    def _centers_of(self, runs: list[int]) -> RunCenters:
        spans = clusters_of(self.offsets, runs)
        last = self._last
        return RunCenters(runs, *(np.concatenate([each[span] for span in spans]) for each in (last.values, last.drift)))

    def _call(self, method: str, *args: Any) -> list[Any]:
        def request(share: Share, in_full: bool) -> tuple[Any, ...]:
            history = self._centers_of(sorted(self._assigned)) if in_full and self._assigned else None
            others = frozenset(self.source.states)
            return (
                method,
                StateVersion(self._name, self.offsets, self.totals.exact_sum, self._version, others, history),
                *args,
            )

        return self.source.call(request)

    def assign(self, centers: Centers, live: Array) -> None:
        runs = self.runs(live)
        if not runs:
            return
        spans = clusters_of(self.offsets, runs)
        for span in spans:
            self._last.values[span] = centers.values[span]
            self._last.drift[span] = centers.drift[span]
        self._version += 1
        self._assigned.update(runs)
        sums, cluster_weights = (
            reduce(add, parts) for parts in zip(*self._call("assign", self._centers_of(runs)), strict=True)
        )
        for span, place in packed(spans):
            self.totals.sums[span] = sums[place]
            self.totals.cluster_weights[span] = cluster_weights[place]

    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        return _in_order(self._call("over_blocks", "map", function, *args))

    def fold(self, function: Callable[..., T], *args: Any) -> T:
        total: T = reduce(add, self._call("over_blocks", "fold", function, *args))
        return total


def _in_order(answers: Any) -> list[Any]:
    """The results in the workers' lists of (number, result), by number."""
    return [result for _, result in sorted((pair for answer in answers for pair in answer), key=itemgetter(0))]
