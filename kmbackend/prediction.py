"""Comparing rows with centers that are already known."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from kmbackend.backends import devices
from kmbackend.backends.plain import within
from kmbackend.backends.protocol import Array, Geometry, Rows
from kmbackend.backends.transfer import Home, home_of, send_back, to_host
from kmbackend.display import html_of
from kmbackend.engine.runs import joined
from kmbackend.errors import InputError
from kmbackend.fitting import total_weight
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.metrics import METRICS
from kmbackend.options import Options
from kmbackend.sources import ByRow, Source, geometry_of, open_source
from kmbackend.sources.arrays import LARGEST, as_matrix
from kmbackend.sources.columns import used_columns
from kmbackend.sources.fallback import cpu_fallback, fallback_notes
from kmbackend.sources.opening import is_dask
from kmbackend.sources.usable import check_lengths

TILE_DISTANCES = 1 << 21  # held in float64 at once
UNIT_TOLERANCE = 1e-9  # a center this close to unit length is used as it is, so that a fit's labels come back


@dataclass(frozen=True, eq=False)
class Assignment:
    """Where each row falls, on the host. Under `cosine-similarity`, distances are similarities.

    A zero row under cosine has -1 and NaN throughout, and so has the runner-up when there is one center.
    From `apply_model` on pandas or Polars data, the arrays are Series.
    """

    labels: np.ndarray
    distance: np.ndarray
    runner_up: np.ndarray
    margin: np.ndarray  # how much farther the runner-up is
    device: str = "cpu"
    notes: tuple[str, ...] = ()  # why a card gave way to the CPU, if it did
    gaps: np.ndarray | None = None  # the number of gaps in each row, if a table had any

    def table(self) -> Any:
        """A pandas DataFrame with these values for each row."""
        import pandas

        columns = {name: values for name, values in vars(self).items() if hasattr(values, "shape")}
        index = self.labels.index if isinstance(self.labels, pandas.Series) else None
        table = pandas.DataFrame({name: np.asarray(values) for name, values in columns.items()}, index)
        return table.rename(columns={"labels": "cluster"})

    def _repr_html_(self) -> str:
        return html_of(self.table())


@cpu_fallback
def predict(X: Any, centers: Any, options: Options) -> Any:
    """The index of each row's nearest center. `centers` is dense or CSR, with as many columns as X."""
    if is_dask(X):
        return _lazily(predict, X, centers, options, lambda dtype, k: np.empty(0, np.int32))
    with _open(X, centers, options) as (source, narrow):
        return _gathered(source, source.map(_labels, narrow))


def predict_small_batch(
    X: Any,
    centers: Any,
    metric: str,
    normalize: bool,
    device: str = "auto",
    n_threads: int | None = None,
    memory: int | str | None = None,
) -> np.ndarray | None:
    """`predict` in microseconds, for a few rows in a process that keeps asking. None for any other case."""
    if not (type(X) is type(centers) is np.ndarray and X.ndim == centers.ndim == 2):
        return None
    label = devices.choose_labeller(device)
    if label is None:
        return None
    return label(_checked_geometry(metric, normalize, n_threads, memory), X, centers)


@lru_cache(typed=True)
def _checked_geometry(metric: str, normalize: bool, n_threads: Any, memory: Any) -> Geometry:
    return geometry_of(Options(metric, normalize=normalize, n_threads=n_threads, memory=memory))


@cpu_fallback
def transform(X: Any, centers: Any, options: Options) -> Any:
    """The distance from each row to each center: float32 for float32 rows, else float64."""
    if is_dask(X):
        return _lazily(transform, X, centers, options, lambda dtype, k: np.empty((0, k), _distance_type(dtype)))
    with _open(X, centers, options) as (source, narrow):
        return _gathered(source, source.map(_distances, narrow, options.metric, _distance_type(source.dtype)))


@cpu_fallback
def objective(X: Any, centers: Any, options: Options, sample_weight: Any = None) -> float:
    """The weighted sum of the rows' costs at their nearest centers, or of their similarities."""
    with _open(X, centers, options, sample_weight) as (source, narrow):
        labels, costs = joined(source.checked_map(_weighted_cost, narrow))
        if METRICS[options.metric].similarity:
            return total_weight(labels, source.sample_weight) - float(costs.sum())
        return float(costs.sum())


@cpu_fallback
def assign(X: Any, centers: Any, options: Options, known: np.ndarray | None = None) -> Assignment:
    """Each row's nearest and second-nearest center, and how far they are. The nearest, if `known`, save a pass."""
    with _open(X, centers, options) as (source, narrow):
        given = None if known is None else ByRow(known)
        labels, near, runner_up, margin = joined(source.checked_map(_two_nearest, narrow, options.metric, given))
        return Assignment(labels, near, runner_up, margin, source.device, fallback_notes(options))


@contextmanager
def _open(X: Any, centers: Any, options: Options, sample_weight: Any = None) -> Iterator[tuple[Source, np.ndarray]]:
    centers = as_matrix(to_host(centers), "the centres")
    keep = None if isinstance(X, np.ndarray) else used_columns(centers)
    with open_source(X, options, sample_weight, centers=centers.shape[0], keep=keep) as source:
        _check_width(source.n_features, centers)
        yield source, _usable(source.narrow(centers), source.geometry.metric)


