"""Projecting rows on components, for the step behind `--svd` and for `svd` itself."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmbackend.dataset import Dataset
from kmbackend.features.blocks import blocks, float_type
from kmbackend.features.step import Step
from kmbackend.numerics.blas import one_blas_thread
from kmbackend.sources.budget import require


@dataclass(frozen=True, eq=False)
class Project(Step):
    """``rows @ components.T``, summed in float64."""

    components: np.ndarray
    """Of shape (dimensions, kept columns)."""

    def apply(self, dataset: Dataset, notes: list[str]) -> np.ndarray:
        n = dataset.rows.shape[0]
        dtype = float_type(dataset.rows)
        require(n * len(self.components) * dtype.itemsize, "the projection", "give fewer rows or a smaller --svd")
        basis = np.ascontiguousarray(self.components.T, np.float64)
        with one_blas_thread():
            return project(blocks(dataset.rows), n, basis, dtype)

    def stored(self) -> dict[str, Any]:
        return {"components": self.components}


def project(
    tiles: Iterable[Any], n: int, basis: Any, dtype: Any, finish: Callable[[Any], np.ndarray] = np.asarray
) -> np.ndarray:
    """The product of `n` rows, which come in tiles, with `basis`. `finish` brings each piece to the host."""
    result = np.empty((n, basis.shape[1]), dtype)
    at = 0
    for tile in tiles:
        result[at : at + tile.shape[0]] = finish(tile @ basis)
        at += tile.shape[0]
    return result
