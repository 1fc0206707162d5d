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
    stored_bytes,
    stored_values,
)
from kmbackend.sources.budget import budget_for, format_size
from kmbackend.sources.columns import kept_columns, narrow, used_columns
from kmbackend.sources.fallback import fallback_notes
from kmbackend.sources.memory import DevicePlan, MemoryPlan, plan_memory
from kmbackend.sources.shards import Shards, Spread
from kmbackend.sources.source import MemorySource, Source
from kmbackend.sources.streaming.block_cache import BlockCache, Segment, within_reach
from kmbackend.sources.streaming.card import CardSource
from kmbackend.sources.streaming.source import StreamedSource

# How much longer the reference takes over a value when it cannot use a matrix product.
MANHATTAN_WORK = 8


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
        budget = math.inf if gpu is not None else budget_for(options.memory, stored_bytes(table))
        plan = plan_memory(backend, budget, request.fitting)
        in_place = gpu is not None and _stays(table, gpu, plan, request)
        if gpu is not None and not in_place:
            table = to_host(table)
        if in_place or plan.fits_whole(table, request.medians, limited=options.memory is not None):
            spare = plan.share_whole(table, request.medians, in_place)
            yield _load(table, weights, backend, spare, request, home)
        else:
            with closing(_stream(Shards.of(table), weights, plan.for_blocks(), request)) as source:
                source.home = home
                yield source


def _stays(table: Any, gpu: int, plan: MemoryPlan, request: Request) -> bool:
    """Whether rows on a card are used where they lie. If not, they go by way of the host, and can be streamed."""
    return isinstance(plan, DevicePlan) and plan.backend.device == gpu and plan.fits_in_place(table, request.medians)


def _load(
    table: Any, weights: np.ndarray | None, backend: Backend, spare: float, request: Request, home: Home | None
) -> MemorySource:
    matrix = within_reach(table, backend).load() if isinstance(table, Shards) else as_matrix(table, "X", backend)
    width = table.shape[1]
    columns = None
    if is_sparse(matrix):
        columns = kept_columns(map(used_columns, [matrix]), width, request.keep)
        matrix = narrow(matrix, columns)
    return MemorySource(backend.load(matrix, weights, request.geometry), weights, width, columns, home, spare)


def _stream(table: Shards, weights: np.ndarray | None, plan: MemoryPlan, request: Request) -> StreamedSource:
    table = within_reach(table, plan.backend)
    columns = kept_columns(map(used_columns, table.blocks()), table.shape[1], request.keep) if table.sparse else None
    cache = BlockCache(plan, request.geometry, [Segment(0, table, weights)], columns)
    if isinstance(plan, DevicePlan):
        open_cpu = partial(devices.choose_cpu, request.options.n_threads, stored_values(table) * request.work)
        source: StreamedSource = CardSource(cache, table, weights, open_cpu)
    else:
        source = StreamedSource(cache, table, weights)
    source.notes = (f"the rows were streamed in {len(cache.blocks)} blocks, within {format_size(plan.size)}",)
    return source
