"""A few rows that show whether small values matter.

Usually they do not: rows differ in their large values, beside which small ones count for nothing. But rows may agree
in all of those, as with a constant column of timestamps or a fill value. The small ones then decide the clusters.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from kmbackend.backends.protocol import Rows

FEWEST_PROBES = 16
MOST_PROBES = 64
PROBE_VALUES = 1 << 17  # long rows get fewer probes
SMALL = 2.0**-8  # as a share of a magnitude that is resolved


class Probe(NamedTuple):
    """A row as the metric sees it, on the host."""

    peak: float
    columns: np.ndarray
    values: np.ndarray


def probe_ids(n: int, d: int) -> np.ndarray:
    """Rows that are spread evenly over the whole input, and so are the same however it is cut into blocks."""
    count = min(n, max(FEWEST_PROBES, min(MOST_PROBES, n // 16, PROBE_VALUES // max(d, 1))))
    return np.arange(count) * n // max(count, 1)


def take_probes(rows: "Rows", ids: np.ndarray, sparse: bool) -> tuple[Probe, ...]:
    """Those of the whole input's rows `ids` that lie in this block."""
    host = rows.backend.to_host
    ids = ids[(ids >= rows.start) & (ids < rows.start + rows.n)] - rows.start
    if not len(ids):
        return ()
    if not sparse:
        tile = host(rows.take(ids))
        return tuple(map(Probe, np.abs(tile).max(axis=1).tolist(), [np.arange(rows.d)] * len(ids), tile))
    stored = rows.subset(ids)
    starts = host(stored.indptr)
    columns = host(stored.indices).astype(np.int64)
    values = host(stored.data).astype(np.float64)
    if rows.scale is not None:
        values *= np.repeat(host(rows.xp.take(rows.scale, rows.backend.asarray(ids))), np.diff(starts))
    starts = np.unique(starts)  # without empty rows
    peaks = np.maximum.reduceat(np.abs(values), starts[:-1]).tolist()
    parts = (slice(*ends) for ends in pairwise(starts.tolist()))
    return tuple(Probe(peak, columns[part], values[part]) for peak, part in zip(peaks, parts, strict=True))


def least_telling(probes: Sequence[Probe], resolved: float) -> float:
    """The magnitude that sums must resolve to tell the probes apart: `resolved`, unless that falls far short."""
    peaks = np.array([probe.peak for probe in probes])
    keys = _leading_bits(peaks).tolist()
    counts = Counter(keys)
    alike = [probe for probe, key in zip(probes, keys, strict=True) if counts[key] > 1]
    detail = resolved
    while finer := _telling_peaks(alike, detail * SMALL):
        detail = min(finer)
    return min(resolved, detail / SMALL)


def _telling_peaks(probes: list[Probe], limit: float) -> list[float]:
    """Of rows that differ only in their values below `limit`, the largest such value of each."""
    if not probes:
        return []
    sizes = np.abs(np.concatenate([probe.values for probe in probes]))
    if not np.any((sizes < limit) & (sizes > 0)):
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
