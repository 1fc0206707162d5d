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
    stored_bytes,
    stored_values,
    to_host,
)
from kmbackend.sources.budget import PASSING_BYTES, ROW_BYTES, budget_for, format_size, free_memory
from kmbackend.sources.columns import kept_columns, narrow, used_columns
from kmbackend.sources.shards import Shards, Spread
from kmbackend.sources.shelf import Limits, Segment, Shelf
from kmbackend.sources.source import MemorySource, Source
from kmbackend.sources.streamed import StreamedSource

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


def geometry_of(options: Options) -> Geometry:
    if options.metric == "manhattan":
        center: Literal["mean", "median"] = "mean" if options.center == "mean" else "median"
        return Geometry("manhattan", center, bool(options.normalize))
    if options.metric == "euclidean":
        return Geometry("euclidean", "mean", bool(options.normalize))
    return Geometry("cosine", "mean", True)


def is_dask(X: Any) -> bool:
    return "dask" in sys.modules and hasattr(type(X), "__dask_graph__")


def open_source(
    X: Any,
    options: Options,
    sample_weight: Any = None,
    *,
    centres: float = 1,
    keep: np.ndarray | None = None,
    fitting: bool = False,
) -> AbstractContextManager[Source]:
    """Check X and put it on a device.

    `centres` is how many centres the job will score at once, which helps to choose the device. `keep` names
    columns of sparse input that must stay even if no row uses them. `fitting` says that there will be many passes.
    """
    work = centres * (MANHATTAN_WORK if options.metric == "manhattan" else 1)
    request = Request(options, geometry_of(options), sample_weight, work, keep, fitting)
    if isinstance(X, Spread) or is_dask(X):
        from kmbackend.sources.chunks import open_distributed

        return open_distributed(X, request)
    return open_local(X, request)


@contextmanager
def open_local(X: Any, request: Request) -> Iterator[Source]:
    options, gpu = request.options, gpu_index(X)
    with _on_card(gpu):
        table = X if isinstance(X, Shards) else as_numbers(X)
        check_table(table)
        (n, width), size = table.shape, stored_bytes(table)
        weights = as_weights(request.sample_weight, n)
        sparse = hasattr(table, "tocsr")  # and so already in memory, where blocks of it would be copies
        budget = (
            math.inf if gpu is not None or (sparse and options.memory is None) else budget_for(options.memory, size)
        )
        work = stored_values(table) * request.work
        with closing(devices.choose(options.device, options.n_threads, work, gpu, request.fitting)) as backend:
            room = None if gpu is not None else getattr(backend, "room", lambda: None)()
            if size + (ROW_BYTES + PASSING_BYTES) * n > min(budget, room or math.inf) / 2:
                with closing(_stream(Shards.of(table), weights, backend, budget, request)) as source:
                    yield source
                return
            matrix, columns = table.load() if isinstance(table, Shards) else as_matrix(table), None
            if hasattr(matrix, "tocsr"):
                columns = kept_columns([used_columns(matrix)], width, request.keep)
                matrix = narrow(matrix, columns)
            if gpu is not None and backend.name == "cpu":
                matrix = to_host(matrix)
            spare = budget / 4 if backend.name == "cpu" else math.inf
            backend.cache_bytes = spare
            yield MemorySource(backend.load(matrix, weights, request.geometry), weights, width, columns, gpu, spare)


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
    source.notes = (
        f"the rows were streamed in {len(shelf.blocks)} blocks, within {format_size(shelf.budget)} of memory",
    )
    return source
