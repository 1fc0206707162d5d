"""A few rows that show whether small values matter.

Usually they do not: rows differ in their large values, beside which small ones count for nothing. But rows may agree
in all of those, as with a constant column of timestamps or a fill value. The small ones then decide the clusters.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

SMALL = 2.0**-8  # as a share of a magnitude that is resolved


class Probe(NamedTuple):
    """A row as the metric sees it, on the host."""

    columns: np.ndarray
    values: np.ndarray


class BlockProbes(NamedTuple):
    """The probes of one block: a dense array, or the parts of a CSR matrix."""

    values: np.ndarray
    columns: np.ndarray | None = None
    starts: np.ndarray | None = None

    def peaks(self) -> np.ndarray:
        """Each probe's largest magnitude, without the empty rows of a CSR matrix."""
        sizes = np.abs(self.values)
        if self.starts is None:
            return sizes.max(axis=1)
        return np.maximum.reduceat(sizes, np.unique(self.starts)[:-1])

    def rows(self) -> list[Probe]:
        """The probes that have `peaks`."""
        if self.columns is None or self.starts is None:
            columns = np.arange(self.values.shape[1])
            return [Probe(columns, row) for row in self.values]
        starts = np.unique(self.starts)
        parts = (slice(*ends) for ends in pairwise(starts.tolist()))
        return [Probe(self.columns[part], self.values[part]) for part in parts]


def least_telling(blocks: Sequence[BlockProbes], resolved: float) -> float:
    """The magnitude that sums must resolve to tell the probes apart: `resolved`, unless that falls far short."""
    if not any(_has_small(block.values, resolved * SMALL) for block in blocks):
        return resolved
    keys = _leading_bits(np.concatenate([block.peaks() for block in blocks])).tolist()
    if len(set(keys)) == len(keys):
        return resolved
    probes = [probe for block in blocks for probe in block.rows()]
    counts = Counter(keys)
    alike = [probe for probe, key in zip(probes, keys, strict=True) if counts[key] > 1]
    detail = resolved
    while finer := _telling_peaks(alike, detail * SMALL):
        detail = min(finer)
    return min(resolved, detail / SMALL)


def _has_small(values: np.ndarray, limit: float) -> bool:
    return bool(np.count_nonzero(values[np.abs(values) < limit]))


def _telling_peaks(probes: list[Probe], limit: float) -> list[float]:
    """Of rows that differ only in their values below `limit`, the largest such value of each."""
    if not probes or not _has_small(np.concatenate([probe.values for probe in probes]), limit):
        return []
    groups: defaultdict[bytes, dict[bytes, float]] = defaultdict(dict)
    for columns, values in probes:
        large = np.abs(values) >= limit
        small = ~large & (values != 0)
        twins = groups[columns[large].tobytes() + _leading_bits(values[large]).tobytes()]
        twins[columns[small].tobytes() + values[small].tobytes()] = float(np.abs(values[small]).max(initial=0))
    return [peak for twins in groups.values() if len(twins) > 1 for peak in twins.values() if peak > 0]


def _leading_bits(values: np.ndarray) -> np.ndarray:
    """As many as a float32 has, so that scaling rows to unit length does not hide that they agree."""
    return values.view(np.int64) >> 29
