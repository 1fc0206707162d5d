"""The shape of the objective's curve against k.

The *gain* of k clusters is log(objective at 1 / objective at k).
"""

from itertools import pairwise

import numpy as np

HEAD_START = 2  # returns diminish where gain / (k + HEAD_START) is highest
CHANCE_ROWS = 2  # on any data, one more cluster saves the cost of about this many rows, which is not counted
NEGLIGIBLE = 1e-14  # an objective under this share of one cluster's is rounding


def gains_of(objectives: np.ndarray) -> np.ndarray:
    """The first objective is that of one cluster, and is above 0."""
    return np.asarray(-np.log(np.maximum(objectives / objectives[0], NEGLIGIBLE)))


def by_returns(ks: np.ndarray, gains: np.ndarray, n: int) -> list[int]:
    """The values of k above 1, starting with the one after which returns diminish."""
    returns = (gains - CHANCE_ROWS * (ks - 1) / n) / (ks + HEAD_START)
    return list(ks[1:][np.argsort(-returns[1:], kind="stable")].tolist())


def bends(ks: np.ndarray, gains: np.ndarray) -> dict[int, float]:
    """The slope before each inner corner of the curve over the slope after it.

    A fit can fall short of the best but never beat it, so the curve is taken as the concave envelope of the gains.
    Slopes are against log(k - 1/2), on which data without a natural k gives a nearly straight line.
    """
    corners = _envelope(ks, gains)
    smooth = np.interp(ks, ks[corners], gains[corners])
    scale = np.log(2 * ks - 1)
    slopes = np.diff(smooth) / np.diff(scale)
    found = {}
    for at in corners[1:-1]:
        # The fewer the fits beyond a corner, the likelier that they fell short by bad luck.
        doubt = smooth[at] / scale[at] / (len(ks) - 1 - at)
        found[int(ks[at])] = float((slopes[at - 1] + doubt) / (max(slopes[at], 0) + doubt)) if doubt > 0 else 1.0
    return found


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
