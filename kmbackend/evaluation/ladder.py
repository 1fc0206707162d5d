"""The default range of k: 1 to 10, on upwards while there is more to find, and then closer around an elbow."""

from collections.abc import Iterator
from typing import Literal

from kmbackend.evaluation import elbow
from kmbackend.evaluation.evidence import Evidence, peak_of
from kmbackend.evaluation.levels import BROAD, WITH_ELBOW, WITHOUT_ELBOW, WORTH_READING, choose_without_classes

Outlook = Literal["more", "unsure", "nothing"]

RUNGS = (12, 15, 20, 25, 30, 40, 50, 60, 80, 100, 125, 150, 200, 250, 300, 400, 500)
STRIDE = 2  # rungs that are fitted together, and that must lie beyond a peak
# Of close neighborhoods, clusters that hold this much may have smaller ones inside, or have not been cut at all.
COARSE = 0.75
UNCUT = 0.98
SLICED = 0.005  # times the square of the columns: less than ten slices of a cloud part, where columns are few
# The support at the end of the first range, over that in its first half. Between these, a look ahead decides.
FLAT = 1.05
RISING = 1.35
LOOK_AHEAD = 25
NEAR_PEAK = 0.9
PAST_PEAK = 2  # a plateau is followed to this many times the k of its peak
BENT = 1.25  # an elbow between two rungs shares its bend between them


def first_ks(rows: int) -> list[int]:
    return list(range(1, min(BROAD, max(rows, 1)) + 1))


def further_ks(evidence: Evidence, most: int) -> Iterator[list[int]]:
    """Values of k up to `most`, a few at a time. Each lot must be added to `evidence` before the next is asked for."""
    while (ks := _rungs_above(max(evidence.objectives), most)) and (outlook := _outlook(evidence)) != "nothing":
        if outlook == "unsure" and most >= LOOK_AHEAD:
            broad = choose_without_classes(evidence, evidence.ks.tolist()).levels[0]
            yield [LOOK_AHEAD]
            support = evidence.support()
            if support[LOOK_AHEAD] < WORTH_READING * support[broad]:
                return
            ks = [rung for rung in RUNGS if rung < LOOK_AHEAD]
        yield ks
    top = max(evidence.objectives)
    if top > BROAD and evidence.is_exact(top) and (distinct := evidence.clusters[top].k) not in evidence.objectives:
        yield [distinct]
    while top > BROAD and (ks := _beside_elbows(evidence)):
        yield ks


def further_ks_by_score(scores: dict[int, float], n_classes: int, most: int) -> list[int]:
    """The rungs that are missing up to just past the peak of a score; then the number of classes, if it is near."""
    peak = peak_of(scores)
    ladder = [*first_ks(BROAD), *RUNGS]
    wanted = [k for k in ladder if k <= peak] + [k for k in ladder if k > peak][:STRIDE]
    if untried := [k for k in wanted if k <= most and k not in scores]:
        return untried
    return [n_classes] if n_classes not in scores and n_classes <= min(2 * peak, most) else []


def _rungs_above(k: int, most: int) -> list[int]:
    return [rung for rung in RUNGS if k < rung <= most][:STRIDE]


def _outlook(evidence: Evidence) -> Outlook:
    """What the fits so far say of larger k."""
    top = int(evidence.ks[-1])
    if evidence.is_exact(top):
        return "nothing"
    levels = choose_without_classes(evidence, evidence.ks.tolist()).levels
    if not levels or evidence.separation(levels[-1]) <= WITHOUT_ELBOW:
        return "more" if _may_hide_clusters(evidence, top) else "nothing"
    if levels[-1] == top or evidence.close_cohesion(top) >= UNCUT:
        return "more"
    outlook = _first_outlook(evidence) if top == BROAD else _later_outlook(evidence, levels[0])
    only_slices = outlook != "nothing" and evidence.separation(top) <= evidence.separation(levels[-1])
    return "nothing" if only_slices else outlook


def _may_hide_clusters(evidence: Evidence, top: int) -> bool:
    """Many small clusters look like one cloud until k comes near their number."""
    half = int(evidence.ks[2 * evidence.ks <= top][-1])
    rise = evidence.separation(top) - evidence.separation(half)
    if top > BROAD:  # the first slices of a cloud lose separation, and later ones hover
        return rise > WITH_ELBOW or evidence.close_cohesion(top) >= COARSE
    return rise > 0 or evidence.close_cohesion(top) >= max(COARSE, 1 - SLICED * evidence.columns**2)


def _first_outlook(evidence: Evidence) -> Outlook:
    support = list(evidence.support().values())
    early = max(support[: BROAD // 2])
    late = max(support[-STRIDE:])
    if late <= FLAT * early:
        return "nothing"
    return "more" if late > RISING * early else "unsure"


def _later_outlook(evidence: Evidence, broad: int) -> Outlook:
    support = evidence.fine_support()
    ks = list(support)
    peak = peak_of(support)
    if ks[-1] >= PAST_PEAK * max(peak, BROAD):
        return "nothing"
    may_be_a_dip = peak <= BROAD and support[peak] >= WORTH_READING * support[broad]
    near_peak = max(support[k] for k in ks[-STRIDE:]) > NEAR_PEAK * support[peak]
    return "more" if may_be_a_dip or near_peak else "nothing"


def _beside_elbows(evidence: Evidence) -> list[int]:
    """The values halfway to the next fits on either side of the sharpest bend among the rungs."""
    ks = evidence.ks.tolist()
    bends = {k: bend for k, bend in elbow.bends(evidence.ks, evidence.gains).items() if k >= BROAD and bend >= BENT}
    k = max(bends, key=bends.__getitem__, default=None)
    if k is None or evidence.separation(k) <= WITH_ELBOW:
        return []
    at = ks.index(k)
    return sorted({(ks[at - 1] + k) // 2, (k + ks[at + 1]) // 2} - set(ks))
