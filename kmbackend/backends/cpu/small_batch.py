"""Labelling a few rows, as a service does, in less time than opening a back end takes."""

import numpy as np

from kmbackend.backends.cpu.kernels.small_batch import nearest_directly
from kmbackend.backends.cpu.runtime.widening import DTYPES
from kmbackend.backends.protocol import Geometry
from kmbackend.numerics.metrics import COSTS

MOST_TERMS = 1 << 21  # rows times centers times columns, where a pair counts for some columns more
PAIR_TERMS = 32
_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
_DOUBLE = np.dtype(np.float64)


def small_batch_labels(geometry: Geometry, rows: np.ndarray, centers: np.ndarray) -> np.ndarray | None:
    """As `Rows.nearest`, for two 2-D arrays; None unless they are small, C-ordered, alike and unremarkable."""
    n, d = rows.shape
    k, width = centers.shape
    code = _CODES.get(rows.dtype)
    if code is None or d != width or not 0 < n * k * (d + PAIR_TERMS) <= MOST_TERMS:
        return None
    if not (rows.flags.c_contiguous and centers.flags.c_contiguous and centers.dtype == _DOUBLE):
        return None
    labels = np.empty(n, np.int32)
    metric = COSTS.index(geometry.metric)
    return labels if nearest_directly(id(rows), code, n, d, id(centers), k, metric, geometry.unit, id(labels)) else None
