"""A data set whose items are its columns, as in a table of genes by samples."""

from dataclasses import replace

import numpy as np

from kmbackend.dataset import Dataset, Numbered
from kmbackend.errors import InputError
from kmbackend.io.labels import with_classes
from kmbackend.io.tables.table import distinct_names
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.sources.shards import Shards


def transposed(dataset: Dataset) -> Dataset:
    """The columns' names become the ids, and the ids the columns' names. What was known of each row is dropped."""
    if dataset.kind == "text":
        raise InputError(f"{dataset.name}: --transpose needs numbers, but it holds text")
    rows = dataset.rows.load() if isinstance(dataset.rows, Shards) else dataset.rows
    rows = rows.T.tocsr() if is_sparse(rows) else np.ascontiguousarray(rows.T)
    ids = Numbered(range(rows.shape[0])) if dataset.columns is None else list(dataset.columns)
    names = distinct_names(list(dataset.ids)) if dataset.has_ids else None
    if dataset.kind == "table" and names is None:
        names = [f"row {i}" for i in range(1, len(dataset) + 1)]
    return Dataset(
        rows,
        dataset.kind,
        ids,
        columns=names,
        reading=replace(dataset.reading, columns=(), label_column=None, transpose=True),
        remarks=with_classes(dataset, None, "transposed, so that each column is a row").remarks,
        name=dataset.name,
    )
