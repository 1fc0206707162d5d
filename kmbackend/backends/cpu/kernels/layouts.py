"""The operations on a row that depend on its layout. Kernels that use only these serve dense and sparse rows alike."""

from typing import Any

from kmbackend.backends.cpu.kernels import dense, dense_screen, sparse, sparse_screen
from kmbackend.backends.cpu.runtime.jit import by_type

AnyRows = dense.Dense | sparse.Sparse
AnyScreen = dense_screen.DenseScreen | sparse_screen.SparseScreen


def _either(name: str) -> Any:
    return by_type({dense.Dense: getattr(dense, name), sparse.Sparse: getattr(sparse, name)})


# One of these two comes before the next five.
read_row = _either("read_row")  # it also prefetches the row that is coming
read_rows = _either("read_rows")  # a range of rows, or of `ids`, laid `pitch` apart
row_square = _either("row_square")
row_cost = _either("row_cost")
next_is_nearer = _either("next_is_nearer")
eight_costs = _either("eight_costs")
move_row = _either("move_row")
survey_rows = _either("survey_rows")
open_panel = by_type({dense.Dense: dense_screen.open_panel, sparse.Sparse: sparse_screen.open_panel})
score_slab = by_type({dense.Dense: dense_screen.score_slab, sparse.Sparse: sparse_screen.score_slab})
