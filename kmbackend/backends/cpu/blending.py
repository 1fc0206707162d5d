"""The host's side of `kernels/blend.py`."""

from typing import Protocol

import numpy as np

from kmbackend.backends.cpu.kernels import blend
from kmbackend.backends.cpu.kernels.dense import AHEAD_BYTES
from kmbackend.backends.cpu.kernels.vectors import Stack
from kmbackend.backends.cpu.runtime.structs import aligned
from kmbackend.backends.cpu.screening import ScreenedRows
from kmbackend.backends.protocol import Averages
from kmbackend.numerics.exact_sums import ExactSum

ITEMS_PER_THREAD = 8
COLUMN_NS = 1.5  # to renew one column of a cluster's averages


class BlendedRows(ScreenedRows, Protocol):
    @property
    def row_ns(self) -> float: ...

    def blank_stack(self, centers: np.ndarray) -> Stack: ...


def _shares(work: np.ndarray, items: int) -> np.ndarray:
    """Where to cut the clusters into equal items, from the work that lies before each one and before their end."""
    shares = work.searchsorted(work[0] + np.arange(items + 1) * ((work[-1] - work[0]) / items))
    shares[-1] = len(work) - 1
    return shares


def blend_rows(rows: BlendedRows, averages: Averages, labels: np.ndarray, ids: np.ndarray, exact_sum: ExactSum) -> None:
    k = len(averages.centers)
    threads = rows.backend.threads
    keys = (labels + 1).astype(np.min_scalar_type(k))  # NumPy sorts short integers by radix
    starts = np.bincount(keys, minlength=k + 1).cumsum()
    row_ns = 3 * rows.row_ns
    cluster_ns = COLUMN_NS * rows.d
    time = len(ids) * row_ns + k * cluster_ns
    used = threads.worth(time)
    items = 1 if used == 1 else min(k, ITEMS_PER_THREAD * used)
    shares = np.array([0, k]) if items == 1 else _shares(starts * row_ns + np.arange(k + 1) * cluster_ns, items)
    task = blend.Blend(
        centers=averages.centers,
        sizes=averages.sizes,
        spans=averages.spans,
        decay=averages.decay,
        floor=averages.floor,
        span=averages.span,
        boost=averages.boost,
        axes=averages.axes,
        means=averages.means,
        mean_sizes=averages.mean_sizes,
        ids=ids.take(keys.argsort(kind="stable")),
        starts=starts,
        count=len(ids),
        lead=1 + min(AHEAD_BYTES // (4 * rows.d), 15),
        shares=shares,
        limbs=exact_sum.limbs,
        side=-(-exact_sum.limbs * (rows.d + 1) // 8) * 8,
        constants=exact_sum.values,
        weight_constants=exact_sum.weights,
    )
    ends = rows.blank_stack(aligned((2 * items, rows.d), np.float64))
    threads.run(blend.blend, items, time, rows.struct, ends, task)
