"""Many fine clusters, gathered under a few broad ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Any

import numpy as np

from kmbackend.backends.transfer import to_host
from kmbackend.fitting import open_job
from kmbackend.options import Options
from kmbackend.report.explanations import Cluster, Feature
from kmbackend.report.explanations.tallies import most_common
from kmbackend.report.naming import FEATURES
from kmbackend.results import Run

MOST_UNGROUPED = 20
FEWEST_GROUPS = 4
MOST_GROUPS = 12  # of clustered centers; a broad run may have up to `MOST_UNGROUPED`
VOICES = 500  # the largest clusters of a group, whose features describe it


@dataclass(frozen=True, eq=False)
class Group:
    letter: str
    name: str
    size: int
    share: float
    clusters: tuple[Cluster, ...]  # largest first


def gather(
    run: Run, clusters: Sequence[Cluster], labels: np.ndarray, broad: Sequence[Run], n_threads: int | None
) -> list[list[Cluster]]:
    """The clusters of each group, and the groups, largest first. There are none for a few clusters.

    A cluster goes where most of its rows are in a `broad` run of a readable size. Without one, the centers are
    themselves clustered.
    """
    filled = [cluster for cluster in clusters if cluster.size]
    if len(filled) <= MOST_UNGROUPED:
        return []
    readable = [other for other in broad if FEWEST_GROUPS <= other.k <= MOST_UNGROUPED]
    if readable:
        parents = np.maximum(to_host(readable[-1].labels), 0)
        owners = most_common(labels, run.k, parents, readable[-1].k)[0]
    else:
        owners = _clustered(run, np.array([cluster.size for cluster in clusters], float), len(filled), n_threads)
    groups: dict[int, list[Cluster]] = {}
    for cluster in sorted(filled, key=lambda cluster: -cluster.size):
        groups.setdefault(int(owners[cluster.cluster]), []).append(cluster)
    return sorted(groups.values(), key=lambda members: -sum(cluster.size for cluster in members))


def _clustered(run: Run, sizes: np.ndarray, n_filled: int, n_threads: int | None) -> Any:
    """Each center counts once, or the largest clusters would each take a group."""
    count = min(round(math.sqrt(n_filled)), MOST_GROUPS)
    options = Options(run.metric, run.center, n_init=None, random_state=0, device="cpu", n_threads=n_threads)
    with open_job(run.stored_centers, [count], options, np.minimum(sizes, 1)) as job:
        return np.array(job.solve()[count].best.labels)


def merged(number: int, members: Sequence[Cluster], total: int, deviations: np.ndarray | None) -> Cluster:
    """A group as one cluster of `total` clustered rows. Where a member does not list a feature, it counts as average.

    `deviations` are those of dense columns, and None for terms.
    """
    size = sum(cluster.size for cluster in members)
    excess: dict[int, float] = {}
    overall: dict[int, Feature] = {}
    for cluster in members[:VOICES]:
        for feature in cluster.features:
            mean = feature.elsewhere + (feature.mean - feature.elsewhere) * cluster.size / total
            overall[feature.column] = replace(feature, mean=mean)
            excess[feature.column] = excess.get(feature.column, 0) + cluster.size * (feature.mean - mean)
    heard = sum(cluster.size for cluster in members[:VOICES])
    features = []
    for column, feature in overall.items():
        above = excess[column] / heard
        elsewhere = feature.mean - above * size / max(total - size, 1)
        features.append(replace(feature, mean=feature.mean + above, elsewhere=elsewhere))
    features.sort(key=lambda f: -abs(f.mean - f.elsewhere) / (1 if deviations is None else deviations[f.column] or 1))
    typical = tuple(member for cluster in members[:VOICES] for member in cluster.members[:1])
    return Cluster(number, size, sum(c.share for c in members), None, None, tuple(features[:FEATURES]), typical)


def lettered(wholes: Sequence[Cluster], names: Sequence[str], parts: Sequence[Sequence[Cluster]]) -> tuple[Group, ...]:
    """Groups go by letter, so that they are never taken for clusters."""
    return tuple(
        Group(
            letter, f"Group {letter}" if name == f"Cluster {whole.cluster}" else name, whole.size, whole.share, (*own,)
        )
        for letter, whole, name, own in zip(ascii_uppercase, wholes, names, parts, strict=False)
    )
