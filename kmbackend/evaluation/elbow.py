"""Choosing k without classes, from the curve of the objective against k.

The *gain* of k clusters is log(objective at 1 / objective at k). A sharp bend in that curve wins; failing one, the
k at which returns diminish. Either must give clusters that are better separated than slices of noise.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from kmbackend.evaluation.choice import OTHER_CANDIDATES, Choice

SHARP = 1.5  # how many times steeper the curve must be before an elbow than after it
HEAD_START = 2  # returns diminish where gain / (k + HEAD_START) is highest
CHANCE_ROWS = 2  # on any data, one more cluster saves the cost of about this many rows, which is not counted
# The separation, in nats, that confirms an elbow, and that must stand alone without one.
WITH_ELBOW = 0.1
WITHOUT_ELBOW = 0.3
NEGLIGIBLE = 1e-14  # an objective under this share of one cluster's is rounding


def choose_without_classes(
    objectives: dict[int, float], tried: list[int], n: int, separation: Callable[[int], float]
) -> Choice:
    """`objectives` has each k that was `tried`, and k=1. `separation(k)` is asked only of a few finalists."""
    if len(tried) < 2:
        return _unclear("only one k was tried")
    # Nearer to one row a cluster, the objective falls to 0 on any data.
    ks = np.array(sorted(k for k in objectives if 2 * k <= n))
    if len(ks) < 2:
        return _unclear(f"{n} rows are too few to tell")
    if objectives[1] <= 0:
        return _unclear("all the rows are alike")
    gains = -np.log(np.maximum([objectives[k] / objectives[1] for k in ks], NEGLIGIBLE))
    bends = _bends(ks, gains)
    elbows = sorted((k for k in bends if bends[k] >= SHARP), key=lambda k: -bends[k])[: 1 + OTHER_CANDIDATES]
    returns = (gains - CHANCE_ROWS * (ks - 1) / n) / (ks + HEAD_START)
    balanced = ks[1:][np.argsort(-returns[1:], kind="stable")][: 1 + OTHER_CANDIDATES].tolist()
    finalists = list(dict.fromkeys(elbows + balanced))
    for place, k in enumerate(finalists, 1):
        if separation(k) > (WITH_ELBOW if k in elbows else WITHOUT_ELBOW):
            reason = _reason(k, bends[k] if k in elbows else None, tried)
            return Choice(k, "auto", reason, tuple(finalists[place:][:OTHER_CANDIDATES]))
    return _unclear(f"the clusters look like slices of one cloud; there may be none, or more than {ks[-1]}")


def _unclear(why: str) -> Choice:
    return Choice(None, "auto", f"no clear k: {why}")


def _reason(k: int, bend: float | None, tried: list[int]) -> str:
    if bend is not None:
        reason = f"the objective has an elbow at k={k}, falling {bend:.1f} times as steeply before it as after"
    elif k == tried[-1]:
        return f"clusters still gain at k={k}, the largest tried; try larger k"
    else:
        reason = f"returns diminish after k={k}, though the objective has no sharp elbow"
    return reason + ("; it is the smallest tried" if k == tried[0] and k > 2 else "")


def _bends(ks: np.ndarray, gains: np.ndarray) -> dict[int, float]:
    """The slope before each inner corner of the curve over the slope after it.

    A fit can fall short of the best but never beat it, so the curve is taken as the concave envelope of the gains.
    Slopes are against log(k - 1/2), on which data without a natural k gives a nearly straight line.
    """
    corners = _envelope(ks, gains)
    smooth = np.interp(ks, ks[corners], gains[corners])
    scale = np.log(2 * ks - 1)
    slopes = np.diff(smooth) / np.diff(scale)
    bends = {}
    for at in corners[1:-1]:
        # The fewer the fits beyond a corner, the likelier that they fell short by bad luck.
        doubt = smooth[at] / scale[at] / (len(ks) - 1 - at)
        bends[int(ks[at])] = float((slopes[at - 1] + doubt) / (max(slopes[at], 0) + doubt)) if doubt > 0 else 1.0
    return bends


def _envelope(ks: np.ndarray, gains: np.ndarray) -> list[int]:
    """The indices of the corners of the least concave function above the points."""
    corners: list[int] = []
    for at in range(len(ks)):
        while len(corners) > 1:
            before, after = ((gains[j] - gains[i]) / (ks[j] - ks[i]) for i, j in pairwise([*corners[-2:], at]))
            if before > after:
                break
            corners.pop()
        corners.append(at)
    return corners
