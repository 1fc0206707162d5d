"""The host's side of `kernels/blend.py`."""

from typing import Protocol

import numpy as np

from kmbackend.backends.blending import forget
from kmbackend.backends.cpu.kernels import blend
from kmbackend.backends.cpu.kernels.dense import AHEAD_BYTES
from kmbackend.backends.cpu.kernels.vectors import Stack
from kmbackend.backends.cpu.screening import ScreenedRows
from kmbackend.backends.protocol import Averages
from kmbackend.numerics.exact_sums import ExactSum

ITEMS_PER_THREAD = 8
COLUMN_NS = 1.5  # to renew one column of a cluster's averages


class BlendedRows(ScreenedRows, Protocol):
    @property
    def row_ns(self) -> float: ...

    def blank_stack(self, centers: np.ndarray) -> Stack: ...


def blend_rows(rows: BlendedRows, averages: Averages, labels: np.ndarray, ids: np.ndarray, exact_sum: ExactSum) -> None:
    forget(np, averages)
    k = len(averages.centers)
    threads = rows.backend.threads
    keys = (labels + 1).astype(np.min_scalar_type(k))  # NumPy sorts short integers by radix
    starts = np.bincount(keys, minlength=k + 1).cumsum()
    work = (starts - starts[0]) * (3 * rows.row_ns) + np.arange(k + 1) * (COLUMN_NS * rows.d)
    used = threads.worth(work[-1])
    items = 1 if used == 1 else min(k, ITEMS_PER_THREAD * used)
    shares = work.searchsorted(np.arange(items + 1) * (work[-1] / items))
    shares[-1] = k
    task = blend.Blend(
        centers=averages.centers,
        sizes=averages.sizes,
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
        constants=exact_sum.values,
        weight_constants=exact_sum.weights,
    )
    ends = rows.blank_stack(np.empty((2 * items, rows.d)))
    threads.run(blend.blend, items, work[-1], rows.struct, ends, task)
