"""The weighted sample on which a large input is refined."""

import numpy as np

from kmbackend.engine.runs import Solution
from kmbackend.engine.sampling import poisson_sample
from kmbackend.sources import Source
from kmbackend.sources.arrays import stored_values

LEAST_ROWS = 8192
MOST_VALUES = 1 << 23
MOST_SHARE = 1 / 3
LEAST_PER_CLUSTER = 30
PER_COLUMN = 4  # a center with more columns needs more rows to place it


def coreset(source: Source, solution: Solution, rng: np.random.Generator) -> Source | None:
    """Weighted rows that stand for the source; None unless far fewer rows will do.

    Half of the draws go by cost and half equally to the clusters, so neither a far row nor a small cluster is missed.
    """
    k = solution.k
    size = coreset_size(source, k)
    if size is None:
        return None
    by_cost = size / 2 / solution.objective
    by_cluster = size / 2 / k / solution.weights
    centers = source.narrow(solution.centers)
    return source.subset(*poisson_sample(source, centers, solution.labels, by_cost, by_cluster, rng))


def coreset_size(source: Source, k: int) -> int | None:
    """About how many rows a coreset would have; None if there would be none."""
    most = source.n * MOST_SHARE
    if most <= LEAST_ROWS:
        return None
    probe = np.linspace(0, source.n - 1, 64, dtype=np.int64)
    width = 1 + stored_values(source.stored(probe)) // len(probe)
    size = min(max(LEAST_ROWS, k * (2 * LEAST_PER_CLUSTER + PER_COLUMN * source.d)), MOST_VALUES // width)
    return size if LEAST_PER_CLUSTER * k <= size < most else None
