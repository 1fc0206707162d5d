"""What each cluster is: its size, its tightness, what sets it apart, and its typical members."""

from kmbackend.explanations.clusters import Cluster, Explanation, Member, explain
from kmbackend.explanations.features import Feature

__all__ = ["Cluster", "Explanation", "Feature", "Member", "explain"]
