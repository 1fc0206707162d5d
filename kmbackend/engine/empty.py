"""Empty clusters: their centres move to the rows that are served worst."""

from dataclasses import dataclass

import numpy as np

from kmbackend.backends.grid import split
from kmbackend.backends.protocol import Array, BlockTracker, Centres, Tracker
from kmbackend.backends.reference.arithmetic import spans
from kmbackend.backends.reference.tracker import limb_sum
from kmbackend.sources import Source
from kmbackend.sources.changes import changed_error

COSINE_NOISE = 2.0**-46  # one minus a row's cosine with itself can round to this


class Refiller:
    """Moves the empty centres of a wave's runs."""

    def __init__(self, source: Source, tracker: Tracker, centres: Centres):
        self.source, self.tracker, self.centres = source, tracker, centres
        self._latest: dict[int, _Refills] = {}

    def refill(self, run: int, n_iter: int) -> bool:
        """Move a run's empty centres. False if every row already sits on a centre.

        A centre on a row keeps that row until the next update. So unless the rows have changed, each refill within
        an iteration adds to the moved centres that have weight, and there is an end to them.
        """
        source, tracker, span = self.source, self.tracker, self.centres.span(run)
        is_empty = source.backend.to_host(limb_sum(tracker.totals.mass[span, ...])) <= 0
        empty = np.flatnonzero(is_empty)
        found = tracker.map(_worst_served, self.centres.of(run), run, len(empty))
        ids, costs = (np.concatenate(parts) for parts in zip(*found, strict=True))
        if len(ids) == 0:
            return False
        worst = _largest(costs, len(empty))
        so_far = self._latest.get(run)
        if so_far is None or so_far.n_iter != n_iter:
            so_far = self._latest[run] = _Refills(n_iter, np.zeros_like(is_empty))
        held = int(np.count_nonzero(so_far.moved & ~is_empty))
        if held <= so_far.held:
            if source.geometry.metric == "cosine" and costs.max() <= COSINE_NOISE * source.d:
                return False  # the rounding of a long row's cosine with itself
            raise changed_error()
        so_far.held = held
        so_far.moved[empty[: len(worst)]] = True
        self._move(run, empty[: len(worst)], ids[worst])
        return True

    def _move(self, run: int, empty: np.ndarray, ids: np.ndarray) -> None:
        source, centres, span = self.source, self.centres, self.centres.span(run)
        ascending, order = np.unique(ids, return_inverse=True)
        host, rows = source.backend.to_host, source.gather(ascending)
        for part in spans(span.stop - span.start, source.d, source.backend.tile):
            if (here := (empty >= part.start) & (empty < part.stop)).any():
                values = np.array(host(centres.of(run)[part, ...]))
                values[empty[here] - part.start] = host(rows.take(order[here]))
                self.tracker.place(centres, span.start + part.start, values)


@dataclass
class _Refills:
    """Those of one run within one iteration."""

    n_iter: int
    moved: np.ndarray  # whether each centre was
    held: int = -1  # how many of them had weight before the latest refill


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
