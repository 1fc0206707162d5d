"""Fetching the few rows that `numerics.probes` examines."""

from itertools import pairwise

import numpy as np

from kmbackend.backends.protocol import Rows
from kmbackend.numerics.probes import Probe

FEWEST_PROBES = 16
MOST_PROBES = 64
PROBE_VALUES = 1 << 17  # long rows get fewer probes


def probe_ids(n: int, d: int) -> np.ndarray:
    """Rows that are spread evenly over the whole input, and so are the same however it is cut into blocks."""
    count = min(n, max(FEWEST_PROBES, min(MOST_PROBES, n // 16, PROBE_VALUES // max(d, 1))))
    return np.arange(count) * n // max(count, 1)


def take_probes(rows: Rows, ids: np.ndarray, sparse: bool) -> tuple[Probe, ...]:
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
