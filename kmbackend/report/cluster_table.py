"""A row for each cluster: clusters.csv, and the `clusters` of a result."""

from collections.abc import Iterable

import numpy as np

from kmbackend.report.explanations import Cluster, Feature
from kmbackend.report.findings import Findings
from kmbackend.report.wording import contrast, excerpt, prevalence

TEXT_LENGTH = 100  # of a typical row
MOST_COLUMNS = 3  # of a cluster, where there are very many clusters
MANY_CLUSTERS = 1000
COLUMNS = (
    *("cluster", "name", "size", "share", "training_share", "group", "distance", "similarity"),
    *("terms", "columns", "typical", "also", "class", "shifted", "outliers"),
)
"""All that there may be, here or in the table of shares that `predict` writes."""


def cluster_columns(findings: Findings) -> dict[str, np.ndarray]:
    """Arrays of numbers, and of text as objects."""
    clusters = findings.explanation.clusters
    dataset = findings.dataset
    columns = {
        "cluster": np.arange(len(clusters)),
        "name": _texts(findings.names),
        "size": findings.sizes,
        "share": findings.sizes / len(dataset),
    }
    if findings.earlier_sizes is not None:
        columns["training_share"] = findings.earlier_sizes / findings.earlier_sizes.sum()
    if findings.groups:
        groups = {c.cluster: group.name for group in findings.groups for c in group.clusters}
        columns["group"] = _texts(groups.get(c.cluster, "") for c in clusters)
    columns[findings.measure] = np.array([c.tightness for c in clusters], float)
    most = MOST_COLUMNS if len(clusters) > MANY_CLUSTERS and not findings.has_terms else None
    features = (", ".join(_feature(findings, feature) for feature in c.features[:most]) for c in clusters)
    columns["terms" if findings.has_terms else "columns"] = _texts(features)
    columns["typical"] = _texts(_typical(findings, c) for c in clusters)
    if dataset.described:
        columns["also"] = _texts(
            "; ".join(f"{excerpt(t.name, 40)}: {prevalence(t)}" for t in c.traits) for c in clusters
        )
    if dataset.classes is not None:
        columns["class"] = _texts("" if c.main_class is None else str(c.main_class) for c in clusters)
    return columns


def _texts(values: Iterable[str]) -> np.ndarray:
    return np.array(list(values), object)


def _feature(findings: Findings, feature: Feature) -> str:
    name = findings.feature_name(feature)
    return name if findings.has_terms else "{} = {} (others {})".format(name, *contrast(feature))


def _typical(findings: Findings, cluster: Cluster) -> str:
    if findings.dataset.texts is None:
        return ", ".join(findings.row_name(member.row) for member in cluster.members)
    return " | ".join(findings.row_text(member.row, TEXT_LENGTH) for member in findings.examples(cluster))
