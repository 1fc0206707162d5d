"""Dask arrays: on a cluster's workers if there is a client, else streamed through this process."""

import math
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np

from kmbackend.errors import InputError
from kmbackend.sources.arrays import check_table
from kmbackend.sources.budget import budget_for
from kmbackend.sources.opening import Request, open_local
from kmbackend.sources.shards import Shard, Shards, Spread
from kmbackend.sources.source import Source

PERSISTED_SHARE = 0.5  # of the workers' memory; beyond it, Dask would soon spill the chunks


@contextmanager
def open_distributed(X: Any, request: Request) -> Iterator[Source]:
    """A source for a Dask collection, or for shards that are marked for a cluster."""
    if isinstance(X, Spread):
        from kmbackend.sources.cluster import ClusterSource

        with closing(ClusterSource.of_shards(X, request)) as source:
            yield source
        return
    X = by_rows(X)
    client, held = _client(X)
    if client is None:
        table, chunks = _oversized(X, budget_for(request.options.memory, _size(X)) / 4) or _computed(X)
        opened = open_local(table, request)
    else:
        from kmbackend.sources.cluster import ClusterSource

        if not held and (lazy := _oversized(X, PERSISTED_SHARE * _cluster_memory(client))):
            opened, chunks = closing(ClusterSource.of_shards(Spread(lazy[0], client), request)), lazy[1]
        else:
            spread = ClusterSource.of_array(X, client, request)
            opened, chunks = closing(spread), spread.counts
    with opened as local_or_spread:
        local_or_spread.chunks = chunks
        yield local_or_spread


def by_rows(X: Any) -> Any:
    """A Dask array or DataFrame as an array whose chunks are whole rows."""
    X = X.to_dask_array() if hasattr(X, "to_dask_array") else X
    if X.dtype != object or X.ndim != 2:
        check_table(X)
    if math.isnan(X.shape[1]):
        raise InputError("the number of columns of X is unknown; call X.compute_chunk_sizes() first")
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def _client(X: Any) -> tuple[Any, bool]:
    """The client to compute X with, if there is one, and whether X depends on data that its workers hold."""
    if "distributed" not in sys.modules:
        return None, False
    from distributed import default_client, futures_of

    if futures := futures_of(X):
        return futures[0].client, True
    try:
        client = default_client()
    except ValueError:
        return None, False
    return None if client.asynchronous else client, False


def _cluster_memory(client: Any) -> float:
    from kmbackend.sources.crew import roster

    return sum(worker.memory_limit or math.inf for worker in roster(client))


def _size(X: Any) -> float:
    """The bytes of X if it is dense."""
    return math.inf if math.isnan(X.nbytes) else X.nbytes


def _oversized(X: Any, room: float) -> tuple[Shards, tuple[int, ...]] | None:
    """If X takes more than `room`, its chunks as shards that are computed when read, and their lengths."""
    import dask

    if _size(X) <= room:
        return None
    chunks = X.to_delayed().ravel().tolist()
    # What an array declares of its chunks is often wrong when they are sparse, so look at each.
    found = dask.compute(*(dask.delayed(_describe)(chunk, place) for place, chunk in enumerate(chunks)))
    shards = [
        Shard(name, shape, dtype, partial(_compute, chunk), nnz)
        for chunk, (name, shape, dtype, nnz) in zip(chunks, found, strict=True)
    ]
    table = Shards(shards)
    return (table, tuple(map(len, shards))) if table.nbytes > room else None


def _computed(X: Any) -> tuple[Shards, tuple[int, ...]]:
    import dask

    shards = [as_shard(chunk, place) for place, chunk in enumerate(dask.compute(*X.to_delayed().ravel()))]
    return Shards(shards), tuple(map(len, shards))


def as_shard(chunk: Any, place: int) -> Shard:
    return Shard.holding(chunk, f"chunk {place} of X")


def _describe(chunk: Any, place: int) -> tuple[str, tuple[int, int], np.dtype, int | None]:
    shard = as_shard(chunk, place)
    return shard.name, shard.shape, shard.dtype, shard.nnz


def _compute(chunk: Any) -> Any:
    return chunk.compute(scheduler="synchronous")
