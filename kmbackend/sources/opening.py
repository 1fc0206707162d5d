"""Choosing where a job's rows will be: in memory, streamed through it, or on a cluster."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

import numpy as np

from kmbackend.options import Options
from kmbackend.sources.arrays import unlabelled
from kmbackend.sources.fallback import fallback_notes
from kmbackend.sources.local import open_local
from kmbackend.sources.request import Request, geometry_of
from kmbackend.sources.shards import ClusterShards
from kmbackend.sources.source import Source

# How much longer the reference takes over a value when it cannot use a matrix product.
MANHATTAN_WORK = 8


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
    with _open(unlabelled(X), request) as source:
        source.notes += fallback_notes(options)
        yield source


def _open(X: Any, request: Request) -> AbstractContextManager[Source]:
    if isinstance(X, ClusterShards):
        from kmbackend.sources.dask.source import DaskSource

        return closing(DaskSource.of_shards(X, request))
    if is_dask(X):
        from kmbackend.sources.dask.opening import open_chunks

        return open_chunks(X, request)
    return open_local(X, request)
