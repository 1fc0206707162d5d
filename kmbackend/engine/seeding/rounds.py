"""Greedy k-means++ in rounds, for the centers after the first few.

By then a new center is near only a few rows, so candidates seldom compete. A round draws the candidates of many steps,
finds in one pass the rows that each would take, and keeps the best of them all. That is quicker than a pass for each
center, and the wider choice gives lower objectives.
"""

import heapq
from collections.abc import Iterator
from itertools import islice

import numpy as np

from kmbackend.backends.protocol import Rows
from kmbackend.engine.seeding.operations import draw, nearer
from kmbackend.engine.seeding.sample import SeedSample

GROWTH = 4  # a round adds at most one center for this many that are already there
MOST_PICKS = 32  # or, if that is more, one for this many that are already there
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
        most = max(MOST_PICKS, len(chosen) // MOST_PICKS)
        picks = max(1, min(len(chosen) // GROWTH, (k - len(chosen)) // 2, most))
        drawn = host(draw(rows, chances[None, :], rng.random((1, picks * tries)) * (1 - 2.0**-52)))
        candidates = np.unique(np.where(drawn < rows.n, drawn, chosen[0]))  # a denormal total can round a mark up
        offers = _Offers(candidates, *nearer(rows, candidates, closest), closest, weights, borrowed)
        enough = (1 - STALE) * total
        for row, saving in islice(offers.best_first(), picks):
            chosen.append(row)
            enough -= saving
            if enough <= 0:
                break
    return np.resize(chosen, k)


def best_additions(rows: Rows, costs: np.ndarray, weights: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """The rows that save most as further centers, for as long as each saves more than the next of the `prices`."""
    every = np.arange(rows.n)
    offers = _Offers(every, *nearer(rows, every, costs), costs.copy(), weights, np.zeros(rows.n))
    chosen = []
    for price, (row, saving) in zip(prices.tolist(), offers.best_first(), strict=False):
        if saving <= price:
            break
        chosen.append(row)
    return np.array(chosen, np.int64)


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

    def best_first(self) -> Iterator[tuple[int, float]]:
        """Take one candidate or more, and give each one's row and saving.

        Savings only fall as centers are added, so a candidate that still leads when it is looked at again is the best.
        """
        taken = False
        while self.queue:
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
            taken = True
            yield row, saving
