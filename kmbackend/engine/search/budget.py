"""How much searching a job gets. It follows from the input's size and k, and never from the machine or a clock."""

from kmbackend.options import Options
from kmbackend.sources import Source

ROW_VALUES = 16  # handling a row takes as long as so many of its values
SMALL_VALUES = 1 << 21
SMALL_WORK = 1 << 28  # values times centers
PASSES = 17  # where each cluster has one row; it falls with the fourth root of the rows
MOST_PASSES = 6
SAMPLE_CENTERS = 160  # that the default restarts of one k have in all


def is_small(source: Source, k: int) -> bool:
    """Whether Lloyd's loop converges on all rows in a moment."""
    values = source.n * (source.width + ROW_VALUES)
    return values <= SMALL_VALUES and values * k <= SMALL_WORK


def converges(source: Source, k: int, options: Options) -> bool:
    """Whether Lloyd's loop runs to its end on all rows: for each restart, and again after any search."""
    if k == 1 or not options.refines or options.select == "f1":
        return True
    if options.passes != "auto":
        return False
    return is_small(source, k) or options.tol == 0 or options.centers_given or source.geometry.center == "median"


def passes(source: Source, k: int, options: Options) -> float:
    """The more rows a cluster has, the better each pass places its center, and the fewer are needed."""
    if options.passes != "auto":
        return float(options.passes)
    return float(min(PASSES / (source.n / k) ** 0.25, MOST_PASSES, options.max_iter))


def restarts(source: Source, k: int, options: Options) -> int:
    """One cluster has one answer, whatever the start. With many, the search leaves little to luck."""
    if k == 1:
        return 1
    if options.n_init is not None or converges(source, k, options):
        return options.restarts
    return max(1, min(options.restarts, SAMPLE_CENTERS // k))
