"""Choosing k without classes. The objective's curve gives one level, and a second elbow or the neighbors another.

Every level must have clusters that are better separated than slices of noise. docs/design.md has the rule in full.
"""

import math
from statistics import median_high

from kmbackend.evaluation import elbow
from kmbackend.evaluation.choice import LEVELS_APART, OTHER_CANDIDATES, Choice
from kmbackend.evaluation.evidence import Evidence

BROAD = 10  # up to this k, the curve needs no help from neighbors
SHARP = 1.5  # how many times steeper the curve must be before an elbow than after it
# The separation, in nats, that confirms an elbow, and that must stand alone without one.
WITH_ELBOW = 0.1
WITHOUT_ELBOW = 0.3
AT_PEAK = 0.6  # and at the highest of many values of k
# A fine k is worth reading, or is the better one, with this many times the support of the curve's k.
WORTH_READING = 1.15
BETTER = 1.3
NEARLY_BETTER = 1.2  # which is enough with this many times the fine support:
FAR_BETTER = 2
PLATEAU = 0.95  # the sample cannot rank supports that are above this share of the highest
MANY_COLUMNS = 32  # with fewer, even slices of one cloud keep most neighbors together
WHOLE = 0.99  # the cohesion of clusters that have gaps all round them
# Such clusters take the place of an elbow if they halve the objective, with this separation.
ISLAND_GAIN = math.log(2)
ISLAND_SEPARATION = 2


def choose_without_classes(evidence: Evidence, tried: list[int]) -> Choice:
    """`evidence` has each k that was `tried`, and k=1."""
    if len(tried) < 2:
        return _unclear("only one k was tried")
    if len(evidence.ks) < 2:
        return _unclear("the rows are too few to tell")
    if evidence.objectives[1] <= 0:
        return _unclear("all the rows are alike")
    bends = elbow.bends(evidence.ks, evidence.gains)
    sharpest = sorted(bends, key=lambda k: -bends[k])[: 1 + OTHER_CANDIDATES]
    elbows = {k: bends[k] for k in sharpest if bends[k] >= SHARP}
    choice = _by_curve(evidence, elbows, tried)
    if choice.k is not None:
        choice = _with_other_level(choice, choice.k, evidence, elbows)
    elif evidence.ks[-1] > BROAD:
        choice = _fine_level_alone(evidence) or choice
    return choice if choice.k is None or evidence.is_exact(choice.k) else choice.within(tried)


def _unclear(why: str) -> Choice:
    return Choice(None, "auto", f"no clear k: {why}")


def _by_curve(evidence: Evidence, elbows: dict[int, float], tried: list[int]) -> Choice:
    """The sharpest elbow; failing one, the k at which returns diminish."""
    balanced = elbow.by_returns(evidence.ks, evidence.gains, evidence.n)[: 1 + OTHER_CANDIDATES]
    finalists = list(dict.fromkeys([*elbows, *balanced]))
    for place, k in enumerate(finalists):
        if evidence.separation(k) <= (WITH_ELBOW if k in elbows else WITHOUT_ELBOW):
            continue
        others = finalists[place + 1 :]
        if k in elbows:
            reason = _elbow_reason(k, elbows[k])
        elif islands := _islands(evidence, k):
            others = [other for other in finalists[place:] if other != islands]
            k = islands
            reason = f"the clusters at k={k} have gaps between them, and further ones only cut them up"
        elif evidence.is_exact(k):
            reason = f"every row lies on its centre at k={k}"
        elif k == tried[-1]:
            reason = f"clusters still gain at k={k}"
        else:
            reason = f"returns diminish after k={k}, though the objective has no sharp elbow"
        return Choice(k, "auto", reason, tuple(others[:OTHER_CANDIDATES]))
    return _unclear(f"the clusters look like slices of one cloud; there may be none, or more than {evidence.ks[-1]}")


def _elbow_reason(k: int, bend: float) -> str:
    return f"the objective has an elbow at k={k}, falling {bend:.1f} times as steeply before it as after"


