"""Single-row moves (Hartigan's), many at a time.

A row pulls its own mean towards itself, so Lloyd's loop keeps it where it would be better off elsewhere. The pull is
strong for short documents and small clusters. Here each row is judged with that pull taken away.
"""

import numpy as np

from kmbackend.backends.protocol import Array, BlockTracker, Totals
from kmbackend.backends.reference.tracker import limb_sum, mean_centres
from kmbackend.engine.lloyd import Wave, joined
from kmbackend.engine.seeding import TIE


def move_rows(wave: Wave, rng: np.random.Generator, share: float, heat: float = 1.0) -> tuple[int, float]:
    """Put a lone run's centres where they would be if a random share of the rows that gain by a move had made it.

    Each gain assumes that the other rows stay, which is why not all move. `heat` judges a row as if it were that
    many times heavier, which also shakes loose rows that would lose a little.
    Return how many rows would gain, and how much. The rows need a new assignment afterwards, if any would.
    """
    source, tracker, centres = wave.source, wave.tracker, wave.centres
    found = tracker.map(_gainers, centres.values, _sizes(wave), heat)
    ids, own, rival, gains = joined(found)
    if len(ids):
        chosen = np.sort(rng.permutation(len(ids))[: max(1, int(share * len(ids)))])
        xp, totals = wave.backend.xp, tracker.totals
        moved = Totals(totals.grid, xp.asarray(totals.sums, copy=True), xp.asarray(totals.mass, copy=True))
        source.gather(ids[chosen]).accumulate(moved, rival[chosen], own[chosen])
        tracker.place(centres, 0, mean_centres(xp, source.geometry.metric, moved.sums, moved.mass, centres.values))
    return len(ids), float(gains.sum())


def rivals(block: BlockTracker, centres: Array, ratio: float) -> tuple[np.ndarray, ...]:
    rows, xp = block.rows, block.rows.xp
    ids = block.contested(0, ratio)
    own = xp.take(block.labels[0, :], ids)
    rival = rows.nearest(centres, ids, barred=own)
    costs = rows.costs(centres, xp.stack([own, rival]), ids)
    return tuple(map(rows.backend.to_host, (ids, own, rival, costs[0, :], costs[1, :], xp.take(rows.weights, ids))))


def _sizes(wave: Wave) -> np.ndarray:
    """How firmly each centre stands: its cluster's weight, or under cosine the length of its sum."""
    xp, totals = wave.backend.xp, wave.tracker.totals
    if wave.source.geometry.metric != "cosine":
        return wave.backend.to_host(limb_sum(totals.mass))
    sums = limb_sum(totals.sums)
    return np.sqrt(wave.backend.to_host(xp.einsum("kd,kd->k", sums, sums)))


def _gainers(block: BlockTracker, centres: Array, sizes: np.ndarray, heat: float) -> tuple[np.ndarray, ...]:
    heaviest, least = heat * float(block.rows.xp.max(block.rows.weights)), float(sizes.min())
    ratio = (least + heaviest) / (least - heaviest) if least > heaviest else np.inf
    ids, own, rival, own_cost, rival_cost, weights = rivals(block, centres, ratio)
    free = np.flatnonzero((weights > 0) & (sizes[own] > heat * weights * (1 + TIE)))
    ids, own, rival, pull = ids[free], own[free], rival[free], heat * weights[free]
    cosine = block.geometry.metric == "cosine"
    saved = _marginal_cost(own_cost[free], sizes[own], -pull, cosine)
    paid = _marginal_cost(rival_cost[free], sizes[rival], pull, cosine)
    gains = paid < saved * (1 - TIE)
    return block.rows.start + ids[gains], own[gains], rival[gains], ((saved - paid) * weights[free])[gains]


def _marginal_cost(cost: np.ndarray, size: np.ndarray, weight: np.ndarray, cosine: bool) -> np.ndarray:
    """The change in a cluster's objective, per unit of weight, when a row joins it (or leaves: a negative weight)."""
    after = size + weight
    if cosine:
        after = (after + np.sqrt(np.maximum(after * after - 2 * weight * size * cost, 0.0))) / 2
    return cost * size / after
