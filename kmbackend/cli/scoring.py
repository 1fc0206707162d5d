"""`kmb score`."""

from dataclasses import replace

import numpy as np

from kmbackend.cli.display import show_contingency
from kmbackend.cli.terminal import note, print_json, say, table
from kmbackend.evaluation import contingency
from kmbackend.evaluation.external import table_scores
from kmbackend.io import Labels, pair_labels
from kmbackend.report import wording
from kmbackend.report.findings import contingency_record
from kmbackend.report.spreadsheets import unguard_id


def score(predicted: Labels, truth: Labels, as_json: bool) -> None:
    clusters, classes = pair_labels(_with_exact_ids(predicted), _with_exact_ids(truth))
    note(f"Scoring {wording.count(len(clusters), 'row')} of {_origin(predicted)} against {_origin(truth)}")
    if unused := len(truth.values) - len(clusters):
        note(f"Note: rows were joined by id, and {truth.name} has {abs(unused):,} {'more' if unused > 0 else 'fewer'}")
    cells = contingency(classes, _numbers_if_all(clusters))
    scores = table_scores(cells)
    if as_json:
        print_json({"n_samples": len(clusters), **scores, "contingency": contingency_record(cells)})
        return
    show_contingency(cells)
    say()
    table([["Score", *scores], ["Value", *(wording.score(name, value, 4) for name, value in scores.items())]])


def _origin(labels: Labels) -> str:
    return f"{labels.name} ({labels.column!r})" if labels.column else labels.name


def _with_exact_ids(labels: Labels) -> Labels:
    return labels if labels.ids is None else replace(labels, ids=list(map(unguard_id, labels.ids)))


def _numbers_if_all(labels: np.ndarray) -> np.ndarray:
    """Cluster numbers as numbers, so that 10 comes after 9; but 1 and 01 stay two labels."""
    try:
        numbers = labels.astype(np.int64)
    except (ValueError, OverflowError):
        return labels
    return numbers if np.array_equal(numbers.astype(str), labels) else labels
