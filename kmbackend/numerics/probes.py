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

    peak: float
    columns: np.ndarray
    values: np.ndarray


class BlockProbes(NamedTuple):
    """The probes of one block: a dense array, or the parts of a CSR matrix."""

    values: np.ndarray
    columns: np.ndarray | None = None
    starts: np.ndarray | None = None

    def rows(self) -> list[Probe]:
        """Each probe, without the empty rows of a CSR matrix."""
        if self.columns is None or self.starts is None:
            columns = np.arange(self.values.shape[1])
            peaks = np.abs(self.values).max(axis=1).tolist()
            return [Probe(peak, columns, row) for peak, row in zip(peaks, self.values, strict=True)]
        starts = np.unique(self.starts)
        peaks = np.maximum.reduceat(np.abs(self.values), starts[:-1]).tolist()
        parts = (slice(*ends) for ends in pairwise(starts.tolist()))
        return [Probe(peak, self.columns[part], self.values[part]) for peak, part in zip(peaks, parts, strict=True)]


def least_telling(blocks: Sequence[BlockProbes], resolved: float) -> float:
    """The magnitude that sums must resolve to tell the probes apart: `resolved`, unless that falls far short."""
    if not any(_has_small(block.values, resolved * SMALL) for block in blocks):
        return resolved
    probes = [probe for block in blocks for probe in block.rows()]
    peaks = np.array([probe.peak for probe in probes])
    keys = _leading_bits(peaks).tolist()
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
    for _, columns, values in probes:
        large = np.abs(values) >= limit
        small = ~large & (values != 0)
        twins = groups[columns[large].tobytes() + _leading_bits(values[large]).tobytes()]
        twins[columns[small].tobytes() + values[small].tobytes()] = float(np.abs(values[small]).max(initial=0))
    return [peak for twins in groups.values() if len(twins) > 1 for peak in twins.values() if peak > 0]


def _leading_bits(values: np.ndarray) -> np.ndarray:
    """As many as a float32 has, so that scaling rows to unit length does not hide that they agree."""
    return values.view(np.int64) >> 29
