"""From a data set to the rows that are clustered, in a way that can be repeated on new rows.

The steps, in order: text to term counts, columns in use, IDF and unit rows, scaling, projection.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmbackend.errors import InputError
from kmbackend.io.dataset import Dataset
from kmbackend.io.file import listed
from kmbackend.io.tables.cells import name_key
from kmbackend.io.text import TextOptions, count_terms, learn_terms, settled

_BLOCK_VALUES = 1 << 20
_OPEN_ENDED = ("counts", "svmlight", "cluto")
"""Formats whose rows name their columns by id, so that a new file may be of any width."""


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
        rows = self._scaled(self._weighted(rows, dataset.name), dataset.name)
        return Prepared(self._projected(rows), rows, self, tuple(notes))

    def _check_width(self, dataset: Dataset) -> None:
        if dataset.rows.shape[1] != self.width:
            raise InputError(f"{dataset.name} has {dataset.rows.shape[1]} columns, but the model has {self.width}")

    def _known_columns(self, dataset: Dataset, used: np.ndarray, notes: list[str]) -> Any:
        from kmbackend.io.sparse import with_columns

        if dataset.reading.format not in _OPEN_ENDED and (self.first_id is None or not _is_sparse(dataset.rows)):
            self._check_width(dataset)
        elif dataset.reading.format in _OPEN_ENDED and self.first_id is not None:
            used = used + self.first_id - dataset.first_column
        given = dataset.rows if _is_sparse(dataset.rows) else _to_sparse(self._matched_columns(dataset, notes))
        rows = with_columns(given, used)
        if unseen := given.nnz - rows.nnz:
            notes.append(f"Left out {unseen:,} of {given.nnz:,} entries, whose terms the model has not seen.")
        return rows

    def _matched_columns(self, dataset: Dataset, notes: list[str]) -> Any:
        if self.by_name and self.names and dataset.kind == "table" and dataset.columns:
            places = {name_key(name): i for i, name in enumerate(dataset.columns)}
            places |= {name: i for i, name in enumerate(dataset.columns)}
            order = [places.get(name, places.get(name_key(name))) for name in self.names]
            if missing := [name for name, place in zip(self.names, order, strict=True) if place is None]:
                raise InputError(f"{dataset.name} lacks columns that the model uses: {listed(missing)}")
            return dataset.rows if order == list(range(len(dataset.columns))) else dataset.rows.take(order, axis=1)
        self._check_width(dataset)
        if self.by_name:
            notes.append(f"{dataset.name} has no column names, so its columns were taken in the model's order.")
        return dataset.rows.toarray() if _is_sparse(dataset.rows) and self.mean is not None else dataset.rows

    def _weighted(self, rows: Any, name: str) -> Any:
        """Counts times IDF, in rows of unit length. Worked in float64 and kept in float32."""
        if self.idf is None:
            return rows
        if not (rows.data >= 0).all() or not np.isfinite(rows.data).all():
            raise InputError(f"{name} holds negative or non-finite values, which are not counts; give --no-idf")
        row_of = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
        values = rows.data * self.idf[rows.indices]
        norms = np.sqrt(np.bincount(row_of, values * values))
        weighted = rows.copy()
        weighted.data = (values / np.where(norms > 0, norms, 1)[row_of]).astype(np.float32)
        weighted.eliminate_zeros()
        return weighted

    def _scaled(self, rows: Any, name: str) -> Any:
        if self.scale is None:
            return rows
        if _is_sparse(rows):
            scaled = rows.copy()
            scaled.data /= self.scale[rows.indices]
            return scaled
        scaled = np.empty(rows.shape, np.result_type(rows.dtype, np.float32).newbyteorder("="))
        for part, block in _finite_blocks(rows, name):
            scaled[part] = (block - self.mean) / self.scale
        return scaled

    def _projected(self, rows: Any) -> Any:
        if self.components is None:
            return rows
        from threadpoolctl import threadpool_limits

        basis = np.ascontiguousarray(self.components.T, np.float64)
        projected = np.empty((rows.shape[0], len(self.components)), np.result_type(rows.dtype, np.float32))
        step = _BLOCK_VALUES // (len(self.components) if _is_sparse(rows) else rows.shape[1]) + 1
        with threadpool_limits(1, "blas"):  # The same bytes on any number of cores.
            for start in range(0, len(projected), step):
                projected[start : start + step] = rows[start : start + step] @ basis
        return projected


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
    elif idf or _is_sparse(dataset.rows):
        rows, fitted = _keep_used_columns(dataset)
    else:
        rows = dataset.rows
        fitted = Preprocessing(rows.shape[1], dataset.columns, by_name=dataset.kind == "table")

    steps = [f"{fitted.n_kept:,} {'terms' if idf or fitted.text else 'columns'} in use"] * _is_sparse(rows)
    if idf:
        frequency = np.bincount(rows.indices, minlength=rows.shape[1])
        fitted = replace(fitted, idf=np.log(rows.shape[0] / np.where(frequency, frequency, rows.shape[0])))
        rows = fitted._weighted(rows, dataset.name)
        if not rows.nnz:
            raise InputError(f"every term is in every row of {dataset.name}, so IDF leaves nothing; give --no-idf")
        steps.append("IDF and unit rows")
    if scale:
        mean, deviation = _moments(rows, dataset.name)
        fitted = replace(fitted, mean=mean, scale=np.where(deviation > 0, deviation, 1))
        rows = fitted._scaled(rows, dataset.name)
        steps.append("columns scaled to unit variance")
    if svd:
        fitted = replace(fitted, components=np.asarray(svd(rows)))
        steps.append(f"projected to {fitted.n_features:,} dimensions")
    return Prepared(fitted._projected(rows), rows, fitted, (f"Prepared: {'; '.join(steps)}",) if steps else ())


def _is_sparse(rows: Any) -> bool:
    return not isinstance(rows, np.ndarray)


def _to_sparse(rows: np.ndarray) -> Any:
    from scipy.sparse import csr_array

    return csr_array(rows, dtype=np.float64)


def _keep_used_columns(dataset: Dataset) -> tuple[Any, Preprocessing]:
    from kmbackend.io.sparse import used_columns, with_columns

    rows = dataset.rows if _is_sparse(dataset.rows) else _to_sparse(dataset.rows)
    # A table keeps all its columns, since a new one is matched to them by name.
    used = np.arange(rows.shape[1]) if dataset.kind == "table" else used_columns(rows)
    if not rows.nnz:
        raise InputError(f"{dataset.name} holds only zeros")
    given = dataset.columns
    names = [given[i] if given else str(i + dataset.first_column) for i in used.tolist()]
    first_id = dataset.first_column if dataset.reading.format in _OPEN_ENDED else None
    fitted = Preprocessing(rows.shape[1], names, dataset.kind == "table", used=used, first_id=first_id)
    return with_columns(rows, used), fitted


def _finite_blocks(rows: np.ndarray, name: str) -> Iterator[tuple[slice, np.ndarray]]:
    """Float64 blocks of rows. One NaN would spread to its whole column, so it is named here."""
    step = _BLOCK_VALUES // rows.shape[1] + 1
    for start in range(0, len(rows), step):
        block = np.asarray(rows[start : start + step], np.float64)
        if not np.isfinite(block).all():
            row, column = np.argwhere(~np.isfinite(block))[0]
            raise InputError(f"{name}: row {start + row + 1}, column {column + 1} is {block[row, column]}")
        yield slice(start, start + step), block


def _moments(rows: Any, name: str) -> tuple[np.ndarray | None, np.ndarray]:
    """Each column's mean and standard deviation, which is exactly 0 for a constant column."""
    n, width = rows.shape
    if _is_sparse(rows):
        mean = np.bincount(rows.indices, rows.data, width) / n
        zeros = n - np.bincount(rows.indices, minlength=width)
        deviation = np.sqrt(
            (np.bincount(rows.indices, (rows.data - mean[rows.indices]) ** 2, width) + zeros * mean**2) / n
        )
        return None, np.where(deviation > n * np.finfo(float).eps * np.abs(mean), deviation, 0)
    origin = np.asarray(rows[0], np.float64)
    mean = origin + sum((block - origin).sum(axis=0) for _, block in _finite_blocks(rows, name)) / n
    return mean, np.sqrt(sum(((block - mean) ** 2).sum(axis=0) for _, block in _finite_blocks(rows, name)) / n)
