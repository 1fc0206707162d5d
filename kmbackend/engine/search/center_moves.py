"""Moves of whole centers, from where they are least needed to where they gain most.

Both sides of the bargain are Ward's: what the objective rises by when a cluster joins its nearest neighbour, and what
it falls by when a cluster is cut in two across its axis. Neither needs a look at the rows.
"""

from typing import NamedTuple

import numpy as np

from kmbackend.backends.protocol import Array, Averages, Backend, Geometry, MoveRule
from kmbackend.engine.search.candidates import Candidates, as_rows
from kmbackend.numerics.costs import unit_rows
from kmbackend.numerics.metrics import Cost

MOST_MOVED = 0.25  # of the centers, at once
TRIAL_GAIN = 128  # a move on trial may cost so many times what it gains
KEPT_AXIS = 2.0**-6  # what the halves of a cluster keep of its axis: a direction to start from, and no gain
# A split gains this many times the cluster's size times its axis' cost from the origin.
GAIN_FACTORS = {"euclidean": 1.0, "cosine": 0.5, "manhattan": 0.5}


class Mergers(NamedTuple):
    """For each cluster, on the host: its size, its nearest neighbour, and the price of joining that."""

    sizes: np.ndarray
    partners: np.ndarray
    prices: np.ndarray

    @classmethod
    def of(cls, backend: Backend, metric: Cost, centers: Array, sizes: np.ndarray, candidates: Candidates) -> "Mergers":
        own = np.arange(len(sizes))
        if (worker := backend.for_work(len(sizes) ** 2 * centers.shape[1])) is not backend:
            return cls.of(worker, metric, backend.to_host(centers), sizes, candidates)
        rows = as_rows(backend, metric, centers)
        ids, found = candidates.nearest(rows, centers, own, exclude_own=True)
        partners = np.empty_like(own)
        costs = np.empty(len(own))
        partners[ids], costs[ids] = backend.fetch(found, rows.costs(centers, found, ids))
        alone = partners < 0
        partners[alone] = own[alone]
        others = sizes[partners]
        prices = costs * (sizes / np.maximum(sizes + others, np.finfo(float).tiny) * others)
        # Of two that would join each other, the larger stays.
        larger = (sizes > others) | ((sizes == others) & (own <= partners))
        prices[(partners[partners] == own) & larger] = np.inf
        prices[sizes == 0] = 0
        return cls(sizes, partners, prices)

    def cheapest(self, gains: np.ndarray) -> np.ndarray:
        """The clusters to give up for these gains, which are in falling order: as many as pay."""
        ids = np.argsort(self.prices, kind="stable")[: len(gains)]
        return ids[self.prices[ids] < gains[: len(ids)]]

    def apart(self, most: int) -> np.ndarray:
        """Up to so many clusters, cheapest first, whose mergers have no cluster in common."""
        taken: set[int] = set()
        chosen = []
        for j in np.argsort(self.prices, kind="stable")[:most].tolist():
            pair = {j, int(self.partners[j])}
            if self.prices[j] < np.inf and taken.isdisjoint(pair):
                taken |= pair
                chosen.append(j)
        return np.array(chosen, np.int64)

    def merge(self, backend: Backend, centers: Array, leaving: np.ndarray, cosine: bool) -> None:
        """Move the centers that stay towards the first cluster that joins each."""
        staying, first = np.unique(self.partners[leaving], return_index=True)
        joining = leaving[first]
        sizes = self.sizes[joining]
        shares = sizes / np.maximum(sizes + self.sizes[staying], np.finfo(float).tiny)
        values = backend.read_rows(centers, staying)
        values = values + (backend.read_rows(centers, joining) - values) * shares[:, None]
        backend.write_rows(centers, staying, unit_rows(np, values) if cosine else values)


def move_centers(
    backend: Backend, metric: Cost, averages: Averages, candidates: Candidates, trial: bool = False
) -> None:
    """Split the clusters that gain most with the centers that cost least, wherever that pays.

    Ward's formula cannot foresee how the neighbours will adapt. So a `trial` makes the one best move, even at a loss.
    """
    k, d = averages.centers.shape
    if trial:
        rule = MoveRule(1, GAIN_FACTORS[metric] * TRIAL_GAIN, KEPT_AXIS)
    else:
        rule = MoveRule(max(1, int(MOST_MOVED * k)), GAIN_FACTORS[metric], KEPT_AXIS)
    if candidates.complete and backend.move_centers(metric, averages, rule):
        return
    kept, spans = map(np.array, backend.fetch(averages.sizes, averages.spans))
    sizes = kept / spans
    axes = backend.load(averages.axes, None, Geometry("manhattan" if metric == "manhattan" else "euclidean"))
    lengths = backend.to_host(axes.costs(backend.zeros((1, d)), backend.zeros(k, backend.xp.int32)))
    gains = rule.gain_factor * sizes * lengths
    mergers = Mergers.of(backend, metric, averages.centers, sizes, candidates)
    split = np.argsort(-gains, kind="stable")
    leaving = mergers.cheapest(gains[split[: rule.most]])
    if len(leaving) == 0:
        return
    stays = np.ones(k, bool)
    stays[leaving] = False
    split = split[stays[split]][: len(leaving)]
    leaving = leaving[mergers.prices[leaving] < gains[split]]
    split = split[: len(leaving)]

    centers = backend.read_rows(averages.centers, split)
    steps = backend.read_rows(averages.axes, split)
    mergers.merge(backend, averages.centers, leaving, metric == "cosine")
    for ids, values in ((leaving, centers + steps), (split, centers - steps)):
        backend.write_rows(averages.centers, ids, unit_rows(np, values) if metric == "cosine" else values)
        backend.write_rows(averages.axes, ids, steps * rule.kept_axis)
    candidates.follow(leaving, split)
    kept[split] /= 2
    kept[leaving] = kept[split]
    spans[leaving] = spans[split]
    averages.sizes = backend.asarray(kept)
    averages.spans = backend.asarray(spans)
