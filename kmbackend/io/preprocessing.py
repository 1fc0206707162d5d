"""From a data set to the rows that are clustered, in a way that can be repeated on new rows.

The steps, in order: text to term counts, columns in use, IDF and unit rows, scaling, projection.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmbackend.errors import InputError
from kmbackend.io import transforms
from kmbackend.io.dataset import Dataset
from kmbackend.io.file import listed
from kmbackend.io.pairs import OPEN_ENDED
from kmbackend.io.tables.cells import name_key
from kmbackend.io.text import TextOptions, count_terms, learn_terms, settled
from kmbackend.io.transforms import is_sparse


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """What was learnt from the training rows. It holds only arrays, strings and numbers."""

    width: int
    """The number of columns in the training input, or of terms in its text."""
    names: Sequence[str] | None = None
    """The name of each column that is kept."""
    by_name: bool = False
    """Whether the columns of a new table are matched by name."""
    text: TextOptions | None = None
    """For raw text, how it is cut into terms. `names` is then the vocabulary."""
    used: np.ndarray | None = None
    """For sparse input, the columns that are kept: those with an entry in the training rows."""
    first_id: int | None = None
    """For a file of term ids, the id of column 0."""
    idf: np.ndarray | None = None
    mean: np.ndarray | None = None
    """Subtracted before scaling; None for sparse rows, which stay sparse."""
    scale: np.ndarray | None = None
    components: np.ndarray | None = None
    """The projection, of shape (dimensions, kept columns)."""

    @property
    def n_kept(self) -> int:
        """The number of columns before the projection."""
        return self.width if self.used is None else len(self.used)

    @property
    def n_features(self) -> int:
        """The number of columns that are clustered."""
        return self.n_kept if self.components is None else len(self.components)

    def apply(self, dataset: Dataset) -> "Prepared":
        """Prepare new rows. For the training data set this gives the same bytes as `prepare` did."""
        if (self.text is None) == (dataset.kind == "text"):
            held, wanted = ("text", "numbers") if self.text is None else ("numbers", "text")
            raise InputError(f"{dataset.name} holds {held}, but the model was fitted on {wanted}")
        notes: list[str] = []
        if self.text is not None:
            rows = count_terms(dataset.rows, self.text, self.names or ())
        elif self.used is not None:
            rows = self._known_columns(dataset, self.used, notes)
        else:
            rows = self._matched_columns(dataset, notes)
        if self.idf is not None:
            rows = transforms.weighted(rows, self.idf, dataset.name)
        if self.scale is not None:
            rows = transforms.scaled(rows if self.mean is None else transforms.to_dense(rows), self.mean, self.scale)
        return self._finished(rows, notes)

    def _finished(self, rows: Any, notes: list[str]) -> "Prepared":
        projected = rows if self.components is None else transforms.projected(rows, self.components)
        return Prepared(projected, rows, self, tuple(notes))

    def _known_columns(self, dataset: Dataset, used: np.ndarray, notes: list[str]) -> Any:
        by_id = dataset.reading.format in OPEN_ENDED
        if is_sparse(dataset.rows) and (by_id or self.first_id is not None):
            given = dataset.rows
            if by_id and self.first_id is not None:
                used = used + self.first_id - dataset.first_column
        else:
            given = transforms.to_sparse(self._matched_columns(dataset, notes))
        rows = transforms.selected(given, used)
        columns, counts = transforms.column_counts(given)
        if unseen := int(counts[~np.isin(columns, used)].sum()):
            notes.append(f"Left out {unseen:,} of {given.nnz:,} entries, whose terms the model has not seen.")
        return rows

    def _matched_columns(self, dataset: Dataset, notes: list[str]) -> Any:
        if self.by_name and self.names and dataset.kind == "table" and dataset.columns:
            places = {name_key(name): i for i, name in enumerate(dataset.columns)}
            places |= {name: i for i, name in enumerate(dataset.columns)}
            order = [places.get(name, places.get(name_key(name))) for name in self.names]
            if missing := [name for name, place in zip(self.names, order, strict=True) if place is None]:
                raise InputError(f"{dataset.name} lacks columns that the model uses: {listed(missing)}")
            in_order = order == list(range(len(dataset.columns)))
            return dataset.rows if in_order else transforms.selected(dataset.rows, np.array(order))
        if dataset.rows.shape[1] != self.width:
            raise InputError(f"{dataset.name} has {dataset.rows.shape[1]} columns, but the model has {self.width}")
        if self.by_name:
            notes.append(f"{dataset.name} has no column names, so its columns were taken in the model's order.")
        return dataset.rows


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
    idf = dataset.kind in ("counts", "text") if idf is None else idf
    if dataset.kind == "text":
        options = settled(text or TextOptions())
        rows, terms = learn_terms(dataset.rows, options)
        fitted = Preprocessing(len(terms), terms, text=options)
    elif idf or is_sparse(dataset.rows):
        rows, fitted = _keep_used_columns(dataset)
    else:
        rows = dataset.rows
        fitted = Preprocessing(rows.shape[1], dataset.columns, by_name=dataset.kind == "table")

    steps = [f"{fitted.n_kept:,} {'terms' if idf or fitted.text else 'columns'} in use"] * is_sparse(rows)
    if idf:
        columns, frequencies = transforms.column_counts(rows)
        weights = np.zeros(rows.shape[1])
        weights[columns] = np.log(rows.shape[0] / frequencies)
        if not weights.any():
            raise InputError(f"every term is in every row of {dataset.name}, so IDF leaves nothing; give --no-idf")
        fitted = replace(fitted, idf=weights)
        rows = transforms.weighted(rows, weights, dataset.name)
        steps.append("IDF and unit rows")
    if scale:
        mean, deviation = transforms.moments(rows, dataset.name)
        deviation[deviation == 0] = 1
        fitted = replace(fitted, mean=None if is_sparse(rows) else mean, scale=deviation)
        rows = transforms.scaled(rows, fitted.mean, deviation)
        steps.append("columns scaled to unit variance")
    if svd:
        rows = transforms.in_memory(rows, "--svd")
        fitted = replace(fitted, components=np.asarray(svd(rows)))
        steps.append(f"projected to {fitted.n_features:,} dimensions")
    return fitted._finished(rows, [f"Prepared: {'; '.join(steps)}"] if steps else [])


def _keep_used_columns(dataset: Dataset) -> tuple[Any, Preprocessing]:
    rows = transforms.to_sparse(dataset.rows)
    by_name = dataset.kind == "table"
    if not rows.nnz:
        raise InputError(f"{dataset.name} holds only zeros")
    # A table keeps all its columns, since a new one is matched to them by name.
    used = np.arange(rows.shape[1]) if by_name else transforms.column_counts(rows)[0]
    given = dataset.columns
    names = [given[i] if given else str(i + dataset.first_column) for i in used.tolist()]
    first_id = dataset.first_column if dataset.reading.format in OPEN_ENDED else None
    return transforms.selected(rows, used), Preprocessing(rows.shape[1], names, by_name, used=used, first_id=first_id)
