"""Lloyd's algorithm, for a batch of runs at once."""

import math
from collections.abc import Callable

from kmbackend.engine.empty import refill_empty
from kmbackend.engine.runs import RunBatch, Stop


def converge(runs: RunBatch, max_iter: int, tol: float, report: Callable[[int], None] | None = None) -> None:
    """Iterate until every run stops, with each row labelled by its nearest center.

    `tol` is scikit-learn's: a bound on the squared shift of the centers, relative to the mean column variance.
    `report` hears how many runs have finished. With a `max_iter` of 0, the rows are only assigned.
    """
    least_shift = tol * runs.scatter / runs.source.n / runs.source.n_features
    runs.resume()
    while True:
        runs.assign(runs.moved())
        refill_empty(runs)
        for run in runs.live_runs():
            runs.retire(run, stop_reason(runs.shift[run], runs.n_iter[run], max_iter, least_shift))
        remaining = runs.stop.count(Stop.RUNNING)
        if not remaining:
            return
        if report:
            report(runs.size - remaining)
        shift = runs.update()
        runs.fast_forward(shift, max_iter, least_shift)  # iterations in which nothing can stop, if the device offers


def stop_reason(shift: float, n_iter: int, max_iter: int, least_shift: float) -> Stop:
    """The one stop rule. `shift` is infinite before the first update, and after an empty cluster was refilled."""
    if not shift > 0:
        return Stop.STABLE
    if shift <= least_shift and math.isfinite(shift):
        return Stop.TOL
    if n_iter >= max_iter:
        return Stop.MAX_ITER
    return Stop.RUNNING
