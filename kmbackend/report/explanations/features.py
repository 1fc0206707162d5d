"""The terms or columns that set each cluster apart, from one pass over the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from kmbackend.backends.protocol import Rows
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.sources import ByRow, Source

TILE = 1 << 17  # values in a float64 copy of dense rows
PIECE_VALUES = 1 << 20
ROWS_A_CLUSTER = 128
MOST_PIECES = 256

Moments = tuple[Any, Any, Any]


@dataclass(frozen=True)
class Feature:
    """A term or column, with its mean in the cluster and over the rest of the clustered rows."""

    name: str
    column: int
    mean: float
    elsewhere: float


def distinctive(
    source: Source, labels: np.ndarray, sizes: np.ndarray, names: Sequence[str] | None, count: int
) -> list[tuple[Feature, ...]]:
    """For each cluster, up to `count` features, the most telling first. `source` is on the host.

    Sparse columns are terms, ranked by how much their mean exceeds that of the other rows. Dense columns are ranked
    by that gap in standard deviations, either way, so that their units do not matter.
    """
    origin = source.stored(np.array([np.argmax(labels)]))
    origin = None if is_sparse(origin) else np.nan_to_num(origin[0].astype(np.float64))
    most = max(1, int(source.working_bytes // (32 * TILE)))
    sums, squares, gaps = reduce(_add, source.map(_moments, ByRow(labels), len(sizes), origin, most))
    total = np.asarray(sums.sum(axis=0)).ravel()
    n = int(sizes.sum())
    if origin is not None:
        filled = sizes[:, None] - gaps
        in_all = np.maximum(filled.sum(axis=0), 1)
        spread = np.sqrt(np.maximum(squares / in_all - (total / in_all) ** 2, 0))
        spread[spread == 0] = np.inf

    def features(cluster: int, size: int) -> tuple[Feature, ...]:
        if origin is None:
            stored = slice(*sums.indptr[cluster : cluster + 2])
            columns = sums.indices[stored]
            inside = sums.data[stored]
            here, others = size, n - size
        else:
            columns = np.arange(source.d)
            inside = sums[cluster]
            here, others = filled[cluster], in_all - filled[cluster]
        mean = inside / np.maximum(here, 1)
        elsewhere = (total[columns] - inside) / np.maximum(others, 1)
        if origin is None:
            contrast = mean - elsewhere
        else:  # a single cluster has nothing to differ from
            contrast = np.abs(mean - elsewhere) / spread * (np.minimum(here, others) > 0)
            mean = mean + origin
            elsewhere = elsewhere + origin
        if source.columns is not None:
            columns = source.columns[columns]
        top = [at for at in _smallest(-contrast, count).tolist() if contrast[at] > 0]
        return tuple(
            Feature(str(column if names is None else names[column]), column, float(mean[at]), float(elsewhere[at]))
            for at, column in zip(top, columns[top].tolist(), strict=True)
        )

    return [features(cluster, size) if size else () for cluster, size in enumerate(sizes.tolist())]


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` smallest values, in order, the earliest among equals."""
    if len(values) <= count:
        return np.argsort(values, kind="stable")
    places = np.flatnonzero(values <= np.partition(values, count)[count])
    return places[np.argsort(values[places], kind="stable")[:count]]


def _add(first: Moments, second: Moments) -> Moments:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


def _moments(rows: Rows, labels: np.ndarray, k: int, origin: np.ndarray | None, most: int) -> Moments:
    """Each cluster's column sums, each column's sum of squares, and each cluster's gaps in each column.

    Dense rows are summed about `origin`. Sparse rows have only the first.
    """
    if origin is None:
        from scipy.sparse import csr_array

        (clustered,) = np.nonzero(labels >= 0)
        members = csr_array((np.ones(len(clustered)), (labels[clustered], clustered)), shape=(k, rows.n))
        return (members @ rows.matrix).sorted_indices(), 0.0, 0
    # The pieces do not depend on the threads, and their sums take little memory beside their rows.
    size = max(PIECE_VALUES // rows.d, ROWS_A_CLUSTER * k, -(-rows.n // MOST_PIECES))
    pieces = [(rows.matrix[part], labels[part], k, origin) for part in spans(rows.n, 1, size)]
    return reduce(_add, rows.backend.executor.map(lambda piece: _dense_moments(*piece), pieces, most))


def _dense_moments(matrix: np.ndarray, labels: np.ndarray, k: int, origin: np.ndarray) -> Moments:
    sums = np.zeros((k, len(origin)))
    squares = np.zeros(len(origin))
    gaps: Any = 0
    # The narrowest type sorts in linear time.
    order = np.argsort(labels.astype(np.min_scalar_type(-k)), kind="stable")[np.count_nonzero(labels < 0) :]
    for part in spans(len(order), len(origin), TILE):
        tile = matrix.take(order[part], axis=0) - origin
        owners = labels[order[part]]
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        tile_squares = np.einsum("ij,ij->j", tile, tile)
        if np.isnan(tile_squares).any():
            missing = np.isnan(tile)
            gaps = gaps + np.zeros(sums.shape, np.int64)
            gaps[owners[starts]] += np.add.reduceat(missing, starts, dtype=np.int64)
            tile[missing] = 0
            tile_squares = np.einsum("ij,ij->j", tile, tile)
        for cluster, group in zip(owners[starts], np.split(tile, starts[1:]), strict=False):
            sums[cluster] += np.einsum("ij->j", group)
        squares += tile_squares
    return sums, squares, gaps
