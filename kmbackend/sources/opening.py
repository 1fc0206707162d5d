"""Choosing where a job's rows will be: in memory, streamed through it, or on a cluster."""

import math
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any, Literal, NamedTuple

import numpy as np

from kmbackend.backends import devices
from kmbackend.backends.protocol import Backend, Geometry
from kmbackend.options import Options
from kmbackend.sources.arrays import (
    as_matrix,
    as_numbers,
    as_weights,
    check_table,
    gpu_index,
    is_canonical,
    is_mapped,
    stored_bytes,
    stored_values,
    to_host,
)
from kmbackend.sources.budget import PASSING_BYTES, ROW_BYTES, budget_for, format_size, free_memory, screening_bytes
from kmbackend.sources.columns import kept_columns, narrow, used_columns
from kmbackend.sources.fallback import fallback_notes
from kmbackend.sources.shards import Shards, Spread
from kmbackend.sources.shelf import Limits, Segment, Shelf
from kmbackend.sources.source import MemorySource, Source
from kmbackend.sources.streamed import StreamedSource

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


def geometry_of(options: Options) -> Geometry:
    if options.metric == "manhattan":
        center: Literal["mean", "median"] = "mean" if options.center == "mean" else "median"
        return Geometry("manhattan", center, bool(options.normalize))
    if options.metric == "euclidean":
        return Geometry("euclidean", "mean", bool(options.normalize))
    return Geometry("cosine", "mean", True)


def is_dask(X: Any) -> bool:
    return "dask" in sys.modules and hasattr(type(X), "__dask_graph__")


@contextmanager
def open_source(
    X: Any,
    options: Options,
    sample_weight: Any = None,
    *,
    centres: float = 1,
    keep: np.ndarray | None = None,
    fitting: bool = False,
) -> Iterator[Source]:
    """Check X and put it on a device.

    `centres` is how many centres the job will score at once, which helps to choose the device. `keep` names
    columns of sparse input that must stay even if no row uses them. `fitting` says that there will be many passes.
    """
    work = centres * (MANHATTAN_WORK if options.metric == "manhattan" else 1)
    request = Request(options, geometry_of(options), sample_weight, work, keep, fitting)
    with _open(X, request) as source:
        source.notes += fallback_notes(options)
        yield source


def _open(X: Any, request: Request) -> AbstractContextManager[Source]:
    if isinstance(X, Spread):
        from kmbackend.sources.cluster import ClusterSource

        return closing(ClusterSource.of_shards(X, request))
    if is_dask(X):
        from kmbackend.sources.chunks import open_chunks

        return open_chunks(X, request)
    return open_local(X, request)


@contextmanager
def open_local(X: Any, request: Request) -> Iterator[Source]:
    """A source in this process."""
    options, gpu = request.options, gpu_index(X)
    with _on_card(gpu):
        table = X if isinstance(X, Shards) else as_numbers(X)
        check_table(table)
        weights, work = as_weights(request.sample_weight, table.shape[0]), stored_values(table) * request.work
        with devices.choose(options.device, options.n_threads, work, gpu, request.fitting, table.shape[0]) as backend:
            budget = math.inf if gpu is not None else budget_for(options.memory, stored_bytes(table))
            if gpu is not None or _fits(table, budget, backend.room(), request):
                yield _load(table, weights, backend, budget, request, gpu)
            else:
                with closing(_stream(Shards.of(table), weights, backend, budget, request)) as source:
                    yield source


def _fits(table: Any, budget: float, room: int | None, request: Request) -> bool:
    """Whether host rows can be one block, given the host's budget and the free memory of a card, if there is one."""
    n = table.shape[0]
    size = stored_bytes(table) + (ROW_BYTES + PASSING_BYTES) * n
    if room is not None and size > room / 2:
        return False
    if size + screening_bytes(table) <= 0.75 * budget or (hasattr(table, "tocsr") and request.options.memory is None):
        return True
    if not (isinstance(table, np.ndarray) and is_canonical(table)):
        return False
    # Such rows are read where they lie. One block gives up some sharing between runs, but needs no counting passes.
    cached = not is_mapped(table) or size < free_memory()
    return room is not None or (request.geometry.center == "median" and cached and MEDIAN_ROW_BYTES * n <= budget)


def _load(
    table: Any, weights: np.ndarray | None, backend: Backend, budget: float, request: Request, gpu: int | None
) -> MemorySource:
    matrix = table.load() if isinstance(table, Shards) else as_matrix(table, "X", backend)
    width, columns = table.shape[1], None
    if hasattr(matrix, "tocsr"):
        columns = kept_columns(map(used_columns, [matrix]), width, request.keep)
        matrix = narrow(matrix, columns)
    spare = math.inf
    if backend.name == "cpu":
        matrix, spare = to_host(matrix), budget / 4
        backend.cache_bytes = budget / 2
    return MemorySource(backend.load(matrix, weights, request.geometry), weights, width, columns, gpu, spare)


def _on_card(gpu: int | None) -> AbstractContextManager[Any]:
    if gpu is None:
        return nullcontext()
    from kmbackend.backends import cuda

    return cuda.current(gpu)


def _stream(
    table: Shards, weights: np.ndarray | None, backend: Backend, budget: float, request: Request
) -> StreamedSource:
    columns = kept_columns(map(used_columns, table.blocks()), table.shape[1], request.keep) if table.sparse else None
    free = free_memory()
    limits = Limits(budget if budget < math.inf else free / 2, free, request.fitting)
    shelf = Shelf(backend, request.geometry, [Segment(0, table, weights)], columns, limits)
    source = StreamedSource(shelf, table, weights)
    source.notes = (f"the rows were streamed in {len(shelf.blocks)} blocks, within {format_size(shelf.budget)}",)
    return source
