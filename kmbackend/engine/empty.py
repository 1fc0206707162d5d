"""Empty clusters: their centers move to the rows that are served worst."""

from collections import defaultdict

import numpy as np

from kmbackend.backends.protocol import Array, Backend, BlockState
from kmbackend.engine.runs import RunBatch, Stop, joined
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.exact_sums import split
from kmbackend.sources.changes import changed_error

COSINE_NOISE = 2.0**-46  # one minus a row's cosine with itself can round to this


def refill_empty(runs: RunBatch) -> None:
    """After an assignment, move the empty centers and assign again until none is empty, or no row is left for one."""
    served: dict[int, set[int]] = defaultdict(set)  # by run, the rows that have been given a center
    assigned = runs.moved()
    while np.count_nonzero(assigned):
        empty = runs.weights() <= 0
        if not np.count_nonzero(empty):
            return
        assigned &= np.logical_or.reduceat(empty, runs.centers.offsets[:-1])
        for run in np.flatnonzero(assigned).tolist():
            if _refill(runs, run, np.flatnonzero(empty[runs.centers.span(run)]), served[run]):
                runs.shift[run] = np.inf
            else:
                runs.retire(run, Stop.FEW_DISTINCT_ROWS)
        assigned &= runs.live
        runs.assign(assigned)


def _refill(runs: RunBatch, run: int, empty: np.ndarray, served: set[int]) -> bool:
    """Move a run's empty centers. False if every row already sits on a center.

    A row that is given a center costs nothing until the next update. So unless the rows have changed, each refill
    within an iteration serves other rows, and there is an end to them.
    """
    source = runs.source
    ids, costs = joined(runs.state.map(_worst_served, runs.centers.of(run), run, len(empty)))
    if len(ids) == 0:
        return False
    ids = ids[largest(costs, len(empty))]
    if served.issuperset(ids.tolist()):
        if source.geometry.metric == "cosine" and costs.max() <= COSINE_NOISE * source.d:
            return False  # the rounding of a long row's cosine with itself
        raise changed_error()
    served.update(ids.tolist())
    runs.refills += len(ids)
    _move(runs, run, empty[: len(ids)], ids)
    return True


def _move(runs: RunBatch, run: int, empty: np.ndarray, ids: np.ndarray) -> None:
    source = runs.source
    centers = runs.centers
    span = centers.span(run)
    ascending, order = np.unique(ids, return_inverse=True)
    host = source.backend.to_host
    rows = source.gather(ascending)
    for part in spans(span.stop - span.start, source.d, source.backend.memory.tile):
        here = (empty >= part.start) & (empty < part.stop)
        if here.any():
            values = np.array(host(centers.of(run)[part, ...]))
            values[empty[here] - part.start] = host(rows.take(order[here]))
            runs.state.place(centers, span.start + part.start, values)


def _worst_served(block: BlockState, centers: Array, run: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    rows = block.rows
    costs = rows.costs(centers, block.run_labels(run))
    noise = COSINE_NOISE if rows.geometry.metric == "cosine" else 0.0
    # A row far lighter than the rest adds nothing to a cluster's weight.
    counted = sum(split(rows.weights, block.totals.exact_sum.weights)) > 0
    costs = rows.xp.where(counted & (costs > noise), costs, 0.0)
    ids = among_largest(rows.backend, costs, count)
    ids, costs = rows.backend.fetch(ids, rows.xp.take(costs, ids))
    order = largest(costs, count)
    return rows.start + ids[order], costs[order]


def among_largest(backend: Backend, values: Array, count: int) -> Array:
    """Ascending indices that include those of `largest`, and few others. They are found on the values' device."""
    xp = backend.xp
    if xp is np:
        return np.sort(largest(values, count))
    if values.shape[0] <= count:
        return backend.asarray(np.arange(values.shape[0]))
    parts = spans(values.shape[0], 1, max(backend.memory.tile, count))
    orders = ((part.start, xp.argsort(-values[part], stable=True)) for part in parts)
    return xp.concat([xp.sort(order[: min(count, order.shape[0])]) + first for first, order in orders])


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The indices of the largest positive values, in falling order; the lowest index among ties."""
    floor = np.partition(values, -count)[-count] if count < len(values) else 0.0
    ids = np.flatnonzero((values >= floor) & (values > 0))
    return ids[np.argsort(-values[ids], kind="stable")[:count]]
