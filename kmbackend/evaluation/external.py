"""Scores that compare clusters with known classes. All follow from the contingency table's non-zero cells."""

from typing import Any

import numpy as np

from kmbackend.evaluation.contingency import Contingency, contingency

PAIR_COUNTS = ("tp", "fp", "fn", "tn")
EXTERNAL_SCORES = (
    *PAIR_COUNTS,
    *("precision", "recall", "f1", "rand", "purity", "ari", "nmi"),
    *("bcubed_precision", "bcubed_recall", "bcubed_f1"),
)


def external_scores(y: Any, labels: Any) -> dict[str, Any]:
    """How well the clusters `labels` match the classes `y`.

    Both may hold any numbers or strings, and -1 is a label like any other. Pairs are unordered and counted exactly.
    A ratio with nothing to count, and so nothing to get wrong, is 1.
    """
    return table_scores(contingency(y, labels))


def table_scores(table: Contingency) -> dict[str, Any]:
    count = table.count
    classes = table.class_sizes
    clusters = table.cluster_sizes
    n = int(count.sum())
    largest = np.zeros(len(clusters), np.int64)
    np.maximum.at(largest, table.column, count)
    precision, recall = (
        float(np.sum(count * (count / sizes))) / n for sizes in (clusters[table.column], classes[table.row])
    )
    scores = pair_scores(n, *(int(sizes @ sizes) for sizes in (count, classes, clusters))) | {
        "purity": int(largest.sum()) / n,
        "nmi": _nmi(table, classes / n, clusters / n, count / n),
        "bcubed_precision": precision,
        "bcubed_recall": recall,
        "bcubed_f1": 2 * precision * recall / (precision + recall),
    }
    return {name: scores[name] for name in EXTERNAL_SCORES}


def pair_scores(n: int, cells: int, classes: int, clusters: int) -> dict[str, Any]:
    """From the sums of the squared sizes of cells, classes and clusters. Python's integers cannot overflow."""
    tp = (cells - n) // 2
    same_class = (classes - n) // 2
    same_cluster = (clusters - n) // 2
    fp = same_cluster - tp
    fn = same_class - tp
    tn = n * (n - 1) // 2 - tp - fp - fn
    return {
        "tp": tp,
        "fp": fp,
        "fn": fn,
        "tn": tn,
        "precision": _ratio(tp, tp + fp),
        "recall": _ratio(tp, tp + fn),
        "f1": _ratio(2 * tp, 2 * tp + fp + fn),
        "rand": _ratio(tp + tn, tp + fp + fn + tn),
        "ari": _ratio(2 * (tp * tn - fn * fp), (tp + fn) * (fn + tn) + (tp + fp) * (fp + tn)),
    }


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else 1.0


def _nmi(table: Contingency, classes: np.ndarray, clusters: np.ndarray, cells: np.ndarray) -> float:
    """Mutual information over the arithmetic mean of the entropies, from each part's share of the rows."""
    if len(cells) == len(classes) == len(clusters):
        return 1.0
    mutual = np.sum(cells * np.log(cells / (classes[table.row] * clusters[table.column])))
    entropies = -np.sum(classes * np.log(classes)) - np.sum(clusters * np.log(clusters))
    return max(0.0, float(2 * mutual / entropies))
