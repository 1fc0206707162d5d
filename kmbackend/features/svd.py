"""Truncated SVD by subspace iteration. It only multiplies by the rows, so sparse input stays sparse."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from kmbackend.backends.protocol import Array, Rows
from kmbackend.engine.randomness import stream
from kmbackend.errors import InputError
from kmbackend.features.projection import project
from kmbackend.numerics.blas import one_blas_thread
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.costs import unit_rows
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.options import Options, check_count
from kmbackend.sources import Source, open_source
from kmbackend.sources.budget import require
from kmbackend.sources.fallback import cpu_fallback

OVERSAMPLING = 20
PASSES = 6
TILE = 1 << 21  # dense values widened to float64 at a time
SHIFT = 1e-13  # above the rounding of a Gram matrix, so that it has a Cholesky factor at any rank


@dataclass(frozen=True, eq=False)
class Projection:
    """Rows in the space of their leading right singular vectors."""

    rows: Any = field(repr=False)  # `X @ components.T`, at unit length under cosine; float64 if X is, else float32
    components: np.ndarray = field(repr=False)  # (n_components, n_features) orthonormal float64 rows, on the host
    singular_values: np.ndarray
    metric: str

    def transform(self, X: Any, *, device: str = "auto") -> Any:
        """New rows in the same space."""
        return self._transform(X, Options(self.metric, device=device))

    @cpu_fallback
    def _transform(self, X: Any, options: Options) -> Any:
        with _open(X, options, len(self.components)) as source:
            expected = self.components.shape[1]
            if source.n_features != expected:
                raise InputError(f"X has {source.n_features} features, but the projection is expecting {expected}")
            return _project(source, source.narrow(self.components))


def svd(
    X: Any,
    n_components: int = 100,
    metric: str = "euclidean",
    *,
    random_state: Any = 0,
    device: str = "auto",
    memory: int | str | None = None,
) -> Projection:
    """Reduce X to `n_components` columns, or as many as it has rows or columns in use. X is not centered (as in LSA).

    `metric` is the one that the rows will be clustered by. Under cosine, rows are scaled to unit length before and
    after.
    """
    return _svd(X, n_components, Options(metric, random_state=random_state, device=device, memory=memory))


@cpu_fallback
def _svd(X: Any, n_components: int, options: Options) -> Projection:
    with _open(X, options, n_components) as source:
        components, values = _decompose(source, n_components, options.draw_seed())
        return Projection(_project(source, components), _widen(components, source), values, options.metric)


def truncated_svd(X: Any, n_components: int, **options: Any) -> np.ndarray:
    """Only the `components` of `svd`. `options` are those of a fit; the metric, seed, device and memory matter."""
    options.setdefault("random_state", 0)
    return _components(X, n_components, Options(**options))


@cpu_fallback
def _components(X: Any, n_components: int, options: Options) -> np.ndarray:
    with _open(X, options, n_components) as source:
        return _widen(_decompose(source, n_components, options.draw_seed())[0], source)


@contextmanager
def _open(X: Any, options: Options, n_components: int) -> Iterator[Source]:
    check_count("the number of SVD components", n_components)
    with open_source(X, options, centers=n_components) as source, one_blas_thread():
        source.check()
        yield source


def _decompose(source: Source, wanted: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Components on the columns in use, and their singular values."""
    wanted = min(wanted, source.n, source.d)
    width = min(wanted + OVERSAMPLING, source.d)
    require(8 * 5 * source.d * width, f"an SVD of {source.d} columns to {wanted}", "ask for fewer components")
    basis = stream(seed, "svd").standard_normal((source.d, width))
    for _ in range(PASSES if width < source.d else 0):
        basis = _spread(reduce(add, source.map(_gram_times, basis)))
    basis = np.linalg.qr(basis).Q
    squares, rotation = np.linalg.eigh(basis.T @ reduce(add, source.map(_gram_times, basis)))
    components = rotation.T[::-1][:wanted] @ basis.T
    peaks = np.take_along_axis(components, np.abs(components).argmax(axis=1, keepdims=True), axis=1)
    components *= np.sign(peaks)
    return components, np.sqrt(np.maximum(squares[::-1][:wanted], 0))


def _spread(basis: np.ndarray) -> np.ndarray:
    """Nearly orthonormal columns with the same span: a shifted Cholesky QR, which is far quicker than Householder's."""
    peaks = np.maximum(basis.max(axis=0), -basis.min(axis=0))
    basis /= np.where(peaks > 0, peaks, 1.0)
    gram = basis.T @ basis
    gram += np.eye(len(gram)) * (SHIFT * max(np.trace(gram), 1.0))
    return np.asarray(basis @ np.linalg.inv(np.linalg.cholesky(gram)).T)


def _tiles(rows: Rows) -> Iterator[tuple[slice, Any]]:
    """The block in float64, in pieces that multiply with dense arrays."""
    if is_sparse(rows.matrix):
        yield slice(0, rows.n), rows.matrix.astype(np.float64, copy=False)
    else:
        for part in spans(rows.n, rows.d, TILE if rows.backend.memory.free() is None else rows.backend.memory.tile):
            yield part, rows.xp.astype(rows.matrix[part, :], rows.xp.float64, copy=False)


def _gram_times(rows: Rows, basis: np.ndarray) -> np.ndarray:
    """`X.T @ X @ basis`, for rows as the metric sees them."""
    right = rows.backend.asarray(np.ascontiguousarray(basis))
    total = 0.0
    for part, tile in _tiles(rows):
        image = tile @ right
        if rows.scale is not None:
            image *= rows.scale[part][:, None] ** 2
        total = total + tile.T @ image
    return rows.backend.to_host(total)


def _times(rows: Rows, basis: np.ndarray, dtype: type) -> np.ndarray:
    def finish(image: Array) -> np.ndarray:
        return rows.backend.to_host(unit_rows(rows.xp, image) if rows.geometry.unit else image)

    tiles = (tile for _, tile in _tiles(rows))
    return project(tiles, rows.n, rows.backend.asarray(basis), dtype, finish)


def _project(source: Source, components: np.ndarray) -> Array:
    dtype = np.float64 if source.dtype.itemsize > 4 else np.float32
    return source.give_back(np.concatenate(source.map(_times, np.ascontiguousarray(components.T), dtype)))


def _widen(components: np.ndarray, source: Source) -> np.ndarray:
    if source.columns is None:
        return components
    require(8 * len(components) * source.n_features, f"an SVD of {source.n_features} columns", "drop the unused ones")
    wide = np.zeros((len(components), source.n_features))
    wide[:, source.columns] = components
    return wide
