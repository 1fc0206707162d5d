"""Finding the values that cannot be clustered."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kmbackend.backends.plain import within
from kmbackend.backends.protocol import Rows
from kmbackend.errors import InputError
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.sources.arrays import LARGEST

SHORTEST = 1e-154  # the square of a shorter length has lost digits to underflow


class Unusable(NamedTuple):
    row: int
    column: int
    value: float


def check_lengths(rows: Rows) -> None:
    """Refuse a row that must be scaled to unit length, and is too short for that but not zero."""
    xp = rows.xp
    if rows.matrix.dtype != xp.float64 or rows.scale is None:
        return
    (suspects,) = xp.nonzero((rows.scale == 0) | (rows.scale > 1 / SHORTEST))
    if suspects.shape[0] == 0:
        return
    for part in spans(suspects.shape[0], rows.width, rows.backend.memory.tile):
        stored = rows.subset(suspects[part])
        sizes = abs(stored) @ (rows.backend.zeros(rows.d) + 1.0)
        faint = np.flatnonzero(rows.backend.to_host(sizes))
        if len(faint):
            row = rows.start + int(suspects[part][int(faint[0])])
            raise InputError(
                f"row {row} of X is shorter than {SHORTEST:g}, too short to scale to unit length; scale X up"
            )


def if_usable(rows: Rows, function: Callable[..., Any], *args: Any) -> Any:
    with np.errstate(all="ignore"):
        check_lengths(rows)
        found = None if within(rows, LARGEST) else _first_unusable(rows)
    return found or function(rows, *args)


def _first_unusable(rows: Rows) -> Unusable | None:
    xp = rows.xp
    matrix = rows.matrix
    sparse = is_sparse(rows.matrix)
    values = matrix.data if sparse else xp.reshape(matrix, (-1,))
    step = rows.backend.memory.tile
    for first in range(0, values.shape[0], step):
        part = rows.backend.to_host(values[first : min(first + step, values.shape[0])]).astype(np.float64)
        bad = np.flatnonzero(~(np.abs(part) <= LARGEST))
        if len(bad):
            at = first + int(bad[0])
            if sparse:
                row = int(xp.sum(matrix.indptr <= at)) - 1
                column = int(matrix.indices[at])
            else:
                row, column = divmod(at, rows.d)
            return Unusable(rows.start + row, column, float(part[bad[0]]))
    return None
