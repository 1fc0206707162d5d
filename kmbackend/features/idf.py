"""The step that weights terms by their inverse document frequency."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kmbackend.dataset import Dataset
from kmbackend.errors import InputError
from kmbackend.features.blocks import blocks, mapped
from kmbackend.features.step import Step


@dataclass(frozen=True, eq=False)
class Idf(Step):
    """Multiplies counts by ln(rows / document frequency), and then scales rows to unit length."""

    weights: np.ndarray

    @classmethod
    def learn(cls, dataset: Dataset) -> "Idf":
        n, width = dataset.rows.shape
        frequencies = np.zeros(width)
        for block in blocks(dataset.rows):
            frequencies += np.bincount(block.indices, minlength=width)
        occurs = frequencies > 0
        weights = np.zeros(width)
        weights[occurs] = np.log(n / frequencies[occurs])
        if not weights.any():
            raise InputError(f"every term is in every row of {dataset.name}, so IDF leaves nothing; give --no-idf")
        return cls(weights)

    def apply(self, dataset: Dataset, notes: list[str]) -> Any:
        return mapped(dataset.rows, partial(self._weighted, dataset.name), np.float32)

    def stored(self) -> dict[str, Any]:
        return {"idf": self.weights}

    def _weighted(self, name: str, rows: Any) -> Any:
        """Worked in float64 and kept in float32."""
        if not ((rows.data >= 0) & (rows.data < np.float64(1e100))).all():
            raise InputError(f"{name} holds values that are negative or too large to be counts; give --no-idf")
        row_of = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
        values = rows.data * self.weights[rows.indices]
        norms = np.sqrt(np.bincount(row_of, values * values))
        result = rows.copy()
        result.data = (values / np.where(norms > 0, norms, 1)[row_of]).astype(np.float32)
        result.eliminate_zeros()
        return result