def _gathered(source: Source, blocks: list[Any]) -> Any:
    """The blocks' results as one. A block that has none holds a value that cannot be used, which the error names."""
    if any(block is None for block in blocks):
        source.check()
    return source.give_back(joined([(block,) for block in blocks])[0])


def _check_width(width: int, centers: Any) -> None:
    if width != centers.shape[1]:
        raise InputError(f"X has {width} features, but the model is expecting {centers.shape[1]}")


def _usable(centers: np.ndarray, metric: str) -> np.ndarray:
    """Centers that a user may have set: finite, and of unit length under cosine."""
    if not -LARGEST <= centers.min() <= centers.max() <= LARGEST:
        raise InputError(f"the centres have a NaN, an infinity or a value beyond {LARGEST:g}")
    if metric != "cosine":
        return centers
    lengths = np.sqrt(np.einsum("ij,ij->i", centers, centers))[:, None]
    return centers / np.where((lengths > 0) & (np.abs(lengths - 1) > UNIT_TOLERANCE), lengths, 1.0)


def _lazily(function: Callable[..., Any], X: Any, centers: Any, options: Options, like: Callable[..., Any]) -> Any:
    """A Dask array that applies `function` chunk by chunk. `like(dtype, k)` is its result for no rows."""
    from kmbackend.sources.dask.chunks import by_rows

    X = by_rows(X)
    centers = as_matrix(to_host(centers), "the centres")
    _check_width(X.shape[1], centers)
    empty = like(X.dtype, centers.shape[0])
    # Dask's own threads take one chunk each.
    task = _ChunkTask(function, centers, replace(options, n_threads=1), empty, home_of(X._meta))
    shape = {"chunks": (X.chunks[0], empty.shape[1:])} if empty.ndim == 2 else {"drop_axis": 1}
    meta = send_back(np.empty((0,) * empty.ndim, empty.dtype), task.home)
    return X.map_blocks(task, dtype=empty.dtype, meta=meta, **shape)


@dataclass(frozen=True, eq=False)
class _ChunkTask:
    function: Callable[..., Any]
    centers: Any
    options: Options
    empty: np.ndarray
    home: Home | None  # that of the chunks that X declares

    def __call__(self, chunk: Any, block_id: tuple[int, ...] = (0,)) -> Any:
        try:
            result = self.function(chunk, self.centers, self.options) if chunk.shape[0] else self.empty
        except InputError as error:
            raise InputError(f"in chunk {block_id[0]}: {error}") from None
        # An array's chunks need not be what it declares, but ours are.
        if self.home is None:
            return to_host(result)
        return send_back(result, home_of(chunk) or self.home) if home_of(result) is None else result


def _distance_type(dtype: np.dtype) -> type:
    return np.float32 if dtype == np.float32 else np.float64


def _as_distance(xp: Any, costs: Array, metric: str) -> Array:
    if metric == "euclidean":
        return xp.sqrt(costs)
    return 1.0 - costs if METRICS[metric].similarity else costs


def _labels(rows: Rows, centers: np.ndarray) -> Any:
    with np.errstate(all="ignore"):
        check_lengths(rows)
        labels = rows.nearest(centers, limit=LARGEST)
    return None if labels is None else rows.backend.to_host(labels)


def _distances(rows: Rows, centers: np.ndarray, metric: str, dtype: type) -> np.ndarray | None:
    with np.errstate(all="ignore"):
        if dtype == np.float32 and (lengths := rows.lengths(centers)) is not None:
            return rows.backend.to_host(1 - lengths if METRICS[metric].similarity else lengths)
        check_lengths(rows)
        if not within(rows, LARGEST):
            return None
    backend = rows.backend
    out = np.empty((rows.n, len(centers)), dtype)
    for part in spans(rows.n, len(centers), TILE_DISTANCES if backend.memory.free() is None else backend.memory.tile):
        ids = None if part == slice(0, rows.n) else np.arange(part.start, part.stop)
        out[part] = backend.to_host(_as_distance(rows.xp, rows.distances(centers, ids), metric))
    return out


def _weighted_cost(rows: Rows, centers: np.ndarray) -> tuple[np.ndarray, ...]:
    labels = rows.nearest(centers)
    return rows.backend.to_host(labels), np.array([float(rows.xp.sum(rows.costs(centers, labels) * rows.weights))])


def _two_nearest(rows: Rows, centers: np.ndarray, metric: str, known: np.ndarray | None) -> tuple[np.ndarray, ...]:
    host = rows.backend.to_host
    first, second, first_costs, second_costs = map(host, rows.nearest(centers, None, known, runner_up=True))
    near = np.where(first < 0, np.nan, _as_distance(np, first_costs, metric))
    far = np.where(second < 0, np.nan, _as_distance(np, second_costs, metric))
    return first, near, second, np.abs(far - near)
