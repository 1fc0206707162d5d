"""Starting centres: greedy k-means++ or random rows, on an importance sample when the input is large."""

import math
from dataclasses import dataclass

import numpy as np

from kmbackend.backends.protocol import Array, Rows
from kmbackend.backends.reference.arithmetic import spans, unit_rows
from kmbackend.engine.randomness import stream
from kmbackend.sources import Source

LEAST_SAMPLE = 4096
ROWS_PER_CLUSTER = 8
TIE = 1e-10  # totals this close count as equal, so that rounding never picks the winner
TRIAL_COSTS = 1 << 22  # held at once


@dataclass(frozen=True)
class Pool:
    """The rows that starting centres are drawn from."""

    rows: Rows
    weights: Array  # how much of the input each stands for
    borrowed: Array  # the part of that which is other rows' weight


class Seeder:
    """Draws the starts of a job. A start depends only on the seed, k and the restart."""

    def __init__(self, source: Source, method: str, seed: int):
        self.source, self.method, self.seed = source, method, seed
        self._pools: dict[int, Pool] = {}

    def starts(self, k: int, restarts: list[int]) -> list[Array]:
        pool = self._pool(k)
        choose = random_rows if self.method == "random" else greedy_rows
        starts = []
        for part in spans(len(restarts), pool.rows.n * trials(k), TRIAL_COSTS):
            ids = choose(pool, k, [stream(self.seed, "start", k, restart) for restart in restarts[part]])
            starts += [pool.rows.take(ids[run, :]) for run in range(ids.shape[0])]
        return starts

    def _pool(self, k: int) -> Pool:
        size = min(max(LEAST_SAMPLE, ROWS_PER_CLUSTER * k), self.source.n)
        if 2 * size > self.source.n:
            size = self.source.n
        if size not in self._pools:
            self._pools = {size: draw_pool(self.source, size, stream(self.seed, "pool", size))}
        return self._pools[size]


def trials(k: int) -> int:
    return 2 + int(math.log(k))


def draw_pool(source: Source, size: int, rng: np.random.Generator) -> Pool:
    """About `size` rows that stand for all, found in two passes.

    Half of the draws go by weight, and half by cost from the mean, so that a small, far cluster is not missed
    (the lightweight coreset of Bachem, Lucic and Krause).
    """
    backend = source.backend
    if size == source.n:
        rows = source.gather()
        return Pool(rows, rows.weights, backend.zeros(size))
    mean = source.summary.mean[None, :]
    mean = unit_rows(np, mean) if source.geometry.metric == "cosine" else mean
    weights, importance = (np.concatenate(parts) for parts in zip(*source.map(_importance, mean), strict=True))
    spread = importance.sum()
    importance += weights * (spread / weights.sum() if spread > 0 else 1.0)
    ends = np.cumsum(importance)
    step = ends[-1] / size
    marks = np.minimum((np.arange(size) + rng.random(size)) * step, np.nextafter(ends[-1], 0))
    ids, hits = np.unique(np.searchsorted(ends, marks, side="right"), return_counts=True)
    stands_for = weights[ids] * (hits * step / importance[ids])
    borrowed = np.maximum(stands_for - weights[ids], 0.0)
    return Pool(source.gather(ids), backend.asarray(stands_for), backend.asarray(borrowed))


def _importance(rows: Rows, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    host = rows.backend.to_host
    return host(rows.weights), host(rows.weights * rows.distances(mean)[:, 0])


def random_rows(pool: Pool, k: int, rngs: list[np.random.Generator]) -> Array:
    """For each run, k distinct rows drawn by weight. If too few have any, they repeat."""
    weights = pool.rows.backend.to_host(pool.weights)
    usable = np.flatnonzero(weights)
    races = (np.argsort(rng.exponential(size=len(usable)) / weights[usable]) for rng in rngs)
    return pool.rows.backend.asarray(np.stack([np.resize(usable[race], k) for race in races]))


def greedy_rows(pool: Pool, k: int, rngs: list[np.random.Generator]) -> Array:
    """Greedy k-means++ for several runs at once: draw a few rows by cost, and keep the one that saves most."""
    rows, xp, runs, tries = pool.rows, pool.rows.xp, len(rngs), trials(k)
    draws = rows.backend.asarray(np.stack([rng.random((k, tries)) for rng in rngs]))
    each = xp.arange(runs, device=rows.backend.device)
    first = _draw(xp, xp.broadcast_to(pool.weights, (runs, rows.n)), draws[:, 0, :1])[:, 0]
    chosen = [first]
    closest = rows.between(first) * pool.weights if k > 1 else None
    for step in range(1, k):
        candidates = _draw(xp, closest, draws[:, step, :])
        # Where no cost is left there are no more distinct rows, and Lloyd's loop will say so.
        candidates = xp.where(candidates < rows.n, candidates, first[:, None])
        costs = xp.reshape(rows.between(xp.reshape(candidates, (-1,))), (runs, tries, rows.n))
        costs *= pool.weights
        costs = xp.minimum(costs, closest[:, None, :])
        # A sampled candidate saves its own cost, but not that of the rows it stands for.
        unsaved = closest[each[:, None], candidates] * pool.borrowed[candidates] / pool.weights[candidates]
        left = xp.sum(costs, axis=2) + unsaved
        best = xp.argmax(xp.astype(left <= xp.min(left, axis=1, keepdims=True) * (1 + TIE), xp.int8), axis=1)
        chosen.append(candidates[each, best])
        closest = xp.take(xp.reshape(costs, (-1, rows.n)), each * tries + best, axis=0)
    return xp.stack(chosen, axis=1)


def _draw(xp: Array, chances: Array, uniform: Array) -> Array:
    """Row indices in proportion to each run's chances; one past the last where they are all zero."""
    ends = xp.cumulative_sum(chances, axis=1)
    marks = uniform * ends[:, -1:] * (1 - 2.0**-52)
    return xp.stack([xp.searchsorted(ends[run, :], marks[run, :], side="right") for run in range(ends.shape[0])])
