"""Whether clusters keep near rows together, judged on the nearest neighbors within one bounded sample of rows."""

import numpy as np

from kmbackend.backends.protocol import Rows
from kmbackend.engine.randomness import draw_among, stream
from kmbackend.numerics.chunking import spans
from kmbackend.sources import Source

SAMPLE_ROWS = 2048
PROBES = 1024  # the sample's rows whose neighbors are found
MOST_NEIGHBORS = 32
CLOSE_NEIGHBORS = 8
FEWEST_NEIGHBORS = 4
ROWS_A_NEIGHBOR = 16  # a smaller sample has smaller neighborhoods
SAME = 1e-9  # a cost under this share of a probe's median is that of a duplicate


class NeighborGraph:
    """Edges from each probe to its nearest rows. Duplicates are no neighbors, as no clustering can part them."""

    def __init__(self, source: Source, usable: np.ndarray, seed: int):
        """`usable` marks the rows that may be drawn."""
        random = stream(seed, "neighbors")
        self.ids = draw_among(usable, SAMPLE_ROWS, random)
        n = len(self.ids)
        widest = min(max(n // ROWS_A_NEIGHBOR, CLOSE_NEIGHBORS), MOST_NEIGHBORS)
        self.sizes = [widest >> halvings for halvings in range((widest // FEWEST_NEIGHBORS).bit_length())]
        self.close = (widest // CLOSE_NEIGHBORS).bit_length() - 1  # the last of `sizes` that has so many
        probes = np.sort(random.choice(n, min(n, PROBES), replace=False))
        sample = source.sample(None if n == source.n else self.ids)
        parts = spans(len(probes), n, sample.backend.memory.tile)
        tiles = [_edges(sample, probes[part], self.sizes) for part in parts]
        self._probes, self._neighbors, self._within = (np.concatenate(column) for column in zip(*tiles, strict=True))

    def cohesion(self, labels: np.ndarray) -> np.ndarray:
        """For each of `sizes`, the share of edges that lie inside clusters: 0 as by chance, and 1 if all do."""
        labels = labels[self.ids]
        counts = np.bincount(labels)
        chance = counts @ counts / len(labels) ** 2
        if chance == 1:
            return np.zeros(len(self.sizes))
        inside = labels[self._probes] == labels[self._neighbors]
        shares = self._within[inside].sum(axis=0) / np.maximum(self._within.sum(axis=0), 1)
        return np.asarray(np.maximum((shares - chance) / (1 - chance), 0))


def _edges(sample: Rows, probes: np.ndarray, sizes: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each edge's probe and neighbor, and its weight in each size of neighborhood. Only these come to the host.

    The copies of a row share one weight, so that a row which is repeated often does not outvote the others.
    Rows that tie with the first one outside a neighborhood are outside too, so the order of rows decides nothing.
    """
    backend = sample.backend
    xp = sample.xp
    costs = sample.distances(None, backend.asarray(probes))
    ordered = xp.sort(costs, axis=1)
    least = SAME * ordered[:, sample.n // 2][:, None]
    apart = costs > least
    duplicates = sample.n - xp.sum(xp.astype(apart, xp.int64), axis=1, keepdims=True)
    outside = xp.clip(duplicates + backend.asarray(np.array(sizes)), max=sample.n - 1)
    limits = xp.take_along_axis(ordered, outside, axis=1)
    (cells,) = xp.nonzero(xp.reshape(apart & (costs < limits[:, :1]), (-1,)))
    lengths = backend.to_host(xp.take(xp.reshape(costs, (-1,)), cells))
    places, neighbors = np.divmod(backend.to_host(cells), sample.n)
    within = lengths[:, None] < backend.to_host(limits)[places]
    return probes[places], neighbors, within / np.maximum(backend.to_host(duplicates), 1)[places]
