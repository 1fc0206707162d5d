"""`explain` and the records it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kmbackend.errors import InputError
from kmbackend.explanations.features import Feature, distinctive, smallest
from kmbackend.options import Options, check_count
from kmbackend.prediction import Assignment, assign
from kmbackend.results import Run
from kmbackend.sources import open_source
from kmbackend.sources.arrays import to_host

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Member:
    """A row of a cluster. `label` is its class, if there are classes."""

    row: int
    id: str
    distance: float
    label: Any = None


@dataclass(frozen=True)
class Cluster:
    """One cluster. Under `cosine-similarity`, distances are similarities."""

    cluster: int
    size: int
    share: float  # of all rows
    tightness: float | None  # the members' mean distance from the centre; None if there are no members
    neighbour: int | None  # the cluster that is most often its members' runner-up
    features: tuple[Feature, ...]
    members: tuple[Member, ...]  # those nearest the centre
    main_class: Any = None
    n_misplaced: int = 0  # members of any other class
    misplaced: tuple[Member, ...] = ()  # those of them nearest the centre


@dataclass(frozen=True, eq=False)
class Explanation:
    """The clusters of a run, by number, and where each row falls."""

    clusters: tuple[Cluster, ...]
    assignment: Assignment = field(repr=False)

    def __getitem__(self, cluster: int) -> Cluster:
        return self.clusters[cluster]

    def __len__(self) -> int:
        return len(self.clusters)

    def table(self) -> "pandas.DataFrame":
        """A row for each cluster, with features by name and members by id."""
        import pandas

        records = [
            vars(cluster)
            | {
                "features": [feature.name for feature in cluster.features],
                "members": [member.id for member in cluster.members],
                "misplaced": [member.id for member in cluster.misplaced],
            }
            for cluster in self.clusters
        ]
        classless = all(cluster.main_class is None for cluster in self.clusters)
        table = pandas.DataFrame(records).set_index("cluster")
        return table.drop(columns=["main_class", "n_misplaced", "misplaced"] if classless else [])


def explain(
    X: Any,
    run: Run,
    y: Any = None,
    *,
    ids: Sequence[Any] | None = None,
    features: Any = None,
    names: Sequence[str] | None = None,
    n_features: int = 10,
    n_members: int = 5,
    n_misplaced: int = 25,
    **options: Any,
) -> Explanation:
    """Describe the clusters of `run` on the rows `X`. Sparse input stays sparse, and streamed input streams.

    `features` is the matrix in whose terms to describe them, if not X: the rows before an SVD or before scaling.
    `names` names its columns, `ids` the rows, and `y` gives their classes. `options` are `device`, `n_threads` and
    `memory`.
    """
    for name, count in {"n_features": n_features, "n_members": n_members, "n_misplaced": n_misplaced}.items():
        check_count(name, count, least=0)
    assignment = assign(X, run.stored_centers, Options(run.metric, run.center, run.normalize, **options))
    labels, n = assignment.labels, len(assignment.labels)
    features = X if features is None else features
    if names is None and hasattr(features, "iloc"):
        names = list(features.columns)
    ids = range(n) if ids is None else list(ids) if hasattr(ids, "iloc") else ids
    classes = None if y is None else np.asarray(to_host(y))
    sizes = np.bincount(labels + 1, minlength=run.k + 1)
    with open_source(features, Options(**options | {"device": "cpu"})) as source:
        for name, given, needed, what in (
            ("features", range(source.n), n, "rows"),
            ("ids", ids, n, "rows"),
            ("y", classes, n, "rows"),
            ("names", names, source.n_features, "columns"),
        ):
            if given is not None and len(given) != needed:
                raise InputError(f"{name} has {len(given):,} entries for {needed:,} {what}")
        telling = distinctive(source, labels, sizes[1:], names, n_features)
    remoteness = -assignment.distance if run.metric == "cosine-similarity" else assignment.distance

    def nearest(rows: np.ndarray, count: int) -> tuple[Member, ...]:
        return tuple(
            Member(row, str(ids[row]), float(assignment.distance[row]), None if classes is None else classes.item(row))
            for row in rows[smallest(remoteness[rows], count)].tolist()
        )

    def describe(number: int, rows: np.ndarray) -> Cluster:
        if not len(rows):
            return Cluster(number, 0, 0.0, None, None, (), ())
        tightness = float(assignment.distance[rows].mean())
        neighbour = int(np.bincount(assignment.runner_up[rows]).argmax()) if run.k > 1 else None
        typical = nearest(rows, n_members)
        cluster = Cluster(number, len(rows), len(rows) / n, tightness, neighbour, telling[number], typical)
        if classes is None:
            return cluster
        present, codes, counts = np.unique(classes[rows], return_inverse=True, return_counts=True)
        strays = rows[codes != counts.argmax()]
        main = present.item(counts.argmax())
        return replace(cluster, main_class=main, n_misplaced=len(strays), misplaced=nearest(strays, n_misplaced))

    _, *groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
    return Explanation(tuple(describe(number, rows) for number, rows in enumerate(groups)), assignment)
