"""From a data set to the rows that are clustered, in a way that can be repeated on new rows.

The steps, in order: `Terms`, `Embed` or `Columns`, then any of `Idf`, `Scale` and `Project`. A new one subclasses
`Step`, is learnt in `prepare`, and is read back in `model.py`. A table's gaps are filled before the projection.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmbackend.dataset import Dataset
from kmbackend.errors import InputError, listed
from kmbackend.features.blocks import blocks, in_memory
from kmbackend.features.columns import Columns
from kmbackend.features.embedding.step import Embed, EmbedOptions
from kmbackend.features.gaps import Gaps
from kmbackend.features.idf import Idf
from kmbackend.features.projection import Project
from kmbackend.features.scale import Scale
from kmbackend.features.step import FirstStep, Step
from kmbackend.features.terms import Terms, TextOptions
from kmbackend.features.units import judge_units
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
    def scaled(self) -> bool:
        """Whether columns are scaled."""
        return any(isinstance(step, Scale) for step in self.later)

    @property
    def components(self) -> np.ndarray | None:
        """The projection, if there is one."""
        return next((step.components for step in self.later if isinstance(step, Project)), None)

    @property
    def n_features(self) -> int:
        """The number of columns that are clustered."""
        return self.first.n_kept if self.components is None else len(self.components)

    @property
    def embedded(self) -> bool:
        """Whether text is clustered by its embeddings."""
        return isinstance(self.first, Embed)

    def embedding_with(self, options: EmbedOptions) -> "Preprocessing":
        """The same steps, with another place to look for the embedding model, or other threads to run it on."""
        if isinstance(self.first, Embed):
            return replace(self, first=replace(self.first, options=options))
        if options.model or options.download:
            raise InputError("--embed and --embed-model are for a model that was fitted with them, and this was not")
        return self

    def apply(self, dataset: Dataset) -> "Prepared":
        """Prepare new rows. For the training data set this gives the same bytes as `prepare` did."""
        notes: list[str] = []
        for step in self.steps:
            if not isinstance(step, Project):
                dataset = replace(dataset, rows=step.apply(dataset, notes))
        if gaps := _find_gaps(dataset):
            gaps = replace(gaps, components=self.components)
            dataset = replace(dataset, rows=gaps.filled())
            notes.append(gaps.note)
        rows = dataset.rows if self.components is None else Project(self.components).apply(dataset, notes)
        return Prepared(rows, dataset.rows, self, tuple(notes), gaps)


@dataclass(frozen=True, eq=False)
class Prepared:
    """Rows that are ready to cluster."""

    rows: Any
    unprojected: Any
    """The rows before the projection, whose columns are terms or features; `rows` itself if there is none."""
    preprocessing: Preprocessing
    notes: tuple[str, ...] = ()
    """Lines that tell the user what was done."""
    gaps: Gaps | None = None
    """The table's gaps, if it has any. In `rows` they are filled."""
    text: TextOptions | None = None
    """How to count the terms that explain clusters of vectors."""

    @property
    def weights(self) -> np.ndarray | None:
        """The `sample_weight` that keeps rows with no numbers from moving the centers, if there are such rows."""
        if self.gaps is None or not self.gaps.empty.any():
            return None
        return np.where(self.gaps.empty, 0.0, 1.0)

    @property
    def n_rows_with_gaps(self) -> int:
        return 0 if self.gaps is None else int(np.count_nonzero(self.gaps.counts))

    def with_gaps_placed(self, assignment: Any, centers: np.ndarray, metric: str, normalize: bool) -> Any:
        """An `Assignment` of `rows`, with each row that has gaps placed by its other cells alone."""
        return assignment if self.gaps is None else self.gaps.placed(assignment, centers, metric, normalize)

    @property
    def names(self) -> Sequence[str] | None:
        """The name of each column of `unprojected`."""
        return self.preprocessing.names


