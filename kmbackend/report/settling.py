"""What a sweep of prepared rows cannot know: which rows had gaps, and whether its classes were only a guess."""

from dataclasses import replace

import numpy as np

from kmbackend.backends.transfer import to_host
from kmbackend.evaluation.contingency import Contingency
from kmbackend.evaluation.external import table_scores
from kmbackend.evaluation.labels import Groups, encode
from kmbackend.features.gaps import Gaps
from kmbackend.io import Dataset, Prepared
from kmbackend.results import Run, SweepResult

LEAST_AGREEMENT = 0.25
"""Guessed classes choose k if some clustering has this ARI with them, or this much more NMI than chance gives."""
UNMATCHED = "the classes match no clustering, so they did not choose k"


def settle(result: SweepResult, dataset: Dataset, prepared: Prepared, select: str = "objective") -> SweepResult:
    """The sweep with rows that have gaps placed by their other cells, and k not chosen by unrelated classes."""
    if prepared.gaps is not None:
        classes = None if dataset.classes is None else encode(dataset.classes)
        result = replace(result, runs=tuple(_with_gaps_placed(run, prepared.gaps, classes) for run in result))
        if result.choice.by != "auto":
            result = result.choose(result.choice.by)
    guessed = dataset.guessed_classes and dataset.classes is not None and select != "f1"
    if guessed and len(result) > 1 and not any(map(_matches_classes, result)):
        noted = tuple(replace(run, notes=(*run.notes, UNMATCHED)) for run in result)
        return replace(result, runs=noted).choose("auto")
    if guessed and result.best_k == 1:  # one class is so large that F1 is highest with no clustering at all
        return result.choose("auto")
    return result


def _with_gaps_placed(run: Run, gaps: Gaps, classes: Groups | None) -> Run:
    labels = gaps.labels(to_host(run.labels), run.stored_centers, run.metric, run.normalize)
    if classes is None:
        return replace(run, labels=labels)
    cells = Contingency.of(classes, encode(labels))
    return replace(run, labels=labels, cells=cells, scores=run.scores | table_scores(cells))


def _matches_classes(run: Run) -> bool:
    cells = run.cells
    if cells is None or min(run.k, len(cells.classes)) < 2:
        return False
    n = cells.count.sum()
    shares = np.concatenate([cells.class_sizes, cells.cluster_sizes]) / n
    # Between unrelated labels, 2n times the mutual information is about chi-squared.
    chance = (len(cells.classes) - 1) * (run.k - 1) / n / -(shares * np.log(shares)).sum()
    return bool(max(run.scores["ari"], run.scores["nmi"] - chance) >= LEAST_AGREEMENT)
