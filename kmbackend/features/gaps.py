"""The empty cells of a table.

For the search, a gap takes its value from the rows that are most like its own. Afterwards, and in new rows, a row with
gaps goes to the center that is nearest in the cells that it has, so a model needs to hold none of the training rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kmbackend.features.blocks import blocks, mapped
from kmbackend.numerics.blas import one_blas_thread
from kmbackend.numerics.chunking import spans
from kmbackend.numerics.metrics import METRICS

NEIGHBOURS = 5
FEWEST_DONORS = 64
MOST_DONORS = 2000
COMPARISONS = 1 << 26  # of gaps with donors, in all, unless that leaves too few donors
TILE = 1 << 18


@dataclass(frozen=True, eq=False)
class Gaps:
    """The rows of a table that has gaps, ready to cluster but for the filling and the projection."""

    rows: Any
    counts: np.ndarray
    """The number of gaps in each row."""
    components: np.ndarray | None = None
    """The projection that follows, if any."""

    @classmethod
    def find(cls, rows: Any) -> "Gaps | None":
        counts = np.zeros(rows.shape[0], np.int32)
        at = 0
        for block in blocks(rows):
            if np.isnan(block.min()):
                counts[at : at + len(block)] = np.isnan(block).sum(axis=1)
            at += len(block)
        return cls(rows, counts) if counts.any() else None

    @property
    def empty(self) -> np.ndarray:
        """Which rows have no number at all."""
        return np.asarray(self.counts == self.rows.shape[1])

    @property
    def note(self) -> str:
        n_empty = np.count_nonzero(self.empty)
        outcomes = {
            "placed by the other cells": np.count_nonzero(self.counts) - n_empty,
            "with no numbers, labelled -1": n_empty,
        }
        listing = "; ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items() if count)
        return f"Gaps in {np.count_nonzero(self.counts):,} of {len(self.counts):,} rows: {listing}"

    def filled(self) -> Any:
        """A copy of the rows with a likely value in each gap."""
        (usable,) = np.nonzero(~self.empty)
        size = min(len(usable), int(np.clip(COMPARISONS // self.counts.sum(), FEWEST_DONORS, MOST_DONORS)))
        random = np.random.default_rng(0)
        donors = np.asarray(self.rows[np.sort(random.choice(usable, size, replace=False))], np.float64)
        rows = mapped(self.rows, partial(_filled, donors), self.rows.dtype)
        if isinstance(rows, np.ndarray) and size:
            # They weigh nothing, but at the mean they would look like a group to the scores.
            rows[self.empty] = rows[random.choice(usable, len(rows) - len(usable))]
        return rows

    def labels(self, labels: np.ndarray, centers: np.ndarray, metric: str, normalize: bool) -> np.ndarray:
        """A copy of the labels, with those of the rows that have gaps put right."""
        labels = np.array(labels)
        for rows, distances in self._distances(centers, metric, normalize):
            labels[rows] = np.where(np.isfinite(distances.min(axis=1)), distances.argmin(axis=1), -1)
        return labels

    def placed(self, assignment: Any, centers: np.ndarray, metric: str, normalize: bool) -> Any:
        """The same for a whole `Assignment`."""
        found = {name: np.array(getattr(assignment, name)) for name in ("labels", "distance", "runner_up", "margin")}
        for rows, distances in self._distances(centers, metric, normalize):
            distances = np.pad(distances, [(0, 0), (0, 1)], constant_values=np.inf)  # a single center has no runner-up
            nearest = np.argsort(distances, axis=1, kind="stable")[:, :2]
            two = np.take_along_axis(distances, nearest, axis=1)
            nearest[np.isinf(two)] = -1
            two[np.isinf(two)] = np.nan
            found["labels"][rows], found["runner_up"][rows] = nearest.T
            found["distance"][rows] = 1 - two[:, 0] if METRICS[metric].similarity else two[:, 0]
            found["margin"][rows] = two[:, 1] - two[:, 0]
        return replace(assignment, **found, gaps=self.counts)

    def _distances(self, centers: np.ndarray, metric: str, normalize: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the rows with gaps, by number, and their distances to each center."""
        if self.components is not None:
            centers = np.einsum("kd,dm->km", centers, self.components)
        at = 0
        for block in blocks(self.rows):
            (rows,) = np.nonzero(self.counts[at : at + len(block)])
            for part in spans(len(rows), centers.size, TILE):
                yield at + rows[part], _partial_distances(block[rows[part]], centers, metric, normalize)
            at += len(block)


def _partial_distances(rows: np.ndarray, centers: np.ndarray, metric: str, normalize: bool) -> np.ndarray:
    """Distances in the cells that each row has, grown to the full width. Infinite for a row that has none."""
    present = rows == rows
    cells = np.where(present, rows, 0).astype(np.float64)[:, None]
    targets = centers * present[:, None]
    with np.errstate(all="ignore"):
        growth = rows.shape[1] / present.sum(axis=1, keepdims=True)
        if normalize or METRICS[metric].unit:
            cells /= np.linalg.norm(cells, axis=2, keepdims=True)
            targets /= np.maximum(np.linalg.norm(targets, axis=2, keepdims=True), np.finfo(float).tiny)
            growth = np.ones_like(growth)
        if METRICS[metric].cost == "cosine":
            distances = np.maximum(1 - (cells * targets).sum(axis=2), 0)
        elif metric == "manhattan":
            distances = np.abs(cells - targets).sum(axis=2) * growth
        else:
            targets -= cells
            distances = np.sqrt(np.einsum("nkd,nkd->nk", targets, targets) * growth)
    return np.where(np.isnan(distances), np.inf, distances)


def _filled(donors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each gap gets the median of the nearest donors that have its column; the mean could lie between two groups."""
    known = donors == donors
    origin = np.nansum(donors, axis=0) / np.maximum(known.sum(axis=0), 1)
    given = np.nan_to_num(donors - origin)
    # A donor's own gap counts as a typical value of its column, or donors with few cells would seem nearest.
    squares = np.where(known, given**2, (given**2).sum(axis=0) / np.maximum(known.sum(axis=0), 1))
    terms = np.concatenate([squares, -2 * given], axis=1).T
    result = np.array(rows)
    (incomplete,) = np.nonzero(np.isnan(rows).any(axis=1))
    with one_blas_thread():
        for part in spans(len(incomplete), max(terms.shape), TILE):
            numbers = incomplete[part]
            cells = rows[numbers] - origin
            present = cells == cells
            costs = np.concatenate([present, np.where(present, cells, 0)], axis=1) @ terms
            for column in np.flatnonzero(~present.all(axis=0)):
                lacking = ~present[:, column]
                values = donors[known[:, column], column]
                result[numbers[lacking], column] = _nearest_values(costs[lacking][:, known[:, column]], values)
    return result


def _nearest_values(costs: np.ndarray, values: np.ndarray) -> Any:
    if not len(values):
        return 0
    count = NEIGHBOURS if len(values) >= 10 * NEIGHBOURS else 1
    nearest = np.empty((len(costs), count), np.intp)
    for place in range(count):  # unlike argpartition, this breaks ties alike on every CPU
        nearest[:, place] = costs.argmin(axis=1)
        costs[np.arange(len(costs)), nearest[:, place]] = np.inf
    return np.median(values[nearest], axis=1)
