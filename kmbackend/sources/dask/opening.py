"""Dask arrays: on a cluster's workers if there is a client, else streamed through this process."""

import math
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from kmbackend.sources.budget import budget_for
from kmbackend.sources.dask.chunks import as_shard, by_rows, outline
from kmbackend.sources.local import open_local
from kmbackend.sources.memory import CHUNKS_SHARE, COMPUTED_SHARE
from kmbackend.sources.request import Request
from kmbackend.sources.shards import ClusterShards, Shard, Shards
from kmbackend.sources.source import Source


@contextmanager
def open_chunks(X: Any, request: Request) -> Iterator[Source]:
    """A source for a Dask array or DataFrame."""
    opened, chunks = _open(by_rows(X), request)
    with opened as source:
        source.chunks = chunks
        yield source


def _open(X: Any, request: Request) -> tuple[AbstractContextManager[Source], tuple[int, ...]]:
    client, held = _client(X)
    if client is None:
        shards = _oversized(X, COMPUTED_SHARE * budget_for(request.options.memory, _size(X))) or _computed(X)
        return open_local(Shards(shards), request), tuple(map(len, shards))
    from kmbackend.sources.dask.source import DaskSource

    lazy = None if held else _oversized(X, CHUNKS_SHARE * _cluster_memory(client))
    if lazy:
        return closing(DaskSource.of_shards(ClusterShards(Shards(lazy), client), request)), tuple(map(len, lazy))
    source = DaskSource.of_array(X, client, request)
    return closing(source), source.counts


def _client(X: Any) -> tuple[Any, bool]:
    """The client to compute X with, if there is one, and whether X depends on data that its workers hold."""
    if "distributed" not in sys.modules:
        return None, False
    from distributed import Client, futures_of

    if futures := futures_of(X):
        return futures[0].client, True
    try:
        client = Client.current()
    except ValueError:
        return None, False
    return None if client.asynchronous else client, False


def _cluster_memory(client: Any) -> float:
    from kmbackend.sources.dask.scheduler import list_workers

    return sum(worker.memory_limit or math.inf for worker in list_workers(client))


def _size(X: Any) -> float:
    """The bytes of X if it is dense."""
    return math.inf if math.isnan(X.nbytes) else X.nbytes


def _oversized(X: Any, room: float) -> list[Shard] | None:
    """If X takes more than `room`, its chunks as shards that are computed when they are read."""
    import dask

    if _size(X) <= room:
        return None
    chunks = X.to_delayed().ravel().tolist()
    # What an array declares of its chunks is often wrong when they are sparse, so look at each.
    found = dask.compute(*(dask.delayed(outline)(chunk, place) for place, chunk in enumerate(chunks)))
    shards = [replace(shard, read=partial(_compute, chunk)) for chunk, shard in zip(chunks, found, strict=True)]
    return shards if Shards(shards).nbytes > room else None


def _computed(X: Any) -> list[Shard]:
    import dask

    return [as_shard(chunk, place) for place, chunk in enumerate(dask.compute(*X.to_delayed().ravel()))]


def _compute(chunk: Any) -> Any:
    return chunk.compute(scheduler="synchronous")
