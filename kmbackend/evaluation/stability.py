"""Whether restarts agree: a k that suits the data leads to the same clusters from any start."""

import numpy as np

from kmbackend.evaluation.contingency import tally
from kmbackend.evaluation.external import pair_scores


def stability(stability_labels: list[np.ndarray]) -> float | None:
    """The mean adjusted Rand index between restarts, given their labels on the same rows. None without two."""
    if len(stability_labels) < 2:
        return None
    labels = np.stack(stability_labels, dtype=np.int64) + 1
    (runs, n) = labels.shape
    k = int(labels.max()) + 1
    squares = []  # squares[a][b - a] is the sum of the squared cells of run a's table against run b
    for run in range(runs):
        keys = labels[run:] + labels[run] * k
        keys += np.arange(runs - run)[:, None] * k**2
        cells, counts = tally(keys.ravel(), len(keys) * k**2)
        squares.append(np.bincount(cells // k**2, counts**2).astype(np.int64).tolist())
    pairs = ((squares[a][b - a], squares[a][0], squares[b][0]) for b in range(runs) for a in range(b))
    return float(np.mean([pair_scores(n, *pair)["ari"] for pair in pairs]))
