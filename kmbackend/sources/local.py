"""Opening a source in this process: one block if the memory plan has room for it, and else a stream."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np

from kmbackend.backends import devices
from kmbackend.backends.protocol import Backend
from kmbackend.backends.transfer import Home, gpu_index, home_of, to_host
from kmbackend.numerics.sparsity import is_sparse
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
from kmbackend.sources.memory import DevicePlan, MemoryPlan, plan_memory
from kmbackend.sources.request import Request
from kmbackend.sources.shards import Shards
from kmbackend.sources.source import MemorySource, Source
from kmbackend.sources.streaming.block_cache import BlockCache, Segment, within_reach
from kmbackend.sources.streaming.card import CardSource
from kmbackend.sources.streaming.source import StreamedSource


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
