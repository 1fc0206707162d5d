"""Fetching the few rows that `numerics.probes` examines."""

import numpy as np

from kmbackend.backends.protocol import Rows
from kmbackend.numerics.probes import BlockProbes

FEWEST_PROBES = 16
MOST_PROBES = 64
PROBE_VALUES = 1 << 17  # long rows get fewer probes


def probe_ids(n: int, d: int) -> np.ndarray:
    """Rows that are spread evenly over the whole input, and so are the same however it is cut into blocks."""
    count = min(n, max(FEWEST_PROBES, min(MOST_PROBES, n // 16, PROBE_VALUES // max(d, 1))))
    return np.arange(count) * n // max(count, 1)


def take_probes(rows: Rows, ids: np.ndarray, sparse: bool) -> tuple[BlockProbes, ...]:
    """Those of the whole input's rows `ids` (ascending) that lie in this block."""
    host = rows.backend.to_host
    ids = ids[ids.searchsorted(rows.start) : ids.searchsorted(rows.start + rows.n)] - rows.start
    if not len(ids):
        return ()
    if not sparse:
        return (BlockProbes(host(rows.take(ids))),)
    stored = rows.subset(ids)
    starts = host(stored.indptr)
    columns = host(stored.indices).astype(np.int64)
    values = host(stored.data).astype(np.float64)
    if rows.scale is not None:
        values *= np.repeat(host(rows.xp.take(rows.scale, rows.backend.asarray(ids))), np.diff(starts))
    return (BlockProbes(values, columns, starts),)
