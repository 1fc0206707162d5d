"""Empty clusters: their centers move to the rows that are served worst."""

import numpy as np

from kmbackend.backends.protocol import Array, BlockState, Centers, LloydState
from kmbackend.numerics.centers import limb_sum
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.exact_sums import split
from kmbackend.sources import Source
from kmbackend.sources.changes import changed_error

COSINE_NOISE = 2.0**-46  # one minus a row's cosine with itself can round to this


class Refiller:
    """Moves the empty centers of a wave's runs."""

    def __init__(self, source: Source, tracker: LloydState, centers: Centers):
        self.source = source
        self.tracker = tracker
        self.centers = centers
        self._served: dict[int, tuple[int, set[int]]] = {}  # by run: an iteration, and the rows given a center in it

    def refill(self, run: int, n_iter: int) -> bool:
        """Move a run's empty centers. False if every row already sits on a center.

        A row that is given a center costs nothing until the next update. So unless the rows have changed, each refill
        within an iteration serves other rows, and there is an end to them.
        """
        source = self.source
        tracker = self.tracker
        span = self.centers.span(run)
        empty = np.flatnonzero(source.backend.to_host(limb_sum(tracker.totals.mass[span, ...])) <= 0)
        found = tracker.map(_worst_served, self.centers.of(run), run, len(empty))
        ids, costs = (np.concatenate(parts) for parts in zip(*found, strict=True))
        if len(ids) == 0:
            return False
        ids = ids[_largest(costs, len(empty))]
        if run not in self._served or self._served[run][0] != n_iter:
            self._served[run] = n_iter, set()
        _, served = self._served[run]
        if served.issuperset(ids.tolist()):
            if source.geometry.metric == "cosine" and costs.max() <= COSINE_NOISE * source.d:
                return False  # the rounding of a long row's cosine with itself
            raise changed_error()
        served.update(ids.tolist())
        self._move(run, empty[: len(ids)], ids)
        return True

    def _move(self, run: int, empty: np.ndarray, ids: np.ndarray) -> None:
        source = self.source
        centers = self.centers
        span = self.centers.span(run)
        ascending, order = np.unique(ids, return_inverse=True)
        host = source.backend.to_host
        rows = source.gather(ascending)
        for part in spans(span.stop - span.start, source.d, source.backend.memory.tile):
            if (here := (empty >= part.start) & (empty < part.stop)).any():
                values = np.array(host(centers.of(run)[part, ...]))
                values[empty[here] - part.start] = host(rows.take(order[here]))
                self.tracker.place(centers, span.start + part.start, values)


def _worst_served(block: BlockState, centers: Array, run: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    rows = block.rows
    costs = rows.costs(centers, block.run_labels(run))
    noise = COSINE_NOISE if rows.geometry.metric == "cosine" else 0.0
    counted = sum(split(rows.weights, block.totals.grid.weights)) > 0  # a row far lighter than the rest adds no mass
    costs = rows.backend.to_host(rows.xp.where(counted & (costs > noise), costs, 0.0))
    ids = _largest(costs, count)
    return rows.start + ids, costs[ids]


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The indices of the largest positive values, in falling order; the lowest index among ties."""
    floor = np.partition(values, -count)[-count] if count < len(values) else 0.0
    ids = np.flatnonzero((values >= floor) & (values > 0))
    return ids[np.argsort(-values[ids], kind="stable")[:count]]
