"""Small clusters that the batches missed. Their rows lie far from every center, so exact labels show them."""

import numpy as np

from kmbackend.backends.protocol import Array, BlockState
from kmbackend.engine.empty import among_largest, largest
from kmbackend.engine.runs import RunBatch, joined
from kmbackend.engine.search.candidates import Candidates
from kmbackend.engine.search.center_moves import Mergers
from kmbackend.engine.seeding.rounds import best_additions

FAR = 3  # times the mean cost
MOST_ROWS = 2048  # that are looked at, the farthest


def serve_far_rows(batch: RunBatch, objective: float, candidates: Candidates) -> bool:
    """Give groups of far rows the centers that cost least, wherever that pays. The single run must be assigned.

    Return whether any center moved.
    """
    source = batch.source
    backend = source.backend
    metric = source.geometry.metric
    centers = batch.centers.values
    least = FAR * objective / float(batch.weights().sum())
    mean_weight = 1.0 if source.sample_weight is None else float(source.sample_weight.mean())
    ids, costs, weights = joined(batch.state.map(_far_rows, centers, least, mean_weight))
    if len(ids) == 0:
        return False
    kept = np.sort(largest(costs * weights, MOST_ROWS))
    mergers = Mergers.of(backend, metric, centers, batch.sizes(), candidates)
    leaving = mergers.apart(MOST_ROWS)
    if len(leaving) == 0 or mergers.prices[leaving[0]] >= (costs * weights)[kept].sum():
        return False
    rows = source.sample(ids[kept])
    chosen = best_additions(rows, costs[kept], weights[kept], mergers.prices[leaving])
    if len(chosen) == 0:
        return False
    leaving = leaving[: len(chosen)]
    values = backend.xp.asarray(centers, copy=True)
    mergers.merge(backend, values, leaving, metric == "cosine")
    backend.write_rows(values, leaving, rows.backend.to_host(rows.take(chosen)))
    batch.state.place(batch.centers, 0, values)
    return True


def _far_rows(block: BlockState, centers: Array, least: float, mean_weight: float) -> tuple[np.ndarray, ...]:
    """The ids, costs and weights of a block's rows that matter most, among those that cost more than `least`.

    A heavy row counts as so many rows of the mean weight, all in one place.
    """
    rows = block.rows
    xp = rows.xp
    costs = rows.costs(centers, block.run_labels(0))
    uneven = rows.uneven_weights
    far = costs > least
    (ids,) = xp.nonzero(far if uneven is None else far | (costs * uneven > least * mean_weight))
    if ids.shape[0] == 0:
        return np.zeros(0, np.int64), np.zeros(0), np.zeros(0)
    costs = xp.take(costs, ids)
    weights = rows.backend.zeros(ids.shape[0]) + 1.0 if uneven is None else xp.take(uneven, ids)
    kept = among_largest(rows.backend, costs * weights, MOST_ROWS)
    ids, costs, weights = rows.backend.fetch(*(xp.take(values, kept) for values in (ids, costs, weights)))
    return rows.start + ids, costs, weights
