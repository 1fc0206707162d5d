"""Spark ML's vector column: a struct in which each row is either dense or sparse."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kmbackend.io.arrow import as_numpy

_FIELDS = ["type", "size", "indices", "values"]
_DENSE = 1


def is_vector(type_: Any) -> bool:
    from pyarrow.types import is_struct

    return is_struct(type_) and [field.name for field in type_] == _FIELDS


def rows(column: Any, error: Callable[[int, str], Exception]) -> Any:
    """A dense matrix, or a sparse one if any row is sparse."""
    from kmbackend.numerics.csr import from_rows

    def refuse(faulty: np.ndarray, cause: str, ends: np.ndarray | None = None) -> None:
        """`faulty` marks rows or, if their `ends` are given, entries."""
        if faulty.any():
            first = faulty.argmax()
            raise error(int(first if ends is None else np.searchsorted(ends, first, "right")), cause)

    kinds, sizes, indices, lists = column.combine_chunks().flatten()
    refuse(as_numpy(lists.is_null()), "the vector is missing")
    dense = as_numpy(kinds) == _DENSE
    lengths = as_numpy(lists.value_lengths())
    ends = lengths.cumsum()
    widths = np.where(dense, lengths, as_numpy(sizes.fill_null(0)))
    width = int(widths[0])
    refuse(widths < 1, "the vector is empty")
    refuse(widths != width, f"the vector does not have {width:,} values")
    values = as_numpy(lists.flatten())
    refuse(~np.isfinite(values), "a value is missing or not finite", ends)
    if dense.all():
        return values.reshape(-1, width)

    n_indices = as_numpy(indices.value_lengths().fill_null(0))
    refuse(n_indices != np.where(dense, 0, lengths), "the vector's indices and values differ in number")
    ids = np.arange(len(values)) - np.repeat(ends - lengths, lengths)
    ids[np.repeat(~dense, lengths)] = as_numpy(indices.flatten().fill_null(-1))
    refuse((ids < 0) | (ids >= width), f"an index is outside the vector's {width:,} values", ends)
    return from_rows(values.copy(), ids, lengths, width)
