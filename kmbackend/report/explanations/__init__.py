"""What each cluster is: its size, its tightness, what sets it apart, and its typical members."""

from kmbackend.report.explanations.clusters import Cluster, Explanation, Member, explain
from kmbackend.report.explanations.features import Feature
from kmbackend.report.explanations.traits import Trait

__all__ = ["Cluster", "Explanation", "Feature", "Member", "Trait", "explain"]
