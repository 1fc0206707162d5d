"""Our scores of given labels, and scikit-learn's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from scripts.benchmark.rows import Row
from scripts.benchmark.task import Call, Task, without_result


def contenders(row: Row, threads: int) -> dict[str, Callable[[], Call]]:
    scorers = {"kmbackend": partial(kmbackend, threads=threads), "scikit-learn": scikit_learn}
    return {name: partial(_set_up, row, score) for name, score in scorers.items()}


def _set_up(row: Row, score: Callable[..., Any]) -> Call:
    """The labels are equal slices along the first column, and the classes along the second."""
    X = Task.of(row).X
    labels, classes = (X[:, column].argsort().argsort() * row.ks[0] // len(X) for column in (0, 1))
    known = X if row.work == "internal" else classes.astype(row.form or int)
    return without_result(score, row, known, labels)


def kmbackend(row: Row, known: np.ndarray, labels: np.ndarray, threads: int) -> Any:
    from kmbackend import evaluation

    if row.work == "external":
        return evaluation.external_scores(known, labels)
    return evaluation.internal_scores(known, labels, row.metric, device="cpu", n_threads=threads)


def scikit_learn(row: Row, known: np.ndarray, labels: np.ndarray) -> Any:
    """Of our external scores, only ARI and NMI. It compares as many pairs for the silhouette as we do."""
    from sklearn import metrics

    from scripts.benchmark.plain import internal_scores

    if row.work == "external":
        return metrics.adjusted_rand_score(known, labels), metrics.normalized_mutual_info_score(known, labels)
    return internal_scores(known, labels, row.metric)