def _islands(evidence: Evidence, below: int) -> int | None:
    """The last k that parts no neighbors, if all later ones do. Slicing a column of noise can hide its elbow."""
    if evidence.columns >= MANY_COLUMNS or evidence.separation(below) <= ISLAND_SEPARATION:
        return None
    gains = dict(zip(evidence.ks.tolist(), evidence.gains, strict=True))
    k = max((k for k in gains if evidence.close_cohesion(k) >= WHOLE), default=below)
    return k if k < below and gains[k] >= ISLAND_GAIN and evidence.separation(k) > ISLAND_SEPARATION else None


def _with_other_level(choice: Choice, k: int, evidence: Evidence, elbows: dict[int, float]) -> Choice:
    """Add a much finer level, which takes the lead if it is better supported; or else a much broader elbow."""
    fine = _fine_level(k, evidence, elbows)
    if fine is None:
        broad = (other for other in elbows if LEVELS_APART * other <= k and evidence.separation(other) > WITHOUT_ELBOW)
        return choice.paired(next(broad, None))
    apart = fine >= LEVELS_APART * k
    if fine <= BROAD or not _finer_is_better(k, evidence):
        return choice.paired(fine if apart else None)
    if fine in elbows:
        return Choice(fine, "auto", _elbow_reason(fine, elbows[fine])).paired(k)
    return _by_neighbors(evidence, fine).paired(k if apart else None)


def _fine_level_alone(evidence: Evidence) -> Choice | None:
    """Many clusters with no broad level and no sharp elbow, as on a map where some of them touch."""
    if evidence.columns >= MANY_COLUMNS:
        k = _middle_of_peak(evidence.fine_support())
        return _by_neighbors(evidence, k) if k > BROAD and evidence.separation(k) > WITHOUT_ELBOW else None
    separations = {k: evidence.separation(k) for k in evidence.ks.tolist() if k > BROAD}
    k, *others = sorted(separations, key=lambda k: -separations[k])
    # That of skewed noise creeps up for ever, and has no peak.
    if separations[k] <= max(separations[max(separations)] + WITH_ELBOW, AT_PEAK):
        return None
    reason = f"the clusters are best separated at k={k}, and further ones only cut them up"
    return Choice(k, "auto", reason, tuple(others[:OTHER_CANDIDATES]))


def _by_neighbors(evidence: Evidence, k: int) -> Choice:
    support = evidence.fine_support()
    runners_up = sorted(set(support) - {1, k}, key=lambda other: (-support[other], other))
    reason = f"up to k={k}, further clusters gain much and part few rows from their nearest neighbours"
    return Choice(k, "auto", reason, tuple(runners_up[:OTHER_CANDIDATES]))


def _fine_level(k: int, evidence: Evidence, elbows: dict[int, float]) -> int | None:
    """A later elbow, or else the peak of the support. Its clusters must be more than slices of those at k."""
    finalists = [other for other in elbows if other >= LEVELS_APART * k]
    least = WORTH_READING if evidence.columns >= MANY_COLUMNS else BETTER
    if evidence.ks[-1] > BROAD and _fine_headroom(evidence.support(), k) >= least:
        peak = _middle_of_peak(evidence.fine_support())
        near_elbow = k in elbows and peak < LEVELS_APART * k  # which is the more precise
        if peak > max(k, BROAD) and not near_elbow:
            finalists.append(peak)
    return next((fine for fine in finalists if _adds_gaps(evidence, k, fine)), None)


def _adds_gaps(evidence: Evidence, broad: int, fine: int) -> bool:
    return evidence.separation(fine) > evidence.separation(broad) + WITHOUT_ELBOW


def _fine_headroom(support: dict[int, float], k: int) -> float:
    """The highest support beyond the broad range, over that of k."""
    return max(support[fine] for fine in support if fine > BROAD) / support[k] if support[k] else 0.0


def _middle_of_peak(support: dict[int, float]) -> int:
    highest = max(support.values())
    return median_high(k for k in support if support[k] >= PLATEAU * highest)


def _finer_is_better(k: int, evidence: Evidence) -> bool:
    if evidence.columns < MANY_COLUMNS:
        return False
    wide = _fine_headroom(evidence.support(), k)
    return wide >= BETTER or (wide >= NEARLY_BETTER and _fine_headroom(evidence.fine_support(), k) >= FAR_BETTER)
