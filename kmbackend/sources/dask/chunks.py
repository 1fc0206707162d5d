"""The chunks of a Dask array, as tables of whole rows."""

import math
from typing import Any

from kmbackend.errors import InputError
from kmbackend.sources.arrays import as_table, check_table
from kmbackend.sources.shards import Shard, Shards


def by_rows(X: Any) -> Any:
    """A Dask array or DataFrame as an array whose chunks are whole rows."""
    X = as_table(X)
    if X.dtype != object:
        check_table(X)
    if math.isnan(X.shape[1]):
        raise InputError("the number of columns of X is unknown; call X.compute_chunk_sizes() first")
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def as_shard(chunk: Any, place: int) -> Shard:
    return Shard.holding(chunk, f"chunk {place} of X")


def outline(chunk: Any, place: int) -> Shard:
    """A chunk's name, shape and type, without its rows."""
    rows = chunk if isinstance(chunk, Shards) else as_shard(chunk, place)
    return Shard(f"chunk {place} of X", rows.shape, rows.dtype, list, getattr(rows, "nnz", None))