def prepare(
    dataset: Dataset,
    *,
    idf: bool | None = None,
    scale: bool | None = None,
    text: TextOptions | None = None,
    embed: EmbedOptions | None = None,
    svd: Callable[[Any], np.ndarray] | None = None,
) -> Prepared:
    """Learn the preprocessing from a data set and apply it. Dense rows that need none are not copied.

    `idf` weights each term by ln(rows / document frequency) and then scales rows to unit length; by default it is on
    for term counts and text. `scale` gives each column unit variance; by default it is on for a table whose columns
    are in different units. `svd` takes the matrix and returns the components, of shape (dimensions, columns), to
    project it on. With `embed`, text becomes sentence embeddings, and not terms.
    """
    if idf is None:
        idf = dataset.kind in ("counts", "text") and not embed
    done: list[str] = []
    notes: list[str] = []
    first: FirstStep
    rows: Any
    if embed:
        _check_embeddable(dataset, idf)
        first, rows = Embed.learn(dataset.rows, embed, notes)
        done.append(f"embedded by {first.title} in {first.width:,} dimensions")
    elif dataset.kind == "text":
        first, rows = Terms.learn(dataset.rows, text or TextOptions())
    else:
        first, rows = Columns.learn(dataset, sparse=idf)
    dataset = replace(dataset, rows=rows)
    later: list[Step] = []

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
    gaps = _find_gaps(dataset)
    if gaps:
        _require_numbers(dataset)
    judged = scale is None and _has_units(dataset)
    targets = judge_units(dataset.rows, dataset.columns) if judged else None
    if targets is not None:
        dataset = run(Scale.learn(dataset, complete=not gaps).to(targets), _scaling_note(targets, dataset))
    elif scale:
        dataset = run(Scale.learn(dataset, complete=not gaps), "columns scaled to unit variance")
    elif judged:
        done.append("columns not scaled, as no difference of units stands out (--scale overrides)")
    elif _has_units(dataset):
        done.append("columns not scaled")
    if gaps:
        gaps = replace(gaps, rows=dataset.rows)
        dataset = replace(dataset, rows=gaps.filled())
    unprojected = dataset.rows
    if svd:
        unprojected = in_memory(unprojected, "--svd")
        dataset = replace(dataset, rows=unprojected)
        components = np.asarray(svd(unprojected))
        dataset = run(Project(components), f"projected to {len(components):,} dimensions")
        gaps = gaps and replace(gaps, components=components)
    if done:
        notes.append(f"Prepared: {'; '.join(done)}")
    if gaps:
        notes.append(gaps.note)
    return Prepared(dataset.rows, unprojected, Preprocessing(first, tuple(later)), tuple(notes), gaps, text)


def _check_embeddable(dataset: Dataset, idf: bool) -> None:
    if dataset.kind != "text":
        raise InputError(f"--embed is for raw text, but {dataset.name} was read as numbers; see --text-column")
    if idf:
        raise InputError("--idf weights terms, so it does not go with --embed")
    if not any(text.strip() for text in dataset.rows):
        raise InputError(f"the {len(dataset):,} documents of {dataset.name} are all empty; see --text-column")


def _has_units(dataset: Dataset) -> bool:
    """Whether the rows are a table of several columns, which may be as bare as lines of numbers."""
    tabular = dataset.kind == "table" or dataset.reading.format == "numbers"
    return tabular and not is_sparse(dataset.rows) and dataset.rows.shape[1] > 1


def _find_gaps(dataset: Dataset) -> Gaps | None:
    return Gaps.find(dataset.rows) if dataset.kind == "table" and not is_sparse(dataset.rows) else None


def _require_numbers(dataset: Dataset) -> None:
    (empty,) = np.nonzero(np.all([np.isnan(block).all(axis=0) for block in blocks(dataset.rows)], axis=0))
    if len(empty):
        raise InputError(f"{dataset.name} has no numbers in {_named(empty, dataset)}; see --exclude")


def _scaling_note(targets: np.ndarray, dataset: Dataset) -> str:
    parts = ["columns scaled to unit variance, as their units differ (--no-scale overrides)"]
    changes = {"doubled for showing clear groups": targets > 1, "shrunk as rare flags or mostly empty": targets < 1}
    for change, which in changes.items():
        if which.any():
            parts.append(f"then {change}: {_named(np.flatnonzero(which), dataset)}")
    return "; ".join(parts)


def _named(columns: np.ndarray, dataset: Dataset) -> str:
    return listed([dataset.columns[i] if dataset.columns else f"column {i + 1}" for i in columns.tolist()])
