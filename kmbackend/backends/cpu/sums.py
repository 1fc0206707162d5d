"""Sharing the moves of rows between clusters among threads. Sums are exact, so any way gives the same bytes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kmbackend.backends.cpu.kernels import update
from kmbackend.backends.protocol import Totals

if TYPE_CHECKING:
    from kmbackend.backends.cpu.rows import CpuRows


@dataclass
class MarkedTotals(Totals):
    """Totals that note which clusters changed."""

    dirty: np.ndarray


def describe(totals: Totals, sums: np.ndarray, mass: np.ndarray) -> update.Sums:
    clusters, limbs = totals.mass.shape
    return update.Sums(
        sums=sums if sums.size else None,
        mass=mass,
        dirty=totals.dirty if isinstance(totals, MarkedTotals) else np.zeros(clusters, np.uint8),
        clusters=clusters,
        limbs=limbs,
        grid=totals.grid.values,
        weight_grid=totals.grid.weights,
    )


def move_rows(
    rows: "CpuRows",
    totals: Totals,
    offsets: np.ndarray,
    moves: np.ndarray,
    to: np.ndarray,
    out_of: np.ndarray | None,
    moved: np.ndarray | None,
    ids: np.ndarray | None,
    count: int,
) -> None:
    """Apply `moves[run]` moves for each run: those whose bit is set in `moved`, or all."""
    runs, all_moves = moves.nonzero()[0], int(moves.sum())
    if all_moves == 0:
        return
    words, clusters, time = -(-count // 64), len(totals.mass), all_moves * (20 + 3 * rows.row_ns)
    threads, sums, mass = rows.backend.threads.worth(time), totals.sums, totals.mass
    # Threads that split the rows need copies of the sums, which only many moves pay for.
    copies = threads > 1 and len(runs) < 2 * threads and 8 * threads * sums.size < all_moves * rows.width
    items: list[tuple[int, ...]]
    if copies:
        spaced = (threads, clusters, *sums.shape[1:])
        sums, mass = rows.backend.zeros(spaced), np.zeros(spaced[:-1])
        items = [
            (t, words * t // threads, words * (t + 1) // threads, 0, len(runs), 0, clusters) for t in range(threads)
        ]
    elif threads > 1:
        items = _by_clusters(offsets, runs, moves[runs], threads, words)
    else:
        items = [(0, 0, words, 0, len(runs), 0, clusters)]
    task = update.Moves(
        ids=ids,
        count=count,
        stride=to.shape[-1],
        runs=runs.astype(np.int32),
        to=to,
        out_of=out_of,
        moved=moved,
        items=np.array(items, np.int64),
        room=64 * len(runs) + 1024,
    )
    rows.backend.threads.run(update.accumulate, len(items), time, rows.struct, task, describe(totals, sums, mass))
    if copies:
        totals.sums += sums.sum(axis=0)
        totals.mass += mass.sum(axis=0)


def _by_clusters(
    offsets: np.ndarray, runs: np.ndarray, moves: np.ndarray, threads: int, words: int
) -> list[tuple[int, ...]]:
    """Items that each own a range of clusters with about as many moves."""
    starts, stops, done = offsets[runs], offsets[runs + 1], np.cumsum(moves)
    knots = np.column_stack([done - moves, done]).ravel(), np.column_stack([starts, stops]).ravel()
    cuts = np.rint(np.interp(np.linspace(0, done[-1], threads + 1), *knots)).astype(np.int64)
    firsts, lasts = np.searchsorted(stops, cuts[:-1], side="right"), np.searchsorted(starts, cuts[1:])
    return [(0, 0, words, *item) for item in zip(firsts, lasts, cuts[:-1], cuts[1:], strict=True)]
