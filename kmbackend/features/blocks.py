"""Working alike on an array, a CSR array and shards that are read on demand."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kmbackend.numerics.sparsity import is_sparse
from kmbackend.sources.shards import Shards

BLOCK_VALUES = 1 << 20


def blocks(rows: Any) -> Iterator[Any]:
    """The rows in order. Dense blocks are small enough to be copied to float64."""
    for part in rows.blocks() if isinstance(rows, Shards) else [rows]:
        if is_sparse(part):
            yield part
        else:
            step = BLOCK_VALUES // part.shape[1] + 1
            yield from (part[start : start + step] for start in range(0, len(part), step))


def mapped(rows: Any, function: Callable[[Any], Any], dtype: Any, width: int | None = None) -> Any:
    """`function(rows)`, which for shards is put off until each is read."""
    return rows.map(function, width, dtype) if isinstance(rows, Shards) else function(rows)


def in_memory(rows: Any, purpose: str) -> Any:
    return rows.load(purpose) if isinstance(rows, Shards) else rows


def float_type(rows: Any) -> np.dtype:
    return np.result_type(rows.dtype, np.float32)
