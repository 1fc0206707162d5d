"""`explain` and the records it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kmbackend.backends.transfer import to_host
from kmbackend.dataset import Attribute
from kmbackend.display import html_of
from kmbackend.errors import InputError
from kmbackend.evaluation.labels import encode
from kmbackend.features.gaps import Gaps
from kmbackend.features.terms import TextOptions
from kmbackend.numerics.metrics import METRICS
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.options import Options, check_count
from kmbackend.prediction import Assignment, assign
from kmbackend.report.explanations.features import Feature, distinctive
from kmbackend.report.explanations.tallies import lowest, most_common, sizes_and_sums
from kmbackend.report.explanations.texts import candidates, count_terms, varied
from kmbackend.report.explanations.traits import Trait, traits
from kmbackend.results import Run
from kmbackend.sources import open_source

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
    tightness: float | None  # the members' mean distance from the center; None if there are no members
    neighbour: int | None  # the cluster that is most often its members' runner-up
    features: tuple[Feature, ...]
    members: tuple[Member, ...]  # those nearest the center; of texts, near ones that say much and differ
    main_class: Any = None
    n_misplaced: int = 0  # members of any other class
    misplaced: tuple[Member, ...] = ()  # those of them nearest the center
    traits: tuple[Trait, ...] = ()  # from the categories and dates that were not clustered


@dataclass(frozen=True, eq=False)
class Explanation:
    """The clusters of a run, by number, and where each row falls."""

    clusters: tuple[Cluster, ...]
    assignment: Assignment = field(repr=False)

    def __getitem__(self, cluster: int) -> Cluster:
        return self.clusters[cluster]

    def __len__(self) -> int:
        return len(self.clusters)

    def _repr_html_(self) -> str:
        return html_of(self.table())

    def table(self) -> "pandas.DataFrame":
        """A row for each cluster, with features by name and members by id."""
        import pandas

        records = [
            vars(cluster)
            | {
                "features": [feature.name for feature in cluster.features],
                "members": [member.id for member in cluster.members],
                "misplaced": [member.id for member in cluster.misplaced],
                "traits": [f"{trait.name}: {trait.value}" for trait in cluster.traits],
            }
            for cluster in self.clusters
        ]
        classless = all(cluster.main_class is None for cluster in self.clusters)
        table = pandas.DataFrame(records).set_index("cluster")
        if not any(cluster.traits for cluster in self.clusters):
            table = table.drop(columns="traits")
        return table.drop(columns=["main_class", "n_misplaced", "misplaced"] if classless else [])


def explain(
    X: Any,
    run: Run,
    y: Any = None,
    *,
    fitted: bool = False,
    ids: Sequence[Any] | None = None,
    features: Any = None,
    names: Sequence[str] | None = None,
    texts: Sequence[str] | None = None,
    text: TextOptions | None = None,
    attributes: Sequence[Attribute] = (),
    gaps: Gaps | None = None,
    n_features: int = 10,
    n_members: int = 5,
    n_misplaced: int = 25,
    **options: Any,
) -> Explanation:
    """Describe the clusters of `run` on the rows `X`. Sparse input stays sparse, and streamed input streams.

    `features` is the matrix in whose terms to describe them, if not X: the rows before an SVD or before scaling.
    `names` names its columns, `ids` the rows (by default a frame's index), and `y` gives their classes. `attributes`
    and `gaps` are a table's `Dataset.described` and `Prepared.gaps`. `options` are `device`, `n_threads` and `memory`.
    `fitted` says that X holds the run's own rows, whose labels need not be found again.

    `texts` gives each row's text. Its terms, counted as `text` says, then describe the clusters, unless `features`
    holds terms already.
    """
    for name, count in {"n_features": n_features, "n_members": n_members, "n_misplaced": n_misplaced}.items():
        check_count(name, count, least=0)
    known = to_host(run.labels) if fitted and gaps is None else None
    assignment = assign(X, run.stored_centers, Options(run.metric, run.center, run.normalize, **options), known)
    if gaps is not None:
        assignment = gaps.placed(assignment, run.stored_centers, run.metric, run.normalize)
    labels = assignment.labels
    n = len(assignment.labels)
    by_words = texts is not None and features is None
    features = X if features is None else features
    if names is None and hasattr(features, "iloc"):
        names = list(features.columns)
    if ids is None:
        ids = next((frame.index for frame in (X, features) if _has_index(frame)), range(n))
    elif hasattr(ids, "iloc"):
        ids = list(ids)
    classes = None if y is None else encode(y, "y")
    sizes, distances = sizes_and_sums(labels, run.k, assignment.distance)
    for name, given in {"ids": ids, "y": classes and classes.codes, "texts": texts}.items():
        _check_length(name, given, n, "rows")

    def remoteness(rows: np.ndarray) -> np.ndarray:
        remote = assignment.distance[rows] * (-1 if METRICS[run.metric].similarity else 1)
        # A row with few cells is easily near the center, so it comes last.
        return remote if gaps is None else np.where(gaps.counts[rows], np.finfo(float).max, remote)

    def member(row: int) -> Member:
        label = None if classes is None else classes.names.item(classes.codes[row])
        return Member(row, str(ids[row]), float(assignment.distance[row]), label)

    pools = [] if texts is None else candidates(labels, sizes, remoteness, n_members)
    seen: Any = slice(None)  # the rows that `features` holds
    if texts is not None and by_words:
        seen, features, names = count_terms(texts, labels, pools, text)
    with open_source(features, replace(Options(**options), device="cpu")) as source:
        _check_length("features", range(source.n), len(labels[seen]), "rows")
        _check_length("names", names, source.n_features, "columns")
        seen_sizes = np.bincount(labels[seen], minlength=run.k) if by_words else sizes
        telling = distinctive(source, labels[seen], seen_sizes, names, n_features)
    if pools and is_sparse(features):
        terms = features.tocsr()
        places = [np.searchsorted(seen, pool) for pool in pools] if by_words else pools
        nearest = [pool[varied(terms[at], n_members)].tolist() for pool, at in zip(pools, places, strict=True)]
    else:
        nearest = lowest(labels, run.k, remoteness, n_members)

    neighbours = most_common(labels, run.k, assignment.runner_up, run.k)[0].tolist() if run.k > 1 else [None]
    typical = [tuple(map(member, rows)) for rows in nearest]
    common = traits(attributes, labels, run.k, n_features)
    clusters = [
        Cluster(c, size, size / n, float(distances[c] / size), neighbours[c], telling[c], typical[c], traits=common[c])
        if size
        else Cluster(c, 0, 0.0, None, None, (), ())
        for c, size in enumerate(sizes.tolist())
    ]
    if classes is not None:
        codes = classes.codes
        main, held = most_common(labels, run.k, codes, len(classes))
        strays = lowest(
            labels,
            run.k,
            lambda rows: np.where(codes[rows] == main[labels[rows]], np.inf, remoteness(rows)),
            n_misplaced,
        )
        for c in np.flatnonzero(sizes).tolist():
            found = {"main_class": classes.names.item(main[c]), "misplaced": tuple(map(member, strays[c]))}
            clusters[c] = replace(clusters[c], n_misplaced=int(sizes[c] - held[c]), **found)
    return Explanation(tuple(clusters), assignment)


def _check_length(name: str, given: Any, needed: int, unit: str) -> None:
    if given is not None and len(given) != needed:
        raise InputError(f"{name} has {len(given):,} entries for {needed:,} {unit}")


def _has_index(frame: Any) -> bool:
    """Whether it is a pandas frame. A Dask frame's index is not in memory."""
    return hasattr(frame, "iat")
