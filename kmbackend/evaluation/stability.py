"""Whether restarts agree: a k that suits the data leads to the same clusters from any start."""

from itertools import combinations, islice

import numpy as np

from kmbackend.evaluation.contingency import Contingency
from kmbackend.evaluation.external import pair_scores
from kmbackend.evaluation.labels import encode

MAX_PAIRS = 45


def stability(witnesses: list[np.ndarray]) -> float | None:
    """The mean adjusted Rand index between restarts, given their labels on the same rows. None without two."""
    if len(witnesses) < 2:
        return None
    pairs = islice(combinations(map(encode, witnesses), 2), MAX_PAIRS)
    return float(np.mean([pair_scores(Contingency.of(*pair))["ari"] for pair in pairs]))
