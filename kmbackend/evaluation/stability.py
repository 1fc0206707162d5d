"""Whether restarts agree: a k that suits the data leads to the same clusters from any start."""

import numpy as np

from kmbackend.evaluation.external import compare_pairs
from kmbackend.evaluation.labels import encode

PARTNERS = 9  # each restart meets this many later ones: all pairs of ten, and linear work for more


def stability(witnesses: list[np.ndarray]) -> float | None:
    """The mean adjusted Rand index between restarts, given their labels on the same rows. None without two."""
    if len(witnesses) < 2:
        return None
    runs = [encode(labels) for labels in witnesses]
    pairs = ((run, other) for at, run in enumerate(runs, 1) for other in runs[at : at + PARTNERS])
    return float(np.mean([compare_pairs(*pair)["ari"] for pair in pairs]))
