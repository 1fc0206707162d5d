"""The three operations of greedy k-means++. Each uses the back end's own form if it has one, and else the plain one."""

import numpy as np

from kmbackend.backends.protocol import Array, Rows
from kmbackend.numerics.chunking import spans


def draw(rows: Rows, chances: Array, uniform: Array) -> Array:
    """For each run, an index into its `chances` for each of its `uniform` numbers, which are below 1.

    Where the chances are all zero, that is one past the last.
    """
    found = rows.draw(chances, uniform)
    if found is not None:
        return found
    xp = rows.xp
    ends = xp.cumulative_sum(rows.backend.asarray(chances), axis=1)
    marks = rows.backend.asarray(uniform) * ends[:, -1:]
    return xp.stack([xp.searchsorted(ends[run, :], marks[run, :], side="right") for run in range(ends.shape[0])])


def trials(rows: Rows, ids: Array, weights: Array, ceilings: Array) -> tuple[Array, Array]:
    """What the rows would cost with each of the (runs, tries) `ids` as one more center.

    The costs are weighted, and capped at each run's `ceilings`: (runs, tries, n). Also their sums over the rows.
    """
    found = rows.trials(ids, weights, ceilings)
    if found is not None:
        return found
    xp = rows.xp
    costs = xp.reshape(rows.distances(None, xp.reshape(ids, (-1,))), (*ids.shape, rows.n))
    costs *= weights
    costs = xp.minimum(costs, ceilings[:, None, :])
    return costs, xp.sum(costs, axis=2)


def nearer(rows: Rows, ids: np.ndarray, ceilings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the (len(ids), n) costs between rows, those below their column's ceiling: their flat places and values.

    The places ascend. Arguments and results are on the host.
    """
    found = rows.nearer(ids, ceilings)
    if found is not None:
        return found
    xp = rows.xp
    backend = rows.backend
    places = []
    values = []
    ceilings = backend.asarray(ceilings)
    for part in spans(len(ids), rows.n, 8 * backend.memory.tile):
        costs = rows.distances(None, backend.asarray(ids[part]))
        below = xp.nonzero(xp.reshape(costs < ceilings, (-1,)))[0]
        places.append(backend.to_host(below) + part.start * rows.n)
        values.append(backend.to_host(xp.take(xp.reshape(costs, (-1,)), below)))
    return np.concatenate(places), np.concatenate(values)
