"""Lloyd's two steps, and iterations of both. One kernel serves for all three, so that they compile once."""

from kmbackend.backends.cpu.kernels.plan import MOVES, RECHECKS, SCANNED, History, Plan, plan_pass
from kmbackend.backends.cpu.kernels.update import Sums
from kmbackend.backends.cpu.runtime.jit import inner, kernel
from kmbackend.backends.cpu.runtime.pointers import at
from kmbackend.backends.cpu.runtime.queue import atomic_load
from kmbackend.backends.cpu.runtime.structs import Bytes, Doubles, Ints, Longs, Struct
from kmbackend.backends.cpu.runtime.thread_pool import CANCELLED, ThreadPool, parallel_for

ROW_NS = 4  # what scanning a row takes beyond its pairs with centers
SPARE_PAIRS = 4  # and the time of so many more pairs
SLICE_NS = 20e6  # of work for a thread, after which the threads may be shared out anew
ASSIGN, UPDATE, FAST_FORWARD = range(3)  # what `iterate` is asked for
ALL_SCANNED, STRIKES = range(2)  # rows in all passes; passes in a row that left too many close calls


class Loop(Struct):
    """The jobs of an iteration, by address, and roughly how long they take."""

    measure: int  # 0 if there is none
    pack: int
    pack_items: int  # for each center
    pack_ns: float
    assign: int
    assign_items: int
    pair_ns: float
    accumulate: int
    move_ns: float
    means: int
    mean_ns: float
    # When the screen has had its turn: after so many rows, or two strikes.
    patience: float
    recheck_cost: int  # in pairs
    record: Longs
    drift: Doubles
    changed: Ints  # the centers for `means` to move
    squares: Doubles  # and their squared shifts
    # For each run:
    live: Bytes
    done: Longs  # updates
    shifts: Doubles


@inner
def _assign(pool: ThreadPool, loop: Loop, plan: Plan, history: History, threads: int) -> float:
    """Returns a rough time."""
    stale, rows, pairs = plan_pass(plan, history, loop.live, loop.drift)
    parallel_for(pool, loop.measure, stale if loop.measure else 0, stale * loop.pack_ns)
    parallel_for(pool, loop.pack, stale * loop.pack_items, stale * loop.pack_ns)
    if rows == 0:
        return 0.0
    time = rows * ROW_NS + (pairs + SPARE_PAIRS * rows) * loop.pair_ns
    parallel_for(pool, loop.assign, loop.assign_items, time)
    moves = 0
    rechecks = 0
    scored = 0
    for run in range(plan.runs):
        counters = at(plan.counters, 8 * run)
        k = plan.offsets[run + 1] - plan.offsets[run]
        moves += counters[MOVES]
        rechecks += counters[RECHECKS]
        scored += counters[SCANNED] * (k + SPARE_PAIRS)
        loop.record[ALL_SCANNED] += counters[SCANNED]
    loop.record[STRIKES] = loop.record[STRIKES] + 1 if loop.recheck_cost * rechecks > max(scored, history.count) else 0
    moving = moves * loop.move_ns
    parallel_for(pool, loop.accumulate, min(threads, moves, 1 + int(moving / pool.share_ns / 2)), moving)
    return time + moving + stale * (loop.pack_ns + loop.mean_ns)


@inner
def _update(pool: ThreadPool, loop: Loop, plan: Plan, totals: Sums) -> None:
    """Move the live runs' centers whose clusters changed."""
    count = 0
    for run in range(plan.runs):
        for j in range(plan.offsets[run], plan.offsets[run + 1]):
            loop.squares[j] = 0
            if loop.live[run] and totals.dirty[j]:
                loop.changed[count] = j
                totals.dirty[j] = 0
                count += 1
    parallel_for(pool, loop.means, count, count * loop.mean_ns)
    for run in range(plan.runs):
        if loop.live[run]:
            loop.done[run] += 1
            loop.shifts[run] = 0
            for j in range(plan.offsets[run], plan.offsets[run + 1]):
                loop.shifts[run] += loop.squares[j]


@inner
def _halt_empty(loop: Loop, plan: Plan, totals: Sums) -> None:
    for run in range(plan.runs):
        for j in range(plan.offsets[run], plan.offsets[run + 1]):
            weight = 0.0
            for limb in range(totals.limbs):
                weight += totals.cluster_weights[j * totals.limbs + limb]
            if weight <= 0:
                loop.live[run] = 0


@kernel
def iterate(
    pool: ThreadPool,
    loop: Loop,
    plan: Plan,
    history: History,
    totals: Sums,
    threads: int,
    task: int,
    most: int,
    least_shift: float,
) -> bool:
    """Do the `task`; see `LloydState.fast_forward`. Returns whether the screen has had its turn."""
    time = 0.0
    spent = False
    for _ in range(most):
        if task == FAST_FORWARD:
            going = False
            for run in range(plan.runs):
                loop.live[run] &= loop.shifts[run] > least_shift
                going |= loop.live[run] != 0
            if not going:
                break
        if task != UPDATE:
            time += _assign(pool, loop, plan, history, threads)
            spent = loop.record[STRIKES] >= 2 or loop.record[ALL_SCANNED] > loop.patience
        if task == FAST_FORWARD:
            _halt_empty(loop, plan, totals)
        if task != ASSIGN:
            _update(pool, loop, plan, totals)
        if spent or time > threads * SLICE_NS or atomic_load(pool.shared, CANCELLED):
            break
    return spent
