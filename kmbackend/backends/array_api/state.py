"""The plain assignment step on one block."""

import numpy as np

from kmbackend.backends.protocol import Array, BlockState, Centers, Rows, Totals
from kmbackend.backends.update import UpdatingState
from kmbackend.numerics.exact_sums import ExactSum


class ArrayState(UpdatingState, BlockState):
    """Labels one block run by run, and moves only the rows whose label changed between sums."""

    def __init__(self, rows: Rows, offsets: np.ndarray, exact_sum: ExactSum):
        super().__init__(rows.backend, rows.geometry, offsets, exact_sum, rows.d)
        self.rows = rows
        self.labels = rows.xp.full((len(offsets) - 1, rows.n), -1, dtype=rows.xp.int32, device=rows.backend.device)

    def assign(self, centers: Centers, live: Array) -> None:
        xp = self.backend.xp
        totals = self.totals
        for run in self.runs(live):
            span = centers.span(run)
            old = self.run_labels(run)
            new = self.rows.nearest(centers.of(run))
            changed = new != old
            if xp.any(changed):
                own = Totals(totals.exact_sum, totals.sums[span, ...], totals.cluster_weights[span, ...])
                self.rows.accumulate(own, new[changed], old[changed], xp.nonzero(changed)[0])
                self.labels[run, :] = xp.where(new < 0, new, new + span.start)

    def medians(self, centers: Centers, run: int) -> Array:
        xp = self.backend.xp
        span = centers.span(run)
        labels = xp.where(self.rows.weights > 0, self.labels[run, :], -1)
        members = ((j, xp.nonzero(labels == j)[0]) for j in range(span.start, span.stop))
        return xp.stack([self.rows.medians(ids) if ids.shape[0] else centers.values[j, :] for j, ids in members])
