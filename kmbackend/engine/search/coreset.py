"""The weighted sample on which a large input is refined."""

import numpy as np

from kmbackend.backends.protocol import Rows
from kmbackend.engine.runs import Solution, joined
from kmbackend.numerics.chunking import spans
from kmbackend.sources import ByRow, Source
from kmbackend.sources.arrays import stored_values

LEAST_ROWS = 8192
MOST_VALUES = 1 << 23
MOST_SHARE = 1 / 3
LEAST_PER_CLUSTER, PER_COLUMN = 30, 4  # a center with more columns needs more rows to place it
TILE_ROWS = 1 << 17


def coreset(source: Source, solution: Solution, rng: np.random.Generator) -> Source | None:
    """Weighted rows that stand for the source; None unless far fewer rows will do.

    Half of the draws go by cost and half equally to the clusters, so neither a far row nor a small cluster is missed.
    """
    k = solution.k
    if (size := coreset_size(source, k)) is None:
        return None
    rates = size / 2 / solution.objective, size / 2 / k / solution.weights
    key = int(rng.integers(1 << 62))
    centers = source.narrow(solution.centers)
    return source.subset(*joined(source.map(_drawn, centers, ByRow(solution.labels), *rates, key)))


def coreset_size(source: Source, k: int) -> int | None:
    """About how many rows a coreset would have; None if there would be none."""
    most = source.n * MOST_SHARE
    if most <= LEAST_ROWS:
        return None
    probe = np.linspace(0, source.n - 1, 64, dtype=np.int64)
    width = 1 + stored_values(source.stored(probe)) // len(probe)
    size = min(max(LEAST_ROWS, k * (2 * LEAST_PER_CLUSTER + PER_COLUMN * source.d)), MOST_VALUES // width)
    return size if LEAST_PER_CLUSTER * k <= size < most else None


def _drawn(
    rows: Rows, centers: np.ndarray, labels: np.ndarray, by_cost: float, by_cluster: np.ndarray, key: int
) -> tuple[np.ndarray, ...]:
    """The ids and weights of a block's drawn rows. Row i takes the i-th random number, wherever blocks begin."""
    host = rows.backend.to_host
    rng = np.random.Generator(np.random.PCG64(key).advance(rows.start))
    found = []
    for part in spans(rows.n, 1, TILE_ROWS):
        ids = np.arange(part.start, part.stop)
        weights = host(rows.weights[part])
        chances = weights * (by_cost * host(rows.costs(centers, labels[part], ids)) + by_cluster[labels[part]])
        drawn = np.flatnonzero(rng.random(len(ids)) < chances)
        found.append((rows.start + ids[drawn], weights[drawn] / np.minimum(chances[drawn], 1)))
    return joined(found)
