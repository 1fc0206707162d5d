"""Choosing where a job's rows will be: in memory, streamed through it, or on a cluster."""

import math
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kmbackend.backends import devices
from kmbackend.backends.backend import Backend
from kmbackend.backends.protocol import Geometry
from kmbackend.backends.transfer import Home, gpu_index, home_of, to_host
from kmbackend.numerics.metrics import METRICS, Center
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.options import Options
from kmbackend.sources.arrays import (
    as_matrix,
    as_numbers,
    as_weights,
    check_table,
    is_canonical,
    is_mapped,
    stored_bytes,
    stored_values,
)
from kmbackend.sources.budget import PASSING_BYTES, ROW_BYTES, budget_for, format_size, free_memory, screening_bytes
from kmbackend.sources.columns import kept_columns, narrow, used_columns
from kmbackend.sources.fallback import fallback_notes
from kmbackend.sources.shards import Shards, Spread
from kmbackend.sources.source import MemorySource, Source
from kmbackend.sources.streaming.block_cache import BlockCache, Limits, Segment, card_bytes, within_reach
from kmbackend.sources.streaming.card import CardSource
from kmbackend.sources.streaming.source import StreamedSource

# How much longer the reference takes over a value when it cannot use a matrix product.
MANHATTAN_WORK = 8
MEDIAN_ROW_BYTES = 128  # a row's share of the budget, at which one block has room for a run and its medians


class Request(NamedTuple):
    """What a caller of `open_source` asks for."""

    options: Options
    geometry: Geometry
    sample_weight: Any
    work: float  # for each stored value
    keep: np.ndarray | None
    fitting: bool

    @property
    def medians(self) -> bool:
        """Whether the job will find medians."""
        return self.fitting and self.geometry.center == "median"


def geometry_of(options: Options) -> Geometry:
    metric = METRICS[options.metric]
    center: Center = "mean" if options.center == "mean" else metric.centers[0]
    return Geometry(metric.cost, center, metric.unit or bool(options.normalize))


def is_dask(X: Any) -> bool:
    return "dask" in sys.modules and hasattr(type(X), "__dask_graph__")


@contextmanager
def open_source(
    X: Any,
    options: Options,
    sample_weight: Any = None,
    *,
    centers: float = 1,
    keep: np.ndarray | None = None,
    fitting: bool = False,
) -> Iterator[Source]:
    """Check X and put it on a device.

    `centers` is how many centers the job will score at once, which helps to choose the device. `keep` names
    columns of sparse input that must stay even if no row uses them. `fitting` says that there will be many passes.
    """
    work = centers * (MANHATTAN_WORK if options.metric == "manhattan" else 1)
    request = Request(options, geometry_of(options), sample_weight, work, keep, fitting)
    with _open(X, request) as source:
        source.notes += fallback_notes(options)
        yield source


def _open(X: Any, request: Request) -> AbstractContextManager[Source]:
    if isinstance(X, Spread):
        from kmbackend.sources.dask.source import DaskSource

        return closing(DaskSource.of_shards(X, request))
    if is_dask(X):
        from kmbackend.sources.dask.chunks import open_chunks

        return open_chunks(X, request)
    return open_local(X, request)


@contextmanager
def open_local(X: Any, request: Request) -> Iterator[Source]:
    """A source in this process."""
    options = request.options
    home = home_of(X)
    table = X if isinstance(X, Shards) else as_numbers(X)
    gpu = gpu_index(table)
    check_table(table)
    weights = as_weights(request.sample_weight, table.shape[0])
    work = stored_values(table) * request.work
    chosen = devices.choose(
        options.device, options.n_threads, work, gpu, request.fitting, table.shape[0], is_sparse(table)
    )
    with chosen as backend, backend.active():
        if gpu is not None and not _stays(table, gpu, backend, request):
            table = to_host(table)
        budget = math.inf if gpu is not None else budget_for(options.memory, stored_bytes(table))
        spare = _spare_on_card(table, backend, request)
        if gpu_index(table) is not None or _fits(table, budget, spare, request):
            yield _load(table, weights, backend, budget, spare, request, home)
        else:
            with closing(_stream(Shards.of(table), weights, backend, budget, request)) as source:
                source.home = home
                yield source


def _spare_on_card(table: Any, backend: Backend, request: Request) -> float | None:
    """What the rows as one block would leave of their half of a card's free memory. None if there is no card."""
    if (room := backend.room()) is None:
        return None
    return room / 2 - card_bytes(table, backend, request.medians) + (gpu_index(table) is not None) * stored_bytes(table)


def _stays(table: Any, gpu: int, backend: Backend, request: Request) -> bool:
    """Whether rows on a card are used where they lie. If not, they go by way of the host, and can be streamed."""
    room = backend.room()
    return room is not None and backend.device == gpu and backend.copy_bytes(table, request.medians) <= room / 2


def _fits(table: Any, budget: float, spare: float | None, request: Request) -> bool:
    """Whether host rows can be one block, given the host's budget and what they would leave on a card."""
    n = table.shape[0]
    size = stored_bytes(table) + (ROW_BYTES + PASSING_BYTES) * n
    if spare is not None and spare < 0:
        return False
    if size + screening_bytes(table) <= 0.75 * budget or (hasattr(table, "tocsr") and request.options.memory is None):
        return True
    if not (isinstance(table, np.ndarray) and is_canonical(table)):
        return False
    # Such rows are read where they lie. One block gives up some sharing between runs, but needs no counting passes.
    cached = not is_mapped(table) or size < free_memory()
    return spare is not None or (request.geometry.center == "median" and cached and MEDIAN_ROW_BYTES * n <= budget)


def _load(
    table: Any,
    weights: np.ndarray | None,
    backend: Backend,
    budget: float,
    spare_on_card: float | None,
    request: Request,
    home: Home | None,
) -> MemorySource:
    matrix = within_reach(table, backend).load() if isinstance(table, Shards) else as_matrix(table, "X", backend)
    width = table.shape[1]
    columns = None
    if hasattr(matrix, "tocsr"):
        columns = kept_columns(map(used_columns, [matrix]), width, request.keep)
        matrix = narrow(matrix, columns)
    backend.cache_bytes = budget / 2 if spare_on_card is None else max(spare_on_card, 0)
    spare = budget / 4 if spare_on_card is None else math.inf
    return MemorySource(backend.load(matrix, weights, request.geometry), weights, width, columns, home, spare)


def _stream(
    table: Shards, weights: np.ndarray | None, backend: Backend, budget: float, request: Request
) -> StreamedSource:
    table = within_reach(table, backend)
    columns = kept_columns(map(used_columns, table.blocks()), table.shape[1], request.keep) if table.sparse else None
    free = free_memory()
    limits = Limits(budget if budget < math.inf else free / 2, free, request.fitting)
    cache = BlockCache(backend, request.geometry, [Segment(0, table, weights)], columns, limits)
    if backend.room() is None:
        source = StreamedSource(cache, table, weights)
    else:
        open_cpu = partial(devices.choose_cpu, request.options.n_threads, stored_values(table) * request.work)
        source = CardSource(cache, table, weights, limits, open_cpu)
    source.notes = (f"the rows were streamed in {len(cache.blocks)} blocks, within {format_size(cache.budget)}",)
    return source
