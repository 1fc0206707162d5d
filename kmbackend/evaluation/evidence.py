"""What the fits of a sweep say about k, without classes. Each costly measure is taken once, and only if asked for."""

import numpy as np

from kmbackend.evaluation import elbow
from kmbackend.evaluation.clusters import Clusters
from kmbackend.evaluation.neighbors import NeighborGraph
from kmbackend.evaluation.separation import Separation
from kmbackend.numerics.lazy import cached_property
from kmbackend.sources import Source

COHESION_POWER = 3
COHESIVE = 0.7  # where clusters hold less of narrow neighborhoods, ever smaller ones seem to gain
FEWEST_ROWS = 30  # in an average cluster; smaller ones hold narrow neighborhoods of near-copies
CROWDED = 0.5  # a neighborhood this share of an average cluster is too wide to judge finer ones


class Evidence:
    """The fits so far. One of them has k=1, if there are several."""

    def __init__(self, source: Source, seed: int):
        self.source = source
        self.seed = seed
        self.columns = source.d
        self.clusters: dict[int, Clusters] = {}
        self.objectives: dict[int, float] = {}
        self._excesses: dict[int, float] = {}
        self._cohesions: dict[int, np.ndarray] = {}

    def add(self, k: int, objective: float, clusters: Clusters) -> None:
        self.objectives[k] = objective
        self.clusters[k] = clusters

    @property
    def ks(self) -> np.ndarray:
        """Those that can be judged, ascending. Nearer to one row a cluster, the objective falls to 0 on any data."""
        return np.array(sorted(k for k in self.objectives if 2 * k <= self.n))

    @property
    def gains(self) -> np.ndarray:
        return elbow.gains_of(np.array([self.objectives[k] for k in self.ks]))

    @cached_property
    def n(self) -> int:
        """The number of `usable` rows."""
        return int(np.count_nonzero(self.usable))

    @cached_property
    def usable(self) -> np.ndarray:
        """Whether each row has a cluster and a weight."""
        weights = self.source.sample_weight
        clustered = self.clusters[1].labels >= 0
        return clustered if weights is None else clustered & (weights > 0)

    def is_exact(self, k: int) -> bool:
        """Whether each row lies on its center, so that no larger k can gain."""
        return self.objectives[k] <= elbow.NEGLIGIBLE * self.objectives[1]

    def separation(self, k: int) -> float:
        """See `Separation.excess`."""
        if k not in self._excesses:
            self._excesses[k] = self._separation.excess(self._of_usable_rows(self.clusters[k]))
        return self._excesses[k]

    def cohesion(self, k: int) -> np.ndarray:
        """See `NeighborGraph.cohesion`: the widest neighborhoods come first."""
        if k not in self._cohesions:
            self._cohesions[k] = self._graph.cohesion(self.clusters[k].labels)
        return self._cohesions[k]

    def close_cohesion(self, k: int) -> float:
        """The cohesion on neighborhoods of about eight rows."""
        return float(self.cohesion(k)[self._graph.close])

    def support(self, size: int = 0) -> dict[int, float]:
        """Each k's gain, discounted for the neighbors that it parts. `size` is an index into `cohesion`."""
        pairs = zip(self.ks.tolist(), self.gains, strict=True)
        return {k: float(gain * self.cohesion(k)[size] ** COHESION_POWER) for k, gain in pairs}

    def fine_support(self) -> dict[int, float]:
        """`support` on the narrowest neighborhoods that can be trusted, which alone do justice to small clusters."""
        graph = self._graph
        support = self.support()
        for size in range(1, len(graph.sizes)):
            if size > graph.close and peak_of(support) * graph.sizes[size - 1] < CROWDED * len(graph.ids):
                break
            narrower = self.support(size)
            peak = peak_of(narrower)
            if self.cohesion(peak)[size] >= COHESIVE and FEWEST_ROWS * peak <= self.n:
                support = narrower
        return support

    def _of_usable_rows(self, clusters: Clusters) -> Clusters:
        if clusters.n == self.n:
            return clusters
        return Clusters.of(self.source, np.where(self.usable, clusters.labels, -1))

    @cached_property
    def _separation(self) -> Separation:
        return Separation(self.source, self.usable, self.seed)

    @cached_property
    def _graph(self) -> NeighborGraph:
        return NeighborGraph(self.source, self.usable, self.seed)


def peak_of(scores: dict[int, float]) -> int:
    """The k with the highest score; the smallest among equals."""
    return max(sorted(scores), key=scores.__getitem__)
