"""A readable name for each cluster, and no two alike."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np

from kmbackend.report.explanations import Cluster, Feature
from kmbackend.report.phrases import phrases
from kmbackend.report.wording import excerpt, number

FEATURES = 8
"""The features of each cluster that names are drawn from, however many are shown."""
MEMBERS = 3
WORDS = 3
TELLING = 0.5
"""A column is high or low in a cluster whose mean is this many standard deviations from the other rows'."""

Options = Callable[[Cluster], Iterator[str]]
"""The names that a cluster could have, from the plainest to the most exact."""


def distinct_names(clusters: Sequence[Cluster], options: Options, given: Mapping[int, str]) -> list[str]:
    """Clusters that share a name go on to their next one. The last resort is the cluster's number.

    Names that were `given` stay as they are, even if they are alike.
    """
    ahead = [iter([given[c.cluster]]) if c.cluster in given else options(c) for c in clusters]
    names = [next(choices, "") for choices in ahead]
    open_ = [at for at, name in enumerate(names) if name]
    while open_:
        taken = Counter(map(_key, names))
        moves = [(at, next(ahead[at], "")) for at in open_ if taken[_key(names[at])] > 1]
        open_ = [at for at, name in moves if name]
        for at, name in moves:
            names[at] = name or names[at]
    taken = Counter(map(_key, names))
    for at, (cluster, name) in enumerate(zip(clusters, names, strict=True)):
        if not name:
            names[at] = f"Cluster {cluster.cluster}"
        elif taken[_key(name)] > 1 and cluster.cluster not in given:
            names[at] = f"{name} ({cluster.cluster})"
    return names


def _key(name: str) -> frozenset[str]:
    """The same parts in another order are the same name to a reader."""
    return frozenset(name.casefold().split(", "))


def by_terms(spell: Callable[[Feature], str], samples: Sequence[Sequence[Sequence[str]]] | None) -> Options:
    """Such as "lost card, stolen". `samples` has the words of some texts of each cluster, if there are texts."""

    def options(cluster: Cluster) -> Iterator[str]:
        parts = phrases(list(map(spell, cluster.features[:FEATURES])), samples[cluster.cluster] if samples else ())
        lengths = accumulate(len(part.split()) for part in parts)
        fewest = next((count for count, length in enumerate(lengths, 1) if length >= WORDS), len(parts))
        for count in range(fewest, fewest + 3):
            yield ", ".join(parts[:count])

    return options


def by_columns(spell: Callable[[Feature], str], deviations: np.ndarray) -> Options:
    """Such as "high income, low age" or, where that does not tell clusters apart, "age near 31.0"."""

    def options(cluster: Cluster) -> Iterator[str]:
        top = cluster.features[:FEATURES]
        telling = [f for f in top if abs(f.mean - f.elsewhere) >= TELLING * deviations[f.column]]
        if top and not telling:
            yield "near the average"
        for count in (2, 3) if telling else ():
            in_order = sorted(telling[:count], key=lambda f: f.column)  # so that names read alike
            yield ", ".join(f"{'high' if f.mean > f.elsewhere else 'low'} {spell(f)}" for f in in_order)
        yield ", ".join(f"{spell(f)} near {number(f.mean, 3)}" for f in sorted(top[:2], key=lambda f: f.column))

    return options


def by_ids(cluster: Cluster) -> Iterator[str]:
    """Such as "cat, dog, horse", where the ids are words."""
    ids = [member.id for member in cluster.members[:MEMBERS]]
    yield ", ".join(excerpt(id_, 20) for id_ in ids if id_.strip() and not any(map(str.isdigit, id_)))
