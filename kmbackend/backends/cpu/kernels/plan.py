"""Planning an assignment pass from how far the centers have moved.

Bounds are Hamerly's, on true distances in the screen's units, kept against the centers' total drift so that skipping a
row writes nothing. `up[j]` totals the moves of center j, and `down[j]` the largest moves of its run's other centers.
A row labelled j stores `lower` = its bound on other centers + down[j], and `gap` = `lower` - (its bound on j - up[j]).
Its label stands while `gap > up[j] + down[j]`.
"""

from kmbackend.backends.cpu.kernels.screen import MARGIN
from kmbackend.backends.cpu.runtime.jit import inner
from kmbackend.backends.cpu.runtime.pointers import at
from kmbackend.backends.cpu.runtime.structs import Bytes, Doubles, Floats, Ints, Longs, Struct

IDLE, FRESH, BOUNDED = range(3)  # what a pass does for a run
UP, DOWN, SLOW = range(3)  # a center's two drifts, and `down` as a scan of only the fast centers needs it
MOVES, SCANNED, RECHECKS, PAIRS = range(4)  # the counters of a run
GROW = 1 + MARGIN / 4  # rounds a drift up


class Plan(Struct):
    """What a pass does for each run."""

    offsets: Longs
    runs: int
    largest: int  # k
    together: int  # runs in an item
    action: Ints
    every: Ints  # 0, 1, 2, ...
    fast: Ints  # from each run's offset on, the centers that moved most
    fast_count: Ints  # 0 where scanning those first is no gain
    drifts: Floats  # (centers, 4)
    min_gap: Floats  # 0 for the label -1, then up + down for each center, then 16 spare
    counters: Longs  # (runs, 8)


class History(Struct):
    """What is remembered between passes."""

    seen: Doubles  # each center's `drift` at its run's last pass; NaN before the first
    packed: Doubles  # and when it was last packed
    stale: Ints  # the centers to pack for this pass
    share: Doubles  # of the rows, that each run's next pass is expected to scan
    met: Doubles  # the centers that each such row is expected to meet
    count: int
    gain: float
    limit: float  # drifts past this would swamp the bounds' digits
    partial: int  # whether a scan can cover just some centers


@inner
def _plan_run(plan: Plan, history: History, drift: Doubles, run: int) -> int:
    """Advance a live run's drifts, and list its fast centers if scanning those first will save most of the work."""
    first = plan.offsets[run]
    stop = plan.offsets[run + 1]
    unit = history.gain * (1 + MARGIN)
    most = 0.0
    next_most = 0.0
    moving = 0
    fast = 0
    for j in range(first, stop):
        move = (drift[j] - history.seen[j]) * unit
        next_most = max(min(move, most), next_most)
        most = max(move, most)
        moving += move != 0
    if moving == 0:
        return IDLE
    slow = 0.0 if moving <= 0.6 * (stop - first) else most / 4
    too_far = False
    for j in range(first, stop):
        drifts = at(plan.drifts, 4 * j)
        move = (drift[j] - history.seen[j]) * unit
        drifts[SLOW] = (drifts[DOWN] + slow) * GROW
        drifts[UP] = (drifts[UP] + move) * GROW
        drifts[DOWN] = (drifts[DOWN] + (next_most if move == most else most)) * GROW
        plan.min_gap[1 + j] = (drifts[UP] + drifts[DOWN]) * GROW
        history.seen[j] = drift[j]
        too_far |= not plan.min_gap[1 + j] < history.limit
        if move > slow:
            plan.fast[first + fast] = j
            fast += 1
    if too_far:
        for j in range(first, stop):
            plan.drifts[4 * j + UP] = 0
            plan.drifts[4 * j + DOWN] = 0
            plan.min_gap[1 + j] = 0
        return FRESH
    if history.partial and fast + 8 <= (0.65 if slow == 0 else 0.35) * history.met[run]:
        plan.fast_count[run] = fast
    return BOUNDED


@inner
def plan_pass(plan: Plan, history: History, live: Bytes, drift: Doubles) -> tuple[int, float, float]:
    """Returns how many centers are stale, and the rows and row-center pairs that the pass is expected to scan."""
    stale = 0
    rows = 0.0
    pairs = 0.0
    for run in range(plan.runs):
        counters = at(plan.counters, 8 * run)
        first = plan.offsets[run]
        stop = plan.offsets[run + 1]
        if plan.action[run] != IDLE:
            history.share[run] = max(counters[SCANNED] / history.count, history.share[run] / 2)
        if counters[SCANNED]:
            history.met[run] = counters[PAIRS] / counters[SCANNED]
        counters[PAIRS] = 0
        counters[MOVES] = 0
        counters[SCANNED] = 0
        counters[RECHECKS] = 0
        plan.fast_count[run] = 0
        plan.action[run] = _plan_run(plan, history, drift, run) if live[run] else IDLE
        if plan.action[run] != IDLE:
            scanned = history.count * (history.share[run] + 0.02)
            rows += scanned
            pairs = pairs + scanned * history.met[run] + history.count * plan.fast_count[run]
        for j in range(first, stop if live[run] else first):
            if drift[j] != history.packed[j]:
                history.stale[stale] = j
                history.packed[j] = drift[j]
                stale += 1
    return stale, rows, pairs
