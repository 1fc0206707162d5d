"""Starting centers: greedy k-means++ or random rows, on an importance sample when the input is large."""

import math
from functools import lru_cache, partial

import numpy as np

from kmbackend.backends.protocol import Array
from kmbackend.engine.randomness import stream
from kmbackend.engine.seeding.operations import draw, trials
from kmbackend.engine.seeding.rounds import further_rows
from kmbackend.engine.seeding.sample import SeedSample, draw_sample, sample_size
from kmbackend.numerics.chunking import spans
from kmbackend.sources import Source

LEAST_SAMPLE = 4096
ROUGH_SAMPLE = 512
ROWS_PER_CLUSTER = 8, 32  # the more for long rows, which say less about their neighbours
RANDOM_ROWS = 2  # for each cluster, where they are only drawn from
ONE_BY_ONE = 16  # centers; any more are chosen in rounds
TIE = 1e-10  # totals this close count as equal, so that rounding never picks the winner
TRIAL_COSTS = 1 << 22  # held at once


class Seeder:
    """Draws the starts of a job. A start depends only on the seed, k and the restart."""

    def __init__(self, source: Source, method: str, seed: int):
        self.source = source
        self.method = method
        self.seed = seed
        self._sample = lru_cache(maxsize=2)(partial(draw_sample, source, seed))

    def starts(self, k: int, restarts: list[int], rough: bool = False) -> list[Array]:
        """`rough` starts are for a search that will move them. Many of those are just random rows."""
        at_random = self.method == "random" or (rough and k > ONE_BY_ONE)
        fewest, most = ROWS_PER_CLUSTER
        each = RANDOM_ROWS if at_random else min(max(self.source.d // 16, fewest), most)
        sample = self._sample(sample_size(self.source, max(ROUGH_SAMPLE if rough else LEAST_SAMPLE, each * k)))
        if rough and sample.rows.n > LEAST_SAMPLE:  # it is this k's alone, and the search needs the memory
            self._sample.cache_clear()
        choose = random_rows if at_random else greedy_rows
        starts = []
        for part in spans(len(restarts), sample.rows.n * trial_count(k), TRIAL_COSTS):
            ids = choose(sample, k, [stream(self.seed, "start", k, restart) for restart in restarts[part]])
            starts += [sample.rows.take(ids[run, :]) for run in range(ids.shape[0])]
        return starts


def trial_count(k: int) -> int:
    return 2 + int(math.log(k))


def random_rows(sample: SeedSample, k: int, rngs: list[np.random.Generator]) -> Array:
    """For each run, k distinct rows drawn by weight. If too few have any, they repeat."""
    weights = sample.rows.backend.to_host(sample.weights)
    usable = np.flatnonzero(weights)
    races = (np.argsort(rng.exponential(size=len(usable)) / weights[usable]) for rng in rngs)
    return sample.rows.backend.asarray(np.stack([np.resize(usable[race], k) for race in races]))


def greedy_rows(sample: SeedSample, k: int, rngs: list[np.random.Generator]) -> Array:
    """Greedy k-means++ for several runs at once: draw a few rows by cost, and keep the one that saves most."""
    rows = sample.rows
    tries = trial_count(k)
    uniform = np.stack([rng.random((min(k, ONE_BY_ONE), tries)) for rng in rngs]) * (1 - 2.0**-52)
    found = rows.backend.greedy(rows, sample.weights, sample.borrowed, uniform, TIE)
    ids, closest = found or one_by_one(sample, uniform)
    host = rows.backend.to_host
    if k <= ONE_BY_ONE:
        return ids
    completed = [
        further_rows(sample, run_ids, left, k, tries, rng)
        for run_ids, left, rng in zip(host(ids), host(closest), rngs, strict=True)
    ]
    return rows.backend.asarray(np.stack(completed))


def one_by_one(sample: SeedSample, uniform: np.ndarray) -> tuple[Array, Array]:
    """From (runs, steps, tries) random numbers, the (runs, steps) ids; and after two steps or more, the costs left."""
    rows = sample.rows
    xp = rows.xp
    runs, steps, tries = uniform.shape
    draws = rows.backend.asarray(uniform)
    each = xp.arange(runs, device=rows.backend.device)
    first = draw(rows, xp.broadcast_to(sample.weights, (runs, rows.n)), draws[:, 0, :1])
    if steps == 1:
        return first, None
    chosen = [first[:, 0]]
    closest = trials(rows, first, sample.weights, rows.backend.zeros((runs, rows.n)) + xp.inf)[0][:, 0, :]
    for step in range(1, steps):
        candidates = draw(rows, closest, draws[:, step, :])
        # Where no cost is left there are no more distinct rows, and Lloyd's loop will say so.
        candidates = xp.where(candidates < rows.n, candidates, first)
        costs, left = trials(rows, candidates, sample.weights, closest)
        if sample.borrowed is not None:  # a sampled row saves its own cost, but not that of the rows it stands for
            left += closest[each[:, None], candidates] * sample.borrowed[candidates]
        best = xp.argmax(xp.astype(left <= xp.min(left, axis=1, keepdims=True) * (1 + TIE), xp.int8), axis=1)
        chosen.append(candidates[each, best])
        closest = xp.take(xp.reshape(costs, (-1, rows.n)), each * tries + best, axis=0)
    return xp.stack(chosen, axis=1), closest
