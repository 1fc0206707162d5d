"""The first step for numbers: which columns are clustered, and where they are in new files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kmbackend.dataset import OPEN_ENDED, Dataset, name_key
from kmbackend.errors import InputError, listed
from kmbackend.features.blocks import blocks, in_memory, mapped
from kmbackend.features.step import FirstStep
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.sources.columns import columns_in_use


@dataclass(frozen=True, eq=False)
class Columns(FirstStep):
    """Picks columns by name, by term id or by position."""

    width: int
    names: Sequence[str] | None = None
    by_name: bool = False
    """Whether the columns of a new table are matched by name."""
    used: np.ndarray | None = None
    """For sparse rows, the columns that are kept: those with an entry in the training rows."""
    first_id: int | None = None
    """For a file of term ids, the id of column 0."""

    @classmethod
    def learn(cls, dataset: Dataset, sparse: bool) -> tuple["Columns", Any]:
        """The step and the training rows after it, which are sparse if they came so or `sparse` asks for it."""
        width = dataset.rows.shape[1]
        by_name = dataset.kind == "table"
        if not sparse and not is_sparse(dataset.rows):
            return cls(width, dataset.columns, by_name), dataset.rows
        rows = _to_sparse(dataset.rows, dataset)
        if not rows.nnz:
            raise InputError(f"{dataset.name} holds only zeros")
        # A table keeps all its columns, since a new one is matched to them by name.
        used = np.arange(width) if by_name else columns_in_use(blocks(rows), width)
        given = dataset.columns
        names = [given[i] if given else str(i + dataset.first_column) for i in used.tolist()]
        first_id = dataset.first_column if dataset.reading.format in OPEN_ENDED else None
        return cls(width, names, by_name, used, first_id), _selected(rows, used)

    @property
    def n_kept(self) -> int:
        return self.width if self.used is None else len(self.used)

    def apply(self, dataset: Dataset, notes: list[str]) -> Any:
        if dataset.kind == "text":
            raise InputError(f"{dataset.name} holds text, but the model was fitted on numbers")
        if self.used is None:
            return self._matched(dataset, notes)
        used = self.used
        by_id = dataset.reading.format in OPEN_ENDED
        if is_sparse(dataset.rows) and (by_id or self.first_id is not None):
            given = dataset.rows
            if by_id and self.first_id is not None:
                used = used + self.first_id - dataset.first_column
        else:
            given = _to_sparse(self._matched(dataset, notes), dataset)
        unseen = sum(np.count_nonzero(np.isin(block.indices, used, invert=True)) for block in blocks(given))
        if unseen:
            notes.append(f"Left out {unseen:,} of {given.nnz:,} entries, whose terms the model has not seen.")
        return _selected(given, used)

    def stored(self) -> dict[str, Any]:
        return {
            "width": int(self.width),
            "names": None if self.names is None else list(self.names),
            "by_name": self.by_name,
            "first_id": self.first_id,
            "used": self.used,
        }

    def _matched(self, dataset: Dataset, notes: list[str]) -> Any:
        """The rows with their columns in the training input's order."""
        if self.by_name and self.names and dataset.kind == "table" and dataset.columns:
            places = {name_key(name): i for i, name in enumerate(dataset.columns)}
            places |= {name: i for i, name in enumerate(dataset.columns)}
            order = [places.get(name, places.get(name_key(name))) for name in self.names]
            missing = [name for name, place in zip(self.names, order, strict=True) if place is None]
            if missing:
                raise InputError(f"{dataset.name} lacks columns that the model uses: {listed(missing)}")
            in_order = order == list(range(len(dataset.columns)))
            return dataset.rows if in_order else _selected(dataset.rows, np.array(order))
        if dataset.rows.shape[1] != self.width:
            raise InputError(f"{dataset.name} has {dataset.rows.shape[1]} columns, but the model has {self.width}")
        if self.by_name:
            notes.append(f"{dataset.name} has no column names, so its columns were taken in the model's order.")
        return dataset.rows


def _to_sparse(rows: Any, dataset: Dataset) -> Any:
    """In a table of counts, an empty cell is a count of 0."""
    from scipy.sparse import csr_array

    if is_sparse(rows):
        return rows
    rows = in_memory(rows, "IDF on dense rows").astype(np.float64, copy=False)
    return csr_array(np.nan_to_num(rows) if dataset.kind == "table" else rows)


def _selected(rows: Any, columns: np.ndarray) -> Any:
    """Just these columns. For sparse rows they must be sorted, and may lie outside the rows."""
    from kmbackend.numerics.csr import with_columns

    take = partial(with_columns, columns=columns) if is_sparse(rows) else partial(np.take, indices=columns, axis=1)
    return mapped(rows, take, rows.dtype, len(columns))
