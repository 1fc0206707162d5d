"""Truncated SVD by subspace iteration. It only multiplies by the rows, so sparse input stays sparse."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kmbackend.backends.protocol import Array, Rows
from kmbackend.backends.reference import is_sparse
from kmbackend.backends.reference.arithmetic import spans
from kmbackend.engine.randomness import stream
from kmbackend.errors import InputError
from kmbackend.options import Options, check_count
from kmbackend.sources import Source, open_source
from kmbackend.sources.arrays import send_back

OVERSAMPLING = 20
PASSES = 6
TILE = 1 << 21  # dense values widened to float64 at a time
SHIFT = 1e-13  # above the rounding of a Gram matrix, so that it has a Cholesky factor at any rank


@dataclass(frozen=True, eq=False)
class Projection:
    """Rows in the space of their leading right singular vectors."""

    rows: Any = field(repr=False)  # `X @ components.T` in the library of X: float64 if X is, else float32
    components: np.ndarray = field(repr=False)  # (n_components, n_features) orthonormal float64 rows, on the host
    singular_values: np.ndarray

    def transform(self, X: Any, *, device: str = "auto") -> Any:
        """New rows in the same space."""
        with _open(X, Options(device=device), len(self.components)) as source:
            if source.n_features != (expected := self.components.shape[1]):
                raise InputError(f"X has {source.n_features} features, but the projection is expecting {expected}")
            return _project(source, source.narrow(self.components))


def svd(
    X: Any, n_components: int = 100, *, random_state: Any = 0, device: str = "auto", memory: int | str | None = None
) -> Projection:
    """Reduce X to `n_components` columns, or as many as it has rows or columns in use. X is not centred (as in LSA).

    Cluster `rows` with the metric that you would use for X; cosine scales them to unit length again.
    """
    options = Options(random_state=random_state, device=device, memory=memory)
    with _open(X, options, n_components) as source:
        components, values = _decompose(source, n_components, options.draw_seed())
        return Projection(_project(source, components), _widen(components, source), values)


def truncated_svd(X: Any, n_components: int, **options: Any) -> np.ndarray:
    """Only the `components` of `svd`. `options` are those of a fit; the seed, device and memory matter."""
    settings = Options(**{"random_state": 0} | options)
    with _open(X, settings, n_components) as source:
        return _widen(_decompose(source, n_components, settings.draw_seed())[0], source)


@contextmanager
def _open(X: Any, options: Options, n_components: int) -> Iterator[Source]:
    from threadpoolctl import threadpool_limits

    check_count("the number of SVD components", n_components)
    # BLAS adds in another order on another number of threads, and a seed must fix the result.
    with open_source(X, options, centres=n_components) as source, threadpool_limits(1, "blas"):
        source.check()
        yield source


def _decompose(source: Source, wanted: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Components on the columns in use, and their singular values."""
    wanted = min(wanted, source.n, source.d)
    width = min(wanted + OVERSAMPLING, source.d)
    basis = stream(seed, "svd").standard_normal((source.d, width))
    for _ in range(PASSES if width < source.d else 0):
        basis = _spread(sum(source.map(_gram_times, basis)))
    basis = np.linalg.qr(basis).Q
    squares, rotation = np.linalg.eigh(basis.T @ sum(source.map(_gram_times, basis)))
    components = rotation.T[::-1][:wanted] @ basis.T
    peaks = np.take_along_axis(components, np.abs(components).argmax(axis=1, keepdims=True), axis=1)
    return components * np.sign(peaks), np.sqrt(np.maximum(squares[::-1][:wanted], 0))


def _spread(basis: np.ndarray) -> np.ndarray:
    """Nearly orthonormal columns with the same span: a shifted Cholesky QR, which is far quicker than Householder's."""
    peaks = np.maximum(basis.max(axis=0), -basis.min(axis=0))
    basis /= np.where(peaks > 0, peaks, 1.0)
    gram = basis.T @ basis
    gram += np.eye(len(gram)) * (SHIFT * max(np.trace(gram), 1.0))
    return np.asarray(basis @ np.linalg.inv(np.linalg.cholesky(gram)).T)


def _tiles(rows: Rows) -> Iterator[Any]:
    """The block in float64, in pieces that multiply with dense arrays."""
    if is_sparse(rows.matrix):
        return iter([rows.matrix.astype(np.float64, copy=False)])
    parts = spans(rows.n, rows.d, max(TILE, rows.backend.tile))
    return (rows.xp.astype(rows.matrix[part, :], rows.xp.float64, copy=False) for part in parts)


def _gram_times(rows: Rows, basis: np.ndarray) -> np.ndarray:
    right = rows.backend.asarray(np.ascontiguousarray(basis))
    return rows.backend.to_host(sum(tile.T @ (tile @ right) for tile in _tiles(rows)))


def _times(rows: Rows, basis: np.ndarray, dtype: type) -> np.ndarray:
    right = rows.backend.asarray(basis)
    return np.concatenate([rows.backend.to_host(tile @ right).astype(dtype, copy=False) for tile in _tiles(rows)])


def _project(source: Source, components: np.ndarray) -> Array:
    dtype = np.float64 if source.dtype.itemsize > 4 else np.float32
    return send_back(np.concatenate(source.map(_times, np.ascontiguousarray(components.T), dtype)), source.gpu)


def _widen(components: np.ndarray, source: Source) -> np.ndarray:
    if source.columns is None:
        return components
    wide = np.zeros((len(components), source.n_features))
    wide[:, source.columns] = components
    return wide
