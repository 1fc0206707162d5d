"""Moves of whole centers. A breath adds centers where the cost is, lets them settle, and merges as many away again.

The idea is Fritzke's breathing k-means. Here a breath doubles the centers, and Ward's rule takes them back.
"""

import numpy as np

from kmbackend.backends.protocol import Array, BlockState
from kmbackend.engine.lloyd import converge
from kmbackend.engine.runs import RunBatch, Stop, joined
from kmbackend.engine.sampling import stratified_marks
from kmbackend.engine.search.merging import MOST_MERGES, merged
from kmbackend.engine.seeding.seeder import TIE
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.costs import unit_rows
from kmbackend.sources.changes import changed_error

LEAST_ADDED = 8
# A new center starts this far from an old one towards a row. On the row itself it would, in text, keep that row alone.
OFFSET = 0.05
HELD = 8  # iterations with the added centers
STAGE = 6  # iterations between looks at the objective
CATCH_UP = 1.5  # a descent is given up when it trails the best by this many times its last stage's fall
SETTLED = 2e-5  # or when a stage gains less than this share
LONGEST = 100  # or when its breath has taken this many passes
SMALL_GAIN = 1e-3  # of an average cluster's cost: a breath that gains less has failed
PATIENCE = 2  # failures in a row
LARGE_GAIN = 0.01  # a breath that gains this share of the objective
DISCOUNT = 0.25  # is charged at this rate
CENTER_VALUES = 1 << 25  # centers with more values than this do not breathe, which would take gigabytes
TILE = 1 << 17  # values in a temporary array on the host
RELEASED_VALUES = 1 << 18  # with more, the run gives up its memory during a breath, and starts afresh after it


def added_centers(k: int, d: int) -> int:
    """The most centers that a breath adds."""
    return 0 if k * d > CENTER_VALUES else min(max(k, LEAST_ADDED), MOST_MERGES)


def breathe(batch: RunBatch, passes: float, tol: float, rng: np.random.Generator) -> float:
    """Improve a single run until the passes are spent or it stops paying; return the share of the objective gained.

    A pass scores every row against k centers. The batch is left with the best centers, but may need a new assignment.
    """
    k, d = batch.centers.values.shape
    if not added_centers(k, d):
        return 0.0
    search = _Search(batch, tol, rng)
    first = search.objective
    failures = 0
    while passes > 0 and failures < PATIENCE and search.objective > 0:
        before = search.objective
        spent = search.attempt()
        gain = 1 - search.objective / before
        passes -= spent * (DISCOUNT if gain > LARGE_GAIN else 1)
        failures = 0 if gain * k > SMALL_GAIN else failures + 1
    search.restore()
    return 1 - search.objective / first if first else 0.0


class _Search:
    """The best centers so far, with each row's label and cost there."""

    def __init__(self, batch: RunBatch, tol: float, rng: np.random.Generator):
        self.batch = batch
        self.tol = tol
        self.rng = rng
        self.source = batch.source
        self.k = batch.centers.values.shape[0]
        self.objective = np.inf
        self._passes = 0.0
        self._descend()

    def attempt(self) -> float:
        """Take one breath from the best centers, and return the passes that it took."""
        self._passes = 0.0
        if self._best.size > RELEASED_VALUES:
            self.batch.release()
            self.batch.start([self._breath()])
        else:
            self.batch.state.place(self.batch.centers, 0, self._breath())
        self._descend()
        return self._passes

    def restore(self) -> None:
        if not self._at_best:
            self.batch.state.place(self.batch.centers, 0, self._best)

    def _breath(self) -> np.ndarray:
        """The best centers after a breath in and out."""
        source = self.source
        metric = self.source.geometry.metric
        ids = self._costly_rows(added_centers(self.k, source.d))
        full = RunBatch(source, [np.concatenate([self._best, self._towards(ids)])])
        self._iterate(full, HELD)
        centers = source.backend.to_host(full.centers.values)
        sizes = full.sizes()
        full.release()
        centers = merged(centers, sizes, len(ids), metric, self.rng)
        if metric == "cosine":
            _normalise(centers)
            cancelled = ~centers.any(axis=1)
            centers[cancelled] = self._best[cancelled]
        return centers

    def _towards(self, ids: np.ndarray) -> np.ndarray:
        """For each of these rows, a new center on the way to it from its own."""
        source = self.source
        added = OFFSET * source.backend.to_host(source.gather(ids).take(np.arange(len(ids))))
        for part in spans(len(ids), source.d, TILE):
            added[part] += (1 - OFFSET) * self._best[self._labels[ids[part]]]
        if source.geometry.metric == "cosine":
            _normalise(added)
        return added

    def _costly_rows(self, count: int) -> np.ndarray:
        """Up to so many rows drawn by cost, at even steps through the clusters so that each gets its share."""
        order = np.argsort(self._labels.astype(np.min_scalar_type(-self.k)), kind="stable")
        ends = np.cumsum(self._costs[order])
        marks = stratified_marks(ends[-1], count, self.rng)
        return np.unique(order[np.searchsorted(ends, marks, side="right")])

    def _descend(self) -> None:
        """Run Lloyd's loop for as long as it may still beat the best."""
        batch = self.batch
        last = np.inf
        while True:
            self._iterate(batch, STAGE)
            labels, costs = joined(batch.state.map(_costs, batch.centers.values))
            objective = float(costs.sum())
            if not np.isfinite(objective):
                raise changed_error()
            self._at_best = objective < self.objective * (1 - TIE)
            if self._at_best:
                self._best = np.array(batch.backend.to_host(batch.centers.values))
                self.objective = objective
                self._labels = labels
                self._costs = costs
            fall = last - objective
            last = objective
            hopeful = fall > SETTLED * objective and objective - self.objective < CATCH_UP * fall
            if batch.stop[0] != Stop.MAX_ITER or not hopeful or self._passes >= LONGEST:
                return

    def _iterate(self, batch: RunBatch, max_iter: int) -> None:
        converge(batch, max_iter, self.tol)
        # The last assignment and the look at its costs or sizes count too.
        self._passes += (batch.n_iter[0] + 2) * batch.centers.values.shape[0] / self.k


def _normalise(centers: np.ndarray) -> None:
    for part in spans(len(centers), centers.shape[1], TILE):
        centers[part] = unit_rows(np, centers[part])


def _costs(block: BlockState, centers: Array) -> tuple[np.ndarray, np.ndarray]:
    rows = block.rows
    labels = block.run_labels(0)
    return rows.backend.to_host(labels), rows.backend.to_host(rows.costs(centers, labels) * rows.weights)
