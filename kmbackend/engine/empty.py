"""Empty clusters: their centres move to the rows that are served worst."""

import numpy as np

from kmbackend.backends.grid import split
from kmbackend.backends.protocol import Array, BlockTracker, Centres, Tracker
from kmbackend.backends.reference.arithmetic import spans
from kmbackend.backends.reference.tracker import limb_sum
from kmbackend.sources import Source

COSINE_NOISE = 2.0**-46  # one minus a row's cosine with itself can round to this


def refill(source: Source, tracker: Tracker, centres: Centres, run: int) -> bool:
    """Move a run's empty centres. False if every row already sits on a centre."""
    span = centres.span(run)
    empty = np.flatnonzero(source.backend.to_host(limb_sum(tracker.totals.mass[span, ...])) <= 0)
    found = tracker.map(_worst_served, centres.of(run), run, len(empty))
    ids, costs = (np.concatenate(parts) for parts in zip(*found, strict=True))
    ids = ids[_largest(costs, len(empty))]
    if len(ids) == 0:
        return False
    ascending, order = np.unique(ids, return_inverse=True)
    host, rows, empty = source.backend.to_host, source.gather(ascending), empty[: len(ids)]
    for part in spans(span.stop - span.start, source.d, source.backend.tile):
        if (here := (empty >= part.start) & (empty < part.stop)).any():
            values = np.array(host(centres.of(run)[part, ...]))
            values[empty[here] - part.start] = host(rows.take(order[here]))
            tracker.place(centres, span.start + part.start, values)
    return True


def _worst_served(block: BlockTracker, centres: Array, run: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    rows = block.rows
    costs = rows.costs(centres, block.run_labels(run))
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
