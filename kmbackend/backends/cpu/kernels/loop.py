"""Lloyd's iterations, one after another for as long as nothing happens that the engine must decide."""

from kmbackend.backends.cpu.kernels.plan import DOUBTS, MOVES, SCANNED, History, Plan, plan_pass
from kmbackend.backends.cpu.kernels.update import Sums
from kmbackend.backends.cpu.runtime.jit import inner, kernel
from kmbackend.backends.cpu.runtime.pointers import at
from kmbackend.backends.cpu.runtime.queue import peek
from kmbackend.backends.cpu.runtime.structs import Bytes, Doubles, Ints, Longs, Struct
from kmbackend.backends.cpu.runtime.thread_pool import CANCELLED, Crew, share

ROW_NS, SPARE_PAIRS = 4, 4  # what scanning a row takes beyond its pairs with centers
SLICE_NS = 20e6  # of work for a thread, after which the threads may be shared out anew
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
    doubt_cost: int  # in pairs
    record: Longs
    drift: Doubles
    changed: Ints  # the centers for `means` to move
    squares: Doubles  # and their squared shifts
    # For each run:
    live: Bytes
    ending: Bytes
    has_empty: Bytes
    shifts: Doubles


@inner
def _assign(crew: Crew, loop: Loop, plan: Plan, history: History, threads: int) -> float:
    """Returns a rough time."""
    stale, rows, pairs = plan_pass(plan, history, loop.live, loop.drift)
    share(crew, loop.measure, stale if loop.measure else 0, stale * loop.pack_ns)
    share(crew, loop.pack, stale * loop.pack_items, stale * loop.pack_ns)
    if rows == 0:
        return 0.0
    time = rows * ROW_NS + (pairs + SPARE_PAIRS * rows) * loop.pair_ns
    share(crew, loop.assign, loop.assign_items, time)
    moves = doubts = scored = 0
    for run in range(plan.runs):
        tallies = at(plan.tallies, 8 * run)
        k = plan.offsets[run + 1] - plan.offsets[run]
        moves = moves + tallies[MOVES]
        doubts = doubts + tallies[DOUBTS]
        scored = scored + tallies[SCANNED] * (k + SPARE_PAIRS)
        loop.record[ALL_SCANNED] += tallies[SCANNED]
    loop.record[STRIKES] = loop.record[STRIKES] + 1 if loop.doubt_cost * doubts > max(scored, history.count) else 0
    moving = moves * loop.move_ns
    share(crew, loop.accumulate, min(threads, moves, 1 + int(moving / crew.share_ns / 2)), moving)
    return time + moving + stale * (loop.pack_ns + loop.mean_ns)


@inner
def _update(crew: Crew, loop: Loop, plan: Plan, totals: Sums, assigned: bool, least_shift: float) -> bool:
    """Move the centers that changed. True if every live run moved by more than `least_shift`."""
    count = 0
    for run in range(plan.runs):
        first = plan.offsets[run]
        stop = plan.offsets[run + 1]
        has_empty = False
        for j in range(first, stop if assigned and loop.live[run] else first):
            weight = 0.0
            for limb in range(totals.limbs):
                weight += totals.mass[j * totals.limbs + limb]
            has_empty |= weight <= 0
        loop.has_empty[run] = has_empty
        moves = loop.live[run] and not (has_empty or loop.ending[run])
        for j in range(first, stop):
            loop.squares[j] = 0
            if moves and totals.dirty[j]:
                loop.changed[count] = j
                totals.dirty[j] = 0
                count = count + 1
    share(crew, loop.means, count, count * loop.mean_ns)
    moved = True
    for run in range(plan.runs):
        loop.shifts[run] = 0
        for j in range(plan.offsets[run], plan.offsets[run + 1]):
            loop.shifts[run] += loop.squares[j]
        moved &= loop.shifts[run] > least_shift or not loop.live[run]
    return moved


@kernel
def iterate(
    crew: Crew, loop: Loop, plan: Plan, history: History, totals: Sums, threads: int, most: int, least_shift: float
) -> tuple[int, bool]:
    """See `LloydState.step`; with a `most` of 0, only update. Returns the iterations, and if the screen is spent."""
    done = 0
    time = 0.0
    while True:
        if most:
            time += _assign(crew, loop, plan, history, threads)
        done = done + 1
        spent = loop.record[STRIKES] >= 2 or loop.record[ALL_SCANNED] > loop.patience
        moved = _update(crew, loop, plan, totals, most > 0, least_shift)
        if not moved or done >= most or spent or time > threads * SLICE_NS or peek(crew.board, CANCELLED):
            return done, spent
