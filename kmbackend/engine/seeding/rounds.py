"""Greedy k-means++ in rounds, for the centers after the first few.

By then a new center is near only a few rows, so candidates seldom compete. A round draws the candidates of many steps,
finds in one pass the rows that each would take, and keeps the best of them all. That is quicker than a pass for each
center, and the wider choice gives lower objectives.
"""

import heapq

import numpy as np

from kmbackend.engine.seeding.operations import draw, nearer
from kmbackend.engine.seeding.sample import SeedSample

GROWTH = 4  # a round adds at most one center for this many that are already there
MOST_PICKS = 32
MOST_PAIRS = 1 << 25  # candidates times rows, in a round
STALE = 0.5  # once only this share of the cost is left, the candidates no longer stand for it


def further_rows(
    sample: SeedSample, first: np.ndarray, left: np.ndarray, k: int, tries: int, rng: np.random.Generator
) -> np.ndarray:
    """The ids of k centers, given the first few and each row's weighted cost `left` at those."""
    rows = sample.rows
    host = sample.rows.backend.to_host
    weights = host(sample.weights)
    borrowed = np.zeros(rows.n) if sample.borrowed is None else host(sample.borrowed)
    closest = left / np.where(weights > 0, weights, 1.0)
    chosen = first.tolist()
    while len(chosen) < k:
        chances = closest * weights
        total = chances.sum()
        if total == 0:  # there are no more distinct rows, and Lloyd's loop will say so
            break
        picks = max(1, min(len(chosen) // GROWTH, (k - len(chosen)) // 2, MOST_PICKS, MOST_PAIRS // (tries * rows.n)))
        drawn = host(draw(rows, chances[None, :], rng.random((1, picks * tries)) * (1 - 2.0**-52)))
        candidates = np.unique(np.where(drawn < rows.n, drawn, chosen[0]))  # a denormal total can round a mark up
        offers = _Offers(candidates, *nearer(rows, candidates, closest), closest, weights, borrowed)
        chosen += offers.take_best(picks, (1 - STALE) * total)
    return np.resize(chosen, k)


class _Offers:
    """What each candidate would save. Taking one lowers `closest` in place."""

    def __init__(
        self,
        candidates: np.ndarray,
        places: np.ndarray,
        costs: np.ndarray,
        closest: np.ndarray,
        weights: np.ndarray,
        borrowed: np.ndarray,
    ):
        owners, self.ids = np.divmod(places, len(closest))
        self.candidates = candidates
        self.costs = costs
        self.closest = closest
        self.weights = weights[self.ids]
        self.starts = np.searchsorted(owners, np.arange(len(candidates) + 1)).tolist()
        # A sampled row saves its own cost, but not that of the rows it stands for.
        self.unearned = weights[candidates] * borrowed[candidates]
        savings = np.bincount(owners, (closest[self.ids] - costs) * self.weights, len(candidates))
        self.queue = list(
            zip((self.unearned * closest[candidates] - savings).tolist(), range(len(candidates)), strict=True)
        )
        heapq.heapify(self.queue)

    def take_best(self, count: int, enough: float) -> list[int]:
        """One candidate or more, best first, until there are `count` or they have saved enough.

        Savings only fall as centers are added, so a candidate that still leads when it is looked at again is the best.
        """
        taken: list[int] = []
        while self.queue and len(taken) < count and (enough > 0 or not taken):
            _, best = heapq.heappop(self.queue)
            span = slice(self.starts[best], self.starts[best + 1])
            row = int(self.candidates[best])
            ids = self.ids[span]
            before = self.closest[ids]
            after = np.minimum(before, self.costs[span])
            saving = float(((before - after) * self.weights[span]).sum())
            rank = float(self.unearned[best] * self.closest[row]) - saving, best
            if taken and saving == 0:
                continue
            if taken and self.queue and rank > self.queue[0]:
                heapq.heappush(self.queue, rank)
                continue
            self.closest[ids] = after
            enough = enough - saving
            taken.append(row)
        return taken
