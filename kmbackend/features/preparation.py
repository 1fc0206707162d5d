"""From a data set to the rows that are clustered, in a way that can be repeated on new rows.

The steps, in order: `Terms` or `Columns`, then any of `Idf`, `Scale` and `Project`. A new one subclasses `Step`, is
learnt in `prepare`, and is read back in `model.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmbackend.dataset import Dataset
from kmbackend.features.blocks import in_memory
from kmbackend.features.columns import Columns
from kmbackend.features.idf import Idf
from kmbackend.features.projection import Project
from kmbackend.features.scale import Scale
from kmbackend.features.step import FirstStep, Step
from kmbackend.features.terms import Terms, TextOptions
from kmbackend.numerics.sparsity import is_sparse


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """The steps that were learnt from the training rows."""

    first: FirstStep
    later: tuple[Step, ...] = ()

    @property
    def steps(self) -> tuple[Step, ...]:
        return (self.first, *self.later)

    @property
    def width(self) -> int:
        """The number of columns in the training input, or of terms in its text."""
        return self.first.width

    @property
    def names(self) -> Sequence[str] | None:
        """The name of each column before the projection."""
        return self.first.names

    @property
    def idf(self) -> np.ndarray | None:
        """Each column's weight, if terms are weighted."""
        return next((step.weights for step in self.later if isinstance(step, Idf)), None)

    @property
    def components(self) -> np.ndarray | None:
        """The projection, if there is one."""
        return next((step.components for step in self.later if isinstance(step, Project)), None)

    @property
    def n_features(self) -> int:
        """The number of columns that are clustered."""
        return self.first.n_kept if self.components is None else len(self.components)

    def apply(self, dataset: Dataset) -> "Prepared":
        """Prepare new rows. For the training data set this gives the same bytes as `prepare` did."""
        notes: list[str] = []
        unprojected = None
        for step in self.steps:
            dataset = replace(dataset, rows=step.apply(dataset, notes))
            if not isinstance(step, Project):
                unprojected = dataset.rows
        return Prepared(dataset.rows, unprojected, self, tuple(notes))


@dataclass(frozen=True, eq=False)
class Prepared:
    """Rows that are ready to cluster."""

    rows: Any
    unprojected: Any
    """The rows before the projection, whose columns are terms or features; `rows` itself if there is none."""
    preprocessing: Preprocessing
    notes: tuple[str, ...] = ()
    """Lines that tell the user what was done."""

    @property
    def names(self) -> Sequence[str] | None:
        """The name of each column of `unprojected`."""
        return self.preprocessing.names


def prepare(
    dataset: Dataset,
    *,
    idf: bool | None = None,
    scale: bool = False,
    text: TextOptions | None = None,
    svd: Callable[[Any], np.ndarray] | None = None,
) -> Prepared:
    """Learn the preprocessing from a data set and apply it. Dense rows that need none are not copied.

    `idf` weights each term by ln(rows / document frequency) and then scales rows to unit length; by default it is on
    for term counts and text. `scale` gives each column unit variance. `svd` takes the matrix and returns the
    components, of shape (dimensions, columns), to project it on.
    """
    if idf is None:
        idf = dataset.kind in ("counts", "text")
    first: FirstStep
    if dataset.kind == "text":
        first, rows = Terms.learn(dataset.rows, text or TextOptions())
    else:
        first, rows = Columns.learn(dataset, sparse=idf)
    dataset = replace(dataset, rows=rows)
    later: list[Step] = []
    done: list[str] = []
    notes: list[str] = []

    def run(step: Step, description: str) -> Dataset:
        later.append(step)
        done.append(description)
        return replace(dataset, rows=step.apply(dataset, notes))

    if is_sparse(rows):
        noun = "terms" if idf or dataset.kind == "text" else "columns"
        done.append(f"{first.n_kept:,} {noun} in use")
    del rows  # so that the counts are freed once they are weighted
    if idf:
        dataset = run(Idf.learn(dataset), "IDF and unit rows")
    if scale:
        dataset = run(Scale.learn(dataset), "columns scaled to unit variance")
    unprojected = dataset.rows
    if svd:
        unprojected = in_memory(unprojected, "--svd")
        dataset = replace(dataset, rows=unprojected)
        components = np.asarray(svd(unprojected))
        dataset = run(Project(components), f"projected to {len(components):,} dimensions")
    if done:
        notes.append(f"Prepared: {'; '.join(done)}")
    return Prepared(dataset.rows, unprojected, Preprocessing(first, tuple(later)), tuple(notes))
