"""What each cluster is: its size, its tightness, what sets it apart, and its typical members."""

from kmbackend.report.explanations.clusters import Cluster, Explanation, Member, explain
from kmbackend.report.explanations.features import Feature

__all__ = ["Cluster", "Explanation", "Feature", "Member", "explain"]
