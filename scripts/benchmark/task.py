"""A row's input, as every contender gets it, and the objective by which their labels are judged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from scripts.benchmark import inputs
from scripts.benchmark.rows import Row

STEPS = 20
RESTARTS = 10
BATCH = 4096

Call = Callable[[int], Any]
"""What is timed. It takes a seed, and returns nothing, an objective, or each k's labels (or what holds them)."""


def without_result(function: Callable[..., Any], *arguments: Any) -> Call:
    """The call for work that has no seed and no objective."""

    def call(seed: int) -> None:
        function(*arguments)

    return call


@dataclass(frozen=True)
class Task:
    row: Row
    X: Any
    weights: np.ndarray | None
    start: np.ndarray | None

    @classmethod
    def of(cls, row: Row) -> "Task":
        X = inputs.load(row.data)
        rng = np.random.default_rng(0)
        if row.form.startswith(("float", "uint")):
            X = X.astype(row.form)
        start = None
        if row.work not in ("sweep", "fit", "batches"):
            start = X[rng.choice(X.shape[0], row.ks[0], replace=False)]
            if row.sparse:
                start = start.toarray()
            start = start.astype(np.promote_types(X.dtype, np.float32))
            if row.metric == "cosine":
                start /= np.linalg.norm(start, axis=1, keepdims=True)
        if row.rows:
            X = X[: row.rows]
        if row.work == "batches":
            X = X[rng.permutation(X.shape[0])]
        if row.form == "fortran":
            X = np.asfortranarray(X)
        weights = rng.uniform(0.5, 2, X.shape[0]).astype(np.float32) if row.form == "weights" else None
        return cls(row, X, weights, start)


def objectives(row: Row, results: list[Any]) -> list[float]:
    """For each call's result, the objective of its labels at their best centers, by one float64 formula."""
    if not isinstance(results[0], list):
        return [found for found in results if found is not None]
    task = Task.of(row)
    X = task.X.astype(np.float64)
    weights = np.ones(task.X.shape[0]) if task.weights is None else task.weights
    if row.metric == "manhattan":
        X = X.toarray() if row.sparse else X
    else:
        squares = np.asarray(X.multiply(X).sum(axis=1)).ravel() if row.sparse else np.einsum("ij,ij->i", X, X)

    def objective(found: Any) -> float:
        if row.work == "batches":
            found = found.predict(task.X)
        labels = np.asarray(getattr(found, "labels_", getattr(found, "labels", found))).astype(np.int64)
        if row.metric == "manhattan":
            return sum(np.abs(X[labels == j] - np.median(X[labels == j], axis=0)).sum() for j in np.unique(labels))
        shares = weights / np.sqrt(squares) if row.metric == "cosine" else weights
        sums = sp.csr_array((shares, (labels, np.arange(len(labels))))) @ X
        lengths = ((sums.toarray() if row.sparse else sums) ** 2).sum(axis=1)
        if row.metric == "cosine":
            return weights.sum(dtype=np.float64) - np.sqrt(lengths).sum()
        return weights @ squares - (lengths / np.maximum(np.bincount(labels, weights), 1e-300)).sum()

    return [float(sum(map(objective, found))) for found in results]
