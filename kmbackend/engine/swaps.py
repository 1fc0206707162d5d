"""Moves of whole centres: take those that would be missed least, and split the costliest clusters with them."""

import numpy as np

from kmbackend.backends.protocol import Array, BlockTracker
from kmbackend.backends.reference.arithmetic import unit_rows
from kmbackend.engine.lloyd import Wave, joined
from kmbackend.engine.row_moves import rivals

NOISE = 0.3
SPLIT = 0.05


class Survey:
    """What each cluster of a lone run costs and what its centre is worth."""

    def __init__(self, wave: Wave):
        self.source, self.centres = wave.source, np.array(wave.backend.to_host(wave.centres.values))
        found = wave.tracker.map(_everyone, wave.centres.values)
        self.ids, self.own, self.rival, own_cost, rival_cost, weights = joined(found)
        k = len(self.centres)
        self.costs = weights * own_cost
        self.errors = np.bincount(self.own, self.costs, k)
        self.worth = np.bincount(self.own, weights * (rival_cost - own_cost), k)
        self.tried = np.zeros((2, k))

    @property
    def hopeful(self) -> bool:
        return bool(self.worth.min() < 2 * self.errors.max())

    def swapped(self, count: int, rng: np.random.Generator) -> np.ndarray:
        k = len(self.centres)
        noise = np.exp(NOISE * rng.standard_normal((2, k)) + 0.3 * self.tried)
        spare = iter(np.argsort(self.worth * noise[0], kind="stable").tolist())
        costly = iter(np.argsort(-self.errors / noise[1], kind="stable").tolist())
        taken, heirs, moves = np.zeros(k, bool), np.zeros(k, bool), []
        for _ in range(count):
            gone = next((j for j in spare if not taken[j] and not heirs[j]), None)
            if gone is None:
                break
            taken[gone] = True
            heirs[np.bincount(self.rival[self.own == gone], minlength=k).argmax()] = True
            split = next((j for j in costly if not taken[j] and self.errors[j] > 0), None)
            if split is None:
                break
            taken[split] = True
            members = np.flatnonzero(self.own == split)
            row = rng.choice(self.ids[members], p=self.costs[members] / self.errors[split])
            moves.append((row, gone, split))
        centres = self.centres.copy()
        if moves:
            ids, gone, split = np.array(sorted(moves)).T
            self.tried[0, gone] += 1
            self.tried[1, split] += 1
            rows = self.source.gather(ids)
            step = SPLIT * (rows.backend.to_host(rows.take(np.arange(len(ids)))) - centres[split])
            pair = np.stack([centres[split] + step, centres[split] - step])
            centres[gone], centres[split] = unit_rows(np, pair) if self.source.geometry.metric == "cosine" else pair
        return centres


def _everyone(block: BlockTracker, centres: Array) -> tuple[np.ndarray, ...]:
    ids, *rest = rivals(block, centres, np.inf)
    return block.rows.start + ids, *rest
