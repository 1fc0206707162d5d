"""The medians of every cluster of a batch, from columns that are sorted once (see kernels/medians.cu)."""

import numpy as np

from kmbackend.backends.cuda.kernel_rows import KernelRows
from kmbackend.backends.cuda.screen import Screen
from kmbackend.backends.protocol import Array, Totals
from kmbackend.numerics.chunking import spans


class SortedColumns:
    """For each column, the rows that store a value in it, by ascending value: `order[starts[j]:starts[j + 1]]`."""

    def __init__(self, rows: KernelRows):
        self.order, self.starts = _sort_sparse(rows) if rows.kernels.variant.sparse else _sort_dense(rows)

    def medians(
        self, screen: Screen, labels: Array, totals: Totals, constants: Array, centers: Array, live: Array
    ) -> Array:
        """The stacked centers, with the medians of the live runs' clusters in place of those that have weight."""
        rows = screen.rows
        limbs = totals.exact_sum.limbs
        sides = rows.backend.zeros((screen.clusters, 2, limbs, rows.d))
        fresh = rows.xp.empty_like(centers)
        fresh[...] = centers  # unlike `copy`, it is no launch
        members = (*rows.arguments, rows.n, labels, screen.runs, live)
        weighing = (rows.sample_weight, constants, limbs, sides)
        rows.kernels.tasks("weigh_sides", rows.n, screen.runs, *members, centers, *weighing)
        # Nearly every sparse coordinate stays at zero, so there a warp checks 32 at a time.
        batch = 32 if rows.kernels.variant.sparse else 1
        columns = (*rows.arguments, rows.n, self.order, self.starts)
        clusters = (labels, screen.clusters, screen.run_of, live)
        weights = (rows.sample_weight, sides, totals.cluster_weights, limbs)
        threads = 32 * screen.clusters * -(-rows.d // batch)
        rows.kernels.threads("median_centers", threads, *columns, *clusters, *weights, batch, fresh)
        return fresh


def _sort_dense(rows: KernelRows) -> tuple[Array, Array]:
    xp = rows.xp
    n = rows.n
    order = xp.empty((rows.d, n), dtype=np.int32)
    for part in spans(rows.d, n, rows.backend.memory.tile):
        keys = xp.empty((part.stop - part.start, n))
        rows.kernels.threads("sort_keys", keys.size, *rows.arguments, n, part.start, len(keys), keys, None)
        order[part] = xp.argsort(keys, axis=1)
    return order, xp.arange(rows.d + 1, dtype=np.int64) * n


def _sort_sparse(rows: KernelRows) -> tuple[Array, Array]:
    xp = rows.xp
    count = len(rows.floats)
    keys = xp.empty(count)
    owners = xp.empty(count, dtype=np.int32)
    rows.kernels.threads("sort_keys", 32 * rows.n, *rows.arguments, rows.n, 0, 0, keys, owners)
    by_value = xp.argsort(keys)
    del keys
    by_column = xp.argsort(xp.take(rows.structure[0], by_value), stable=True)
    starts = rows.backend.asarray(np.append(0, np.cumsum(rows.columns[1].astype(np.int64))))
    return xp.take(owners, xp.take(by_value, by_column)), starts
