"""How much searching a job gets. It follows from the input's size and k, and never from the machine or a clock."""

import math

from kmbackend.engine.search.row_moves import MOST_STEPS
from kmbackend.options import Options
from kmbackend.sources import Source

ROW_VALUES = 16  # handling a row takes as long as so many of its values
SPARSE_VALUES = 8  # and a value of a sparse row as long as so many dense ones
SMALL_VALUES = 1 << 21
SMALL_WORK = 1 << 28  # values times centers
UNEVEN = 4  # times as many rows as their weights are worth
UNEVEN_WORK = 1 << 32
PASSES = 19  # where each cluster has one row; it falls with the fourth root of the rows
MOST_PASSES = 6
SEEN_ROWS = 30_000  # of a cluster, past which its center gains nothing
NARROW = 8  # columns, with which bounds make Lloyd's iterations cheaper than batches
NARROW_SEEN_ROWS = 3000
NARROW_ITERATIONS = 30
WIDE = 128  # values in a row, with `ROW_VALUES`
SAMPLE_CENTERS = 160  # that the default restarts of one k have in all


def is_small(source: Source, k: int) -> bool:
    """Whether Lloyd's loop converges on all rows in a moment."""
    values = source.n * _row_work(source)
    return values <= SMALL_VALUES and values * k <= SMALL_WORK


def converges(source: Source, k: int, options: Options) -> bool:
    """Whether Lloyd's loop runs to its end on all rows: for each restart, and again after any search."""
    if k == 1 or not options.refines or options.select == "f1":
        return True
    if is_tight(source, k, options):
        return False
    if is_small(source, k) or rests_on_few_rows(source, k):
        return True
    return options.tol == 0 or options.centers_given or source.geometry.center == "median"


def effort(source: Source) -> float:
    """What multiplies passes and batches for short rows, which are cheap, and among which centers spread slowly."""
    return math.sqrt(max(WIDE / _row_work(source), 1))


def passes(source: Source, k: int, options: Options) -> float:
    return min(_usual_passes(source, k), options.max_iter) if options.passes == "auto" else float(options.passes)


def is_tight(source: Source, k: int, options: Options) -> bool:
    """Whether the caller gave fewer passes than the default. Nothing but exact labels then follows the batches."""
    return options.passes != "auto" and float(options.passes) < _usual_passes(source, k)


def closing_iterations(source: Source, k: int, options: Options) -> int:
    """The most of Lloyd's iterations that follow the batches, where the loop is not run to its end."""
    if is_tight(source, k, options):
        return 0
    if _is_narrow(source):
        return min(NARROW_ITERATIONS, options.max_iter)
    return 1 if passes(source, k, options) < 1 else 0  # so that every row has a say


def row_steps(source: Source, k: int, options: Options) -> int:
    """How many of a dense input's passes go to moves of single rows, which gain more than a surplus of batches does."""
    if source.sparse or source.geometry.metric == "manhattan":
        return 0
    surplus = passes(source, k, options) - _usual_passes(source, k)
    return min(max(int(surplus / 2), 0), MOST_STEPS)


def restarts(source: Source, k: int, options: Options) -> int:
    """One cluster has one answer, whatever the start. With many, the search leaves little to luck."""
    if k == 1:
        return 1
    rely_on_restarts = not options.refines or options.select == "f1" or source.geometry.center == "median"
    if options.n_init is not None or rely_on_restarts:
        return options.restarts
    return max(1, min(options.restarts, SAMPLE_CENTERS // k))


def rests_on_few_rows(source: Source, k: int) -> bool:
    """Whether uneven weights leave the input as noisy in batches as a small one, and Lloyd's loop is affordable."""
    work = _row_work(source)
    return source.effective_rows <= min(source.n / UNEVEN, SMALL_VALUES / work) and source.n * work * k <= UNEVEN_WORK


def _usual_passes(source: Source, k: int) -> float:
    """The more rows a cluster has, the better each pass places its center, and the fewer are needed."""
    rows = source.n / k
    seen = NARROW_SEEN_ROWS if _is_narrow(source) else SEEN_ROWS
    return min(min(PASSES / math.sqrt(math.sqrt(rows)), MOST_PASSES) * effort(source), seen / rows)


def _is_narrow(source: Source) -> bool:
    return not source.sparse and source.d <= NARROW


def _row_work(source: Source) -> int:
    return ROW_VALUES + source.width * (SPARSE_VALUES if source.sparse else 1)
