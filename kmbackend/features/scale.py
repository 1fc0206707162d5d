"""The step that gives each column unit variance."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmbackend.dataset import Dataset
from kmbackend.errors import InputError, quoted
from kmbackend.features.blocks import blocks, float_type, in_memory, mapped
from kmbackend.features.step import Step
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.sources.budget import SMALL, require
from kmbackend.sources.shards import Shard, Shards


@dataclass(frozen=True, eq=False)
class Scale(Step):
    """``(rows - mean) / deviation``."""

    mean: np.ndarray | None
    """None for sparse rows, which stay sparse."""
    deviation: np.ndarray

    @classmethod
    def learn(cls, dataset: Dataset, complete: bool = True) -> "Scale":
        rows = dataset.rows
        mean = None
        with np.errstate(over="ignore", invalid="ignore"):
            if is_sparse(rows):
                deviation = _sparse_deviations(rows)
            else:
                mean, deviation = _dense_moments(rows, dataset.name) if complete else _moments_with_gaps(rows)
        if not np.isfinite(deviation).all():
            column = int(np.argmin(np.isfinite(deviation)))
            name = quoted(dataset.columns[column]) if dataset.columns else f"column {column + 1}"
            raise InputError(f"{dataset.name}: {name} holds numbers that are too large to scale")
        deviation[deviation == 0] = 1
        return cls(mean, deviation)

    def to(self, deviations: np.ndarray) -> "Scale":
        """The step that gives the columns these deviations instead of 1."""
        return Scale(self.mean, self.deviation / deviations)

    def apply(self, dataset: Dataset, notes: list[str]) -> Any:
        """A large memory map stays on disk, and is scaled as it is read."""
        rows = dataset.rows
        if is_sparse(rows) and self.mean is not None:
            size = 8 * rows.shape[0] * rows.shape[1]
            require(size, "centring sparse rows as the model's were", "give fewer rows at a time")
            rows = in_memory(rows, "centring").toarray()
        if isinstance(rows, np.memmap) and rows.nbytes > SMALL:
            rows = Shards([Shard.of(rows)])
        return mapped(rows, self._scaled, float_type(rows))

    def stored(self) -> dict[str, Any]:
        return {"mean": self.mean, "scale": self.deviation}

    def _scaled(self, rows: Any) -> Any:
        if is_sparse(rows):
            result = rows.copy()
            result.data /= self.deviation[rows.indices]
            return result
        result = np.empty(rows.shape, float_type(rows))
        at = 0
        for block in blocks(rows):
            result[at : at + len(block)] = (block - self.mean) / self.deviation
            at += len(block)
        return result


def _dense_moments(rows: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, which is exactly 0 for a constant column."""
    n = rows.shape[0]
    origin = np.asarray(rows[:1][0], np.float64)
    mean = origin + sum((block - origin).sum(axis=0) for block in _finite_blocks(rows, name)) / n
    squares = sum(((block - mean) ** 2).sum(axis=0) for block in blocks(rows))
    return mean, np.sqrt(squares / n)


def _moments_with_gaps(rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """The same of the cells that are filled, of which each column has some."""
    n = sum(np.count_nonzero(block == block, axis=0) for block in blocks(rows))
    origin = np.fmin.reduce([np.fmin.reduce(block) for block in blocks(rows)]).astype(np.float64)
    mean = origin + sum(np.nansum(block - origin, axis=0) for block in blocks(rows)) / n
    squares = sum(np.nansum((block - mean) ** 2, axis=0) for block in blocks(rows))
    return mean, np.sqrt(squares / n)


def _sparse_deviations(rows: Any) -> np.ndarray:
    """Each column's standard deviation, which is exactly 0 for a constant column."""
    n, width = rows.shape
    mean = sum(np.bincount(block.indices, block.data, width) for block in blocks(rows)) / n
    squares = np.zeros(width)
    for block in blocks(rows):
        zeros = block.shape[0] - np.bincount(block.indices, minlength=width)
        squares += np.bincount(block.indices, (block.data - mean[block.indices]) ** 2, width) + zeros * mean**2
    deviation = np.sqrt(squares / n)
    return np.where(deviation > n * np.finfo(float).eps * np.abs(mean), deviation, 0)


def _finite_blocks(rows: Any, name: str) -> Iterator[np.ndarray]:
    """One NaN would spread to its whole column, so it is named while its place is known."""
    at = 0
    for block in blocks(rows):
        if not np.isfinite(block).all():
            row, column = np.argwhere(~np.isfinite(block))[0]
            raise InputError(f"{name}: row {at + row}, column {column} (counting from 0) is {block[row, column]}")
        yield block
        at += len(block)
