"""Building CSR arrays, at a cost that never depends on their width."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack


def from_rows(values: np.ndarray, columns: np.ndarray, lengths: np.ndarray, width: int) -> csr_array:
    """The canonical array whose row i holds the next ``lengths[i]`` entries."""
    index = np.int32 if max(width, len(values)) < 2**31 else np.int64
    starts = np.concatenate([[0], np.cumsum(lengths)])
    return canonical(csr_array((values, columns.astype(index), starts.astype(index)), shape=(len(lengths), width)))


def canonical(matrix: Any) -> csr_array:
    """Floats in sorted columns, with repeats added up and no stored zeros. It may change `matrix` in place."""
    rows = csr_array(matrix if matrix.dtype == np.float32 else matrix.astype(np.float64, copy=False))
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def stacked(parts: list[csr_array], shifts: list[int]) -> csr_array:
    """The rows of all parts, each with its columns moved right by its shift, as wide as the widest."""
    width = max(part.shape[1] + shift for part, shift in zip(parts, shifts, strict=True))
    moved = [
        from_rows(part.data, part.indices.astype(np.int64) + shift, np.diff(part.indptr), width)
        for part, shift in zip(parts, shifts, strict=True)
    ]
    return vstack(moved, format="csr")


def with_columns(rows: csr_array, columns: np.ndarray) -> csr_array:
    """A new array of just these sorted columns, some of which may lie outside `rows`."""
    if rows.shape[1] <= rows.nnz:
        places = np.searchsorted(columns, np.arange(rows.shape[1]))[rows.indices]
    else:
        places = np.searchsorted(columns, rows.indices)
    found = columns.take(places, mode="clip") == rows.indices
    lengths = np.diff(np.concatenate([[0], np.cumsum(found)])[rows.indptr])
    return from_rows(rows.data[found], places[found], lengths, len(columns))
