"""The float16 screen on tensor cores, which goes ahead of the float32 one (see kernels/tensor_screen.cu)."""

import os
import weakref

import numpy as np

from kmbackend.backends.cuda.kernel_rows import KernelRows
from kmbackend.backends.cuda.module import RECHECK, Kernels, TensorVariant
from kmbackend.backends.cuda.screen import Screen
from kmbackend.backends.protocol import Array

SWITCH = "KMB_TENSOR_CORES"
OLDEST_CARD = 75  # compute capability
FEWEST_COLUMNS = 16  # shorter rows would be mostly padding, and their centers lie too close for float16
FEWEST_PRODUCTS = 1 << 28  # in a pass; for less, the float32 screen is done in the time of the extra launches
FEWEST_ONE_PASS_CENTERS = 128  # for fewer, a single pass does not repay the copy
READ_COST = 8  # in scores, by estimate: of reading a row from the cache, beyond the strips that are summed at once


def worth_it(rows: KernelRows, pairs: int, in_all: float) -> bool:
    """Whether a screen of so many pairs of a row and a center should start on tensor cores.

    `in_all` is how many pairs the float16 copy is known to serve.
    """
    if rows.kernels.variant.sparse or rows.geometry.metric == "manhattan" or rows.d < FEWEST_COLUMNS:
        return False
    if pairs * rows.d < FEWEST_PRODUCTS or in_all < FEWEST_ONE_PASS_CENTERS * rows.n:
        return False
    return os.environ.get(SWITCH) != "0" and int(rows.floats.device.compute_capability) >= OLDEST_CARD


class HalfRows:
    """A float16 copy of the rows in their frame, with each one's squared length and rounding error."""

    def __init__(self, rows: KernelRows, variant: TensorVariant):
        xp = rows.xp
        frame = rows.frame
        self.variant = variant
        self.kernels = Kernels(variant, rows.kernels.function, rows.kernels.array_type)
        self.chunks = variant.chunks(rows.d)
        self.pairs = xp.empty((rows.n, self.chunks * variant.chunk_columns // 2), dtype=np.uint32)
        self.sizes = xp.empty(rows.n, dtype=np.float32)
        self.errors = xp.empty(rows.n, dtype=np.float32)
        view = (frame.shift, frame.scale, frame.largest_size, self.chunks)
        self.kernels.threads("halve_rows", 4 * rows.n, *rows.arguments, rows.n, *view, *self.arrays)

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.pairs, self.sizes, self.errors

    @classmethod
    def if_room(cls, rows: KernelRows) -> "HalfRows | None":
        """The copy only saves time, so it is made only from the back end's spare bytes."""
        variant = TensorVariant.for_width(rows.kernels.variant.value, rows.d)
        size = rows.n * (2 * variant.chunks(rows.d) * variant.chunk_columns + 8)
        if not rows.backend.memory.claim(size):
            return None
        copy = cls(rows, variant)
        weakref.finalize(copy, rows.backend.memory.release, size)
        return copy


class TensorScreen:
    """Gives a screen's verdicts in float16, and lists the rows that are worth a look in float32."""

    def __init__(self, halves: HalfRows, rows: KernelRows, offsets: np.ndarray, count: int):
        self.halves = halves
        variant = halves.variant
        self.read_cost = 8 * variant.strips_at_once + READ_COST
        self.strips = int(np.sum(-(-np.diff(offsets) // 8))) + variant.strips  # a stage may begin at the last one
        self.stages = rows.backend.zeros(8 * self.strips * halves.pairs.shape[1], np.uint32)
        self.bias = rows.backend.zeros(8 * self.strips, np.float32)
        self.centers = rows.xp.empty((int(offsets[-1]), 2), dtype=np.float32)
        self.doubtful = rows.xp.empty((len(offsets) - 1, count), dtype=np.int32)
        self.passes = 0

    def pack(self, screen: Screen, packing: tuple) -> None:
        halves = self.halves
        view = (screen.lifts, screen.rows.frame.largest_size, halves.chunks, self.strips)
        runs = (screen.offsets, screen.run_of, screen.run_plans)
        threads = max(32 * screen.clusters, len(screen.panels) // 4)
        halves.kernels.threads("halve_centers", threads, *packing, *view, *runs, self.stages, self.bias, self.centers)

    def label(self, screen: Screen, ids: Array | None) -> None:
        halves = self.halves
        rows = screen.rows
        scale = rows.scale if rows.geometry.metric == "cosine" else None
        self.passes += 1
        halves.kernels.threads(
            "tensor_screen",
            screen.threads,
            *screen.due,
            ids,
            scale,
            rows.frame.row_errors,
            rows.frame.largest_size,
            halves.chunks,
            *halves.arrays,
            self.strips,
            self.stages,
            self.bias,
            self.centers,
            screen.lineup,
            screen.run_plans,
            *screen.verdicts,
            self.passes % RECHECK,
            self.doubtful,
            screen.doubtful_rows,
        )
