"""Telling sparse rows from dense ones, without importing a sparse library."""

from typing import Any


def is_sparse(rows: Any) -> bool:
    """Whether this is a SciPy or CuPy sparse matrix of any format, or shards of such. It may not be a DataFrame."""
    return getattr(rows, "nnz", None) is not None
