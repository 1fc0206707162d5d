"""The categories and dates that are common in each cluster."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kmbackend.dataset import Attribute
from kmbackend.evaluation.contingency import tally
from kmbackend.io.tables.cells import MISSING
from kmbackend.io.tables.dates import date_order, day_of

FEW_DATES = 12  # so few are told as categories
MOST_DATES = 50_000  # rows whose dates are read
_UNKNOWN = MISSING - {"none"}  # which may be a category


@dataclass(frozen=True)
class Trait:
    """A category or a span of dates, with its share of the cluster's rows and of all clustered rows."""

    name: str
    value: str
    share: float
    overall: float


def traits(attributes: Sequence[Attribute], labels: np.ndarray, k: int, count: int) -> list[tuple[Trait, ...]]:
    """For each cluster, a trait from each of up to `count` attributes, the most telling first."""
    found: list[list[Trait]] = [[] for _ in range(k)]
    (rows,) = np.nonzero(labels >= 0) if attributes else (labels[:0],)
    for attribute in attributes if len(rows) else ():
        spanned = attribute.holds == "dates" and len(set(attribute.values)) > FEW_DATES
        for cluster, trait in (_spans if spanned else _categories)(attribute, rows, labels, k):
            found[cluster].append(trait)
    return [tuple(sorted(own, key=lambda trait: trait.overall - trait.share)[:count]) for own in found]


def _categories(attribute: Attribute, rows: np.ndarray, labels: np.ndarray, k: int) -> Iterator[tuple[int, Trait]]:
    """The value whose share in the cluster most exceeds its share overall."""
    spellings = [unicodedata.normalize("NFC", value.strip()) for value in attribute.values]
    names, merged = np.unique(np.array(spellings, object), return_inverse=True)
    codes = merged[attribute.codes[rows]]
    cells, counts = tally(labels[rows].astype(np.int64) * len(names) + codes, k * len(names))
    clusters, values = np.divmod(cells, len(names))
    share = counts / np.bincount(clusters, counts)[clusters]
    overall = np.bincount(codes)[values] / len(rows)
    order = np.lexsort((-share, overall - share, clusters))
    order = order[np.array([name.lower() not in _UNKNOWN for name in names])[values[order]]]
    for at in order[np.unique(clusters[order], return_index=True)[1]]:
        yield int(clusters[at]), Trait(attribute.name, names[values[at]], float(share[at]), float(overall[at]))


def _spans(attribute: Attribute, rows: np.ndarray, labels: np.ndarray, k: int) -> Iterator[tuple[int, Trait]]:
    """The span that holds the middle four fifths of the cluster's dates."""
    if len(rows) > MOST_DATES:
        rows = np.random.default_rng(0).choice(rows, MOST_DATES, replace=False)
    used, codes = np.unique(attribute.codes[rows], return_inverse=True)
    days, places = np.unique([day_of(attribute.values[code].strip()) for code in used.tolist()], return_inverse=True)
    codes = places[codes]
    order = date_order(days.tolist())[codes]
    labels = labels[rows]
    everyone = np.sort(order)
    for cluster in range(k):
        (members,) = np.nonzero(labels == cluster)
        dated = members[np.argsort(order[members], kind="stable")][: np.count_nonzero(~np.isnan(order[members]))]
        if len(dated):
            first = dated[len(dated) // 10]
            last = dated[-1 - len(dated) // 10]
            share = np.mean((order[members] >= order[first]) & (order[members] <= order[last]))
            overall = (everyone.searchsorted(order[last], "right") - everyone.searchsorted(order[first])) / len(rows)
            span = " to ".join(dict.fromkeys([days[codes[first]], days[codes[last]]]))
            yield cluster, Trait(attribute.name, span, float(share), float(overall))
