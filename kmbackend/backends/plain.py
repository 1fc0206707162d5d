"""Operations that are written once, on the protocol, for the rows of any back end."""

from kmbackend.backends.protocol import Array, Rows
from kmbackend.numerics.sparsity import is_sparse

SUMMARY_VALUES = 1 << 19  # with fewer, two reductions are quicker than a summary


def within(rows: Rows, limit: float) -> bool:
    """Whether every value is a number of at most this magnitude. Many rows are judged as the metric sees them."""
    if rows.n * rows.width >= SUMMARY_VALUES:
        return bool(rows.summary().column_peaks.max() <= limit)
    values = rows.matrix.data if is_sparse(rows.matrix) else rows.matrix
    if 0 in values.shape:
        return True
    return -limit <= float(rows.xp.min(values)) and float(rows.xp.max(values)) <= limit


def strip_sums(rows: Rows, costs: Array, strip: int) -> Array:
    """What `Rows.costs` makes of (runs, rows) costs when it is given a `strip`. They are overwritten."""
    xp = rows.xp
    runs = costs.shape[0]
    if rows.uneven_weights is not None:
        costs *= rows.weights
    if rows.n % strip:
        costs = xp.concat([costs, rows.backend.zeros((runs, -rows.n % strip))], axis=1)
    return xp.sum(xp.reshape(costs, (runs, -1, strip)), axis=2)
