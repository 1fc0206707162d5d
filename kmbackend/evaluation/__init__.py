"""Scores of a clustering, with classes or without, and the choice of k. An undefined score is None."""

from kmbackend.evaluation.choice import Choice
from kmbackend.evaluation.contingency import Contingency, contingency
from kmbackend.evaluation.external import EXTERNAL_SCORES, external_scores
from kmbackend.evaluation.internal import INTERNAL_SCORES, internal_scores

__all__ = [
    "EXTERNAL_SCORES",
    "INTERNAL_SCORES",
    "Choice",
    "Contingency",
    "contingency",
    "external_scores",
    "internal_scores",
]
