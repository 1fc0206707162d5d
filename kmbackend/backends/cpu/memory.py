"""What rows and runs take on the tuned CPU back end."""

from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels.sparse_screen import table_width
from kmbackend.backends.cpu.runtime.structs import aligned
from kmbackend.backends.memory import BlockBytes, MemoryModel
from kmbackend.numerics.sparsity import is_sparse

SPARSE_BATCH_BYTES = 12 << 20  # so that a batch's sums and centers stay in the cache


class CpuMemory(MemoryModel):
    def block(self, table: Any, medians: bool = False) -> BlockBytes:
        """Dense rows are screened by a 16-bit copy, in which long rows are padded to whole registers."""
        plain = super().block(table, medians)
        if is_sparse(table):
            return plain
        n, d = table.shape
        padding = -d % (32 if d >= 64 else 2)
        return BlockBytes(plain.rows, optional=2 * n * (d + padding) + 128)

    def run(self, rows: Any, k: int, limbs: int) -> int:
        centers_by_column = 4 * rows.d * table_width.py_func(k) if is_sparse(rows.matrix) else 0
        return super().run(rows, k, limbs) + centers_by_column

    def batch(self, rows: Any) -> int:
        return SPARSE_BATCH_BYTES if is_sparse(rows.matrix) else self.working_bytes

    def reserve(self, words: int) -> np.ndarray | None:
        """Room for a screening copy, in memory or else in a file, if there is any."""
        if self.claim(4 * words):
            return aligned((words,), np.float32)
        found = self.overflow(4 * words) if self.overflow else None
        return None if found is None else found.view(np.float32)
