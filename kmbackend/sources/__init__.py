"""Where the rows are: `open_source` turns what a user holds into blocks on a device."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, Literal

import numpy as np

from kmbackend.backends import devices
from kmbackend.backends.protocol import Geometry
from kmbackend.options import Options
from kmbackend.sources.arrays import as_matrix, as_weights, drop_unused_columns, gpu_index, stored_values
from kmbackend.sources.memory import MemorySource
from kmbackend.sources.source import Source

__all__ = ["Source", "geometry_of", "open_source"]

# How much longer the reference takes over a value when it cannot use a matrix product.
MANHATTAN_WORK = 8


def geometry_of(options: Options) -> Geometry:
    if options.metric == "manhattan":
        center: Literal["mean", "median"] = "mean" if options.center == "mean" else "median"
        return Geometry("manhattan", center, bool(options.normalize))
    if options.metric == "euclidean":
        return Geometry("euclidean", "mean", bool(options.normalize))
    return Geometry("cosine", "mean", True)


@contextmanager
def open_source(
    X: Any, options: Options, sample_weight: Any = None, *, centres: float = 1, keep: np.ndarray | None = None
) -> Iterator[Source]:
    """Check X and put it on a device.

    `centres` is how many centres the job will score at once, which helps to choose the device. `keep` names
    columns of sparse input that must stay even if no row uses them.
    """
    matrix, geometry = as_matrix(X), geometry_of(options)
    shape, weights = matrix.shape, as_weights(sample_weight, matrix.shape[0])
    matrix, columns = drop_unused_columns(matrix, keep)
    work = stored_values(matrix) * centres * (MANHATTAN_WORK if geometry.metric == "manhattan" else 1)
    gpu = gpu_index(matrix)
    with closing(devices.choose(options.device, options.n_threads, work, gpu)) as backend:
        if gpu is not None and backend.name == "cpu":
            matrix = matrix.get()
        yield MemorySource(backend.load(matrix, weights, geometry), weights, shape[1], columns, gpu)
