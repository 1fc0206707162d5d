"""Single-row moves (Hartigan's), many at a time.

A row pulls its own mean towards itself, so Lloyd's loop keeps it where it would be better off elsewhere. The pull is
strong for short documents and small clusters. Here each row is judged with that pull taken away.
"""

from functools import lru_cache

import numpy as np

from kmbackend.backends.protocol import BlockState, Centers
from kmbackend.engine.lloyd import converge
from kmbackend.engine.runs import RunBatch, joined
from kmbackend.engine.seeding.seeder import TIE
from kmbackend.numerics.chunking import spans

HEATS = (16.0, 10.0, 6.0, 4.0, 2.5, 1.5)
HOT_SHARE = 0.5  # of the rows that would gain, how many move in a step of annealing
COLD_SHARE = 0.8  # and in one of settling
FROZEN = 0.02  # if a smaller share of the rows would move at the highest heat, annealing is skipped
MOST_STEPS = 12


def anneal(batch: RunBatch, rng: np.random.Generator) -> bool:
    """Shake a single run's borders, less at each step. False, with nothing changed, if too few rows would move."""
    if not move_rows(batch, rng, HOT_SHARE, HEATS[0], least=FROZEN * batch.source.n):
        return False
    for heat in HEATS[1:]:
        move_rows(batch, rng, HOT_SHARE, heat)
    return True


def settle(batch: RunBatch, rng: np.random.Generator, enough: float, steps: int = MOST_STEPS) -> bool:
    """Move a single run's rows while a step offers enough. False if no row would gain."""
    for step in range(steps):
        gain = move_rows(batch, rng, COLD_SHARE)
        if gain < enough:
            return step > 0 or gain > 0
    return True


def move_rows(batch: RunBatch, rng: np.random.Generator, share: float, heat: float = 1.0, least: float = 1) -> float:
    """Put the centers where they would be if a random share of the rows that gain by a move had made it; assign again.

    Each gain assumes that the other rows stay, which is why not all move. `heat` judges a row as if it were that
    many times heavier, so that rows which would lose a little move too. Return the gain that was on offer, or 0 if
    fewer than `least` rows would move, in which case none does.
    """
    state = batch.state
    ids, own, runner_up, gains = joined(state.map(_gainers, batch.centers, batch.sizes(), heat))
    if len(ids) < least:
        return 0.0
    chosen = np.sort(rng.permutation(len(ids))[: max(1, int(share * len(ids)))])
    parts = [chosen[part] for part in spans(len(chosen), 1, batch.source.most_gathered)]
    movers = lru_cache(maxsize=1)(lambda index: batch.source.gather(ids[parts[index]]))
    # Sums are exact, so taking the moves back leaves the totals as the labels have them.
    for index, part in enumerate(parts):
        movers(index).accumulate(state.totals, runner_up[part], own[part])
    state.update(batch.centers, batch.backend.asarray([True]))
    for index, part in enumerate(parts):
        movers(index).accumulate(state.totals, own[part], runner_up[part])
    converge(batch, 0, 0)
    return float(gains.sum())


def _gainers(block: BlockState, centers: Centers, sizes: np.ndarray, heat: float) -> tuple[np.ndarray, ...]:
    """The rows that would gain by moving to their runner-up: their ids, both clusters, and the gains."""
    rows = block.rows
    xp = block.rows.xp
    cosine = block.geometry.metric == "cosine"
    heaviest = heat * (1.0 if rows.sample_weight is None else float(xp.max(rows.weights)))
    least = float(sizes.min())
    ratio = (least + heaviest) / (least - heaviest) if least > heaviest else np.inf
    ids, found = block.runners_up(centers, 0, ratio)
    ids, weights, own, runner_up, own_cost, runner_up_cost = rows.backend.fetch(ids, xp.take(rows.weights, ids), *found)
    # A row that is its whole cluster stays, and heat never makes it more than half.
    free = (weights > 0) & (sizes[own] > weights * (1 + TIE))
    pull = np.maximum(weights, np.minimum(heat * weights, sizes[own] / 2))
    with np.errstate(all="ignore"):
        saved = _marginal_cost(own_cost, sizes[own], -pull, cosine)
        paid = _marginal_cost(runner_up_cost, sizes[runner_up], pull, cosine)
        gain = np.flatnonzero(free & (paid < saved * (1 - TIE)))
    return rows.start + ids[gain], own[gain], runner_up[gain], (saved[gain] - paid[gain]) * weights[gain]


def _marginal_cost(cost: np.ndarray, size: np.ndarray, weight: np.ndarray, cosine: bool) -> np.ndarray:
    """The change in a cluster's objective, per unit of weight, when a row joins it (or leaves: a negative weight)."""
    after = size + weight
    if cosine:
        after = (after + np.sqrt(np.maximum(after * after - 2 * weight * size * cost, 0.0))) / 2
    return cost * size / after
