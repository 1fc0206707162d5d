"""The records that `fit` and `sweep` return."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kmbackend.errors import InputError
from kmbackend.sources.arrays import send_back


@dataclass(frozen=True, eq=False)
class Run:
    """The clustering that was kept for one k."""

    k: int
    metric: str
    center: str  # "mean" or "median"
    normalize: bool
    labels: Any = field(repr=False)  # int32; -1 for a zero row under cosine
    stored_centers: Any = field(repr=False)  # float64 on the host; CSR if sparse input left columns unused
    objective: float
    n_iter: int
    stop: str  # "stable", "tol", "max_iter" or "few_distinct_rows"
    device: str
    gpu: int | None = field(default=None, repr=False)  # the card that the input came on
    notes: tuple[str, ...] = ()
    scores: dict[str, Any] = field(default_factory=dict)
    contingency: Any = field(default=None, repr=False)

    @property
    def converged(self) -> bool:
        return self.stop != "max_iter"

    @cached_property
    def centers(self) -> Any:
        """The dense (k, n_features) float64 centres."""
        stored = self.stored_centers
        try:
            return send_back(stored if isinstance(stored, np.ndarray) else stored.toarray(), self.gpu)
        except MemoryError:
            k, d = stored.shape
            raise InputError(f"{k} dense centres of {d} columns do not fit in memory; use stored_centers") from None
