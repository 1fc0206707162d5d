"""What users see scores and metrics called."""

from typing import NamedTuple


class Score(NamedTuple):
    """What the terminal, the figure and the page call a score."""

    title: str
    meaning: str
    hint: str = ""  # how to read its curve, if it has a panel of its own
    short: str = ""

    @property
    def heading(self) -> str:
        return self.short or self.title


# In the order shown.
SCORES = {
    "objective": Score(
        "Objective", "What k-means optimises: the rows' total cost, or similarity, at their centres.", "look for a bend"
    ),
    "precision": Score("Precision", "Of the pairs of rows that share a cluster, the part that share a class."),
    "recall": Score("Recall", "Of the pairs of rows that share a class, the part that share a cluster."),
    "f1": Score("F1", "The harmonic mean of precision and recall. 1 is a perfect match with the classes."),
    "purity": Score("Purity", "The part of the rows that have their cluster's most common class."),
    "nmi": Score("NMI", "Normalised mutual information between clusters and classes, from 0 to 1."),
    "ari": Score("ARI", "Adjusted Rand index: 0 for chance agreement with the classes, 1 for a perfect match."),
    "silhouette": Score(
        "Silhouette",
        "How much nearer rows are to their own cluster than to the next, from -1 to 1.",
        "higher is better",
    ),
    "calinski_harabasz": Score(
        "Calinski-Harabasz",
        "Calinski-Harabasz: spread between clusters over spread within. Higher is better.",
        "higher is better",
        "CH",
    ),
    "davies_bouldin": Score(
        "Davies-Bouldin",
        "Davies-Bouldin: how much each cluster overlaps its closest rival. Lower is better.",
        "lower is better",
        "DB",
    ),
    "stability": Score(
        "Stability", "How well separate restarts agree with each other. 1 is full agreement.", "higher is better"
    ),
    "imbalance": Score("Imbalance", "How uneven the clusters' sizes are: 1 if all are equal, and up to k."),
}
UNBOUNDED = ("objective", "calinski_harabasz", "davies_bouldin", "imbalance")


def variant_name(metric: str, normalize: bool) -> str:
    return metric.replace("-", " ").capitalize() + (", unit rows" if normalize else "")
