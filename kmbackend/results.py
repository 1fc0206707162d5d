"""The records that `fit` and `sweep` return."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any

import numpy as np

from kmbackend.backends.transfer import home_of, send_back, to_host
from kmbackend.display import html_of
from kmbackend.errors import InputError
from kmbackend.evaluation.choice import Choice, choose
from kmbackend.evaluation.contingency import Contingency
from kmbackend.numerics.lazy import cached_property


@dataclass(frozen=True, eq=False)
class Run:
    """The clustering that was kept for one k."""

    k: int
    metric: str
    center: str  # "mean" or "median"
    normalize: bool
    labels: Any = field(repr=False)  # int32; -1 for a zero row under cosine
    stored_centers: Any = field(repr=False)  # float64 on the host; for sparse input, usually CSR
    objective: float
    n_iter: int
    stop: str  # "stable", "tol", "max_iter", "passes" or "few_distinct_rows"
    device: str
    gpu: int | None = field(default=None, repr=False)  # the card that the input came on
    notes: tuple[str, ...] = ()
    scores: dict[str, Any] = field(default_factory=dict)  # None where a score is undefined
    cells: Contingency | None = field(default=None, repr=False)  # the contingency table's non-zeros, given classes

    @property
    def converged(self) -> bool:
        return self.stop not in ("max_iter", "passes")

    @cached_property
    def centers(self) -> Any:
        """The dense (k, n_features) centers, where the labels are. They are float64, if that device has it."""
        stored = self.stored_centers
        try:
            return send_back(stored if isinstance(stored, np.ndarray) else stored.toarray(), home_of(self.labels))
        except MemoryError:
            k, d = stored.shape
            raise InputError(f"{k} dense centres of {d} columns do not fit in memory; use stored_centers") from None

    def unrounded(self, centers: Any) -> Any:
        """The float64 centers, if these are the run's own as a device without float64 holds them. Else these."""
        if home_of(centers) is None:
            return centers
        held = to_host(centers)
        if held.dtype != np.float32:
            return held
        stored = self.stored_centers
        exact = stored if isinstance(stored, np.ndarray) else stored.toarray()
        return exact if np.array_equal(held, exact.astype(np.float32)) else held

    @cached_property
    def contingency(self) -> np.ndarray | None:
        """The int64 count of rows for each of `classes` (rows) and each of the k clusters (columns)."""
        return None if self.cells is None else self.cells.toarray(self.k)

    @property
    def classes(self) -> list[Any] | None:
        """The names of the contingency table's rows."""
        return None if self.cells is None else list(self.cells.classes.tolist())

    def row(self) -> dict[str, Any]:
        """The run's settings and scores, as plain Python values."""
        names = ("k", "metric", "normalize", "objective", "n_iter", "converged")
        return {name: getattr(self, name) for name in names} | self.scores | {"stop": self.stop}

    def _repr_html_(self) -> str:
        return html_of(scores_table([self.row()]).set_index("k"))


@dataclass(frozen=True, eq=False)
class SweepResult:
    """A run for each k, in ascending order. `result[k]` is one run, and iterating gives them all."""

    runs: tuple[Run, ...]
    n_samples: int
    n_features: int
    choice: Choice
    automatic: Choice  # the choice that needs no classes, whether or not there were any

    @property
    def best_k(self) -> int | None:
        """The k with the highest F1 if there are classes; else the one that stands out, or None. See `choice`."""
        return self.choice.k

    @property
    def levels(self) -> list[int]:
        """The values of k worth reading, from broad to fine: `best_k`, and at most one other. Empty with no clear k."""
        return self.choice.levels

    @property
    def ks(self) -> list[int]:
        return [run.k for run in self]

    @property
    def device(self) -> str:
        return self.runs[0].device

    @property
    def notes(self) -> tuple[str, ...]:
        """What the runs have to tell the user, each line once."""
        return tuple(dict.fromkeys(note for run in self for note in run.notes))

    def __getitem__(self, k: int) -> Run:
        if k is None:
            raise KeyError(f"{self.choice.reason}; pick one of {self.ks}")
        if k not in self:
            raise KeyError(f"k={k!r} was not in the sweep, which has {self.ks}")
        return self.runs[self.ks.index(k)]

    def __contains__(self, k: object) -> bool:
        return k in self.ks

    def __iter__(self) -> Iterator[Run]:
        return iter(self.runs)

    def __len__(self) -> int:
        return len(self.runs)

    def __repr__(self) -> str:
        return f"<SweepResult of {self.n_samples} x {self.n_features}, ks={self.ks}; {self.choice.reason}>"

    def choose(self, by: str) -> "SweepResult":
        """The same runs, with k chosen by one score, or by "auto", the rule that needs no classes."""
        if by == "auto":
            return replace(self, choice=self.automatic)
        return replace(self, choice=choose(self.rows(), by).beside(self.automatic))

    def rows(self) -> list[dict[str, Any]]:
        """`Run.row` for each k."""
        return [run.row() for run in self]

    def table(self) -> Any:
        """The rows as a pandas DataFrame, with NaN for an undefined score."""
        return scores_table(self.rows())

    def plot(self) -> Any:
        """The scores against k, as a matplotlib Figure."""
        from kmbackend.plots import sweep_figure

        return sweep_figure(self.rows(), self.best_k)

    def _repr_html_(self) -> str:
        return html_of(f"<p>{escape(self.choice.reason)}</p>", self.table().set_index("k"), self.plot())


def scores_table(rows: Sequence[dict[str, Any]]) -> Any:
    import pandas as pd

    return pd.DataFrame([{name: np.nan if v is None else v for name, v in row.items()} for row in rows])
