"""CSR rows on the tuned CPU back end, and their screen."""

from typing import Any

import numpy as np

from kmbackend.backends.array_api.sparse import CANCELLED, SparseRows
from kmbackend.backends.cpu.kernels import sparse, sparse_screen
from kmbackend.backends.cpu.kernels.screen import SLAB, Chosen, Packed
from kmbackend.backends.cpu.kernels.vectors import Stack
from kmbackend.backends.cpu.rows import CpuRows, as_ids
from kmbackend.backends.cpu.runtime.structs import aligned
from kmbackend.backends.cpu.runtime.thread_pool import Job
from kmbackend.backends.cpu.runtime.tiles import LANES
from kmbackend.backends.cpu.screening import Screening, screen_floor, screen_gain
from kmbackend.backends.cpu.state import CpuState
from kmbackend.backends.protocol import Array, BlockState
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.numerics.lazy import cached_property
from kmbackend.numerics.summary import Summary


class CpuSparseRows(CpuRows, SparseRows):
    value_ns = 1.0

    def describe(self, **common: Any) -> sparse.Sparse:
        matrix = self.matrix
        data = np.ascontiguousarray(self.matrix.data)
        return sparse.Sparse(
            starts=np.ascontiguousarray(matrix.indptr, np.int64),
            columns=np.ascontiguousarray(matrix.indices, np.int32),
            singles=data if data.dtype == np.float32 else None,
            doubles=None if data.dtype == np.float32 else data.astype(np.float64, copy=False),
            pitch=0,
            **common,
        )

    def summary(self) -> Summary:
        found = self.surveyed
        cancelled = found.scatter < CANCELLED * self.n * float(np.sum(found.mean**2))
        return SparseRows.summary(self) if cancelled else found

    def take(self, ids: Array) -> Array:
        rows = np.zeros((len(ids), self.d))
        matrix = self.matrix
        for row, i in zip(rows, np.asarray(ids).tolist(), strict=True):
            span = slice(matrix.indptr[i], matrix.indptr[i + 1])
            row[matrix.indices[span]] = matrix.data[span] * np.float64(1 if self.scale is None else self.scale[i])
        return rows

    def blank_stack(self, centers: Array) -> Stack:
        values = np.ascontiguousarray(centers, np.float64)
        count = len(centers)
        return Stack(values=values, count=count, origin=np.ones(count), filled=np.zeros(count, np.int64))

    def stack(self, centers: Array) -> Stack:
        stack = self.blank_stack(centers)
        if self.geometry.metric != "cosine":
            every = Chosen(items=np.arange(stack.count, dtype=np.int32))
            time = stack.count * self.d * 0.4
            self.backend.threads.run(sparse.measure_centers, stack.count, time, self.struct, stack, every)
        return stack

    @cached_property
    def _pairs(self) -> sparse.Pairs:
        columns = self.matrix.tocsc()
        values = columns.data * (np.float64(1) if self.scale is None else self.scale.take(columns.indices))
        return sparse.Pairs(
            starts=columns.indptr.astype(np.int64),
            rows=columns.indices.astype(np.int32, copy=False),
            values=values,
            origin=None if self.geometry.metric == "cosine" else self.origin,
        )

    def _to_rows(self, ids: Array) -> Array:
        wanted = sparse.Wanted(ids=as_ids(ids), out=np.empty((len(ids), self.n)))
        time = wanted.out.size * (1 + 0.05 * self.width)
        self.backend.threads.run(sparse.between, len(ids), time, self.struct, self._pairs, wanted)
        return wanted.out

    @cached_property
    def encoded(self) -> sparse_screen.SparseScreen:
        values = np.empty(self.matrix.nnz, np.float32)
        measures = np.empty(self.n, np.float32)
        screen = sparse_screen.SparseScreen(
            values=values, measures=measures, gain=screen_gain(self), floor=screen_floor(self), panel=(SLAB + 2) * LANES
        )
        items = -(-self.n // sparse_screen.ENCODE_ROWS)
        self.backend.threads.run(sparse_screen.encode_rows, items, self.n * self.row_ns, self.struct, screen)
        return screen

    def track(self, offsets: np.ndarray, exact_sum: ExactSum) -> BlockState:
        return CpuState(self, offsets, exact_sum)

    def screening(self, offsets: np.ndarray, lasting: bool, floats: bool = False) -> Screening:
        return SparseScreening(self, offsets, lasting)


class SparseScreening(Screening):
    rows: CpuSparseRows
    screen: sparse_screen.SparseScreen
    partial = False
    small_centers = False

    def __init__(self, rows: CpuSparseRows, offsets: np.ndarray, lasting: bool):
        self.rows = rows
        self.offsets = offsets.astype(np.int64)
        self.screen = rows.encoded
        # A state's cosine centers have unit length, so they need no measuring.
        self._measured = not (lasting and rows.geometry.metric == "cosine")
        self._run_of = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        sizes = [-(-rows.d * sparse_screen.table_width.py_func(k) // 16) * 16 for k in np.diff(offsets).tolist()]
        words = aligned((sum(sizes),), np.float32)
        terms = np.empty((int(offsets[-1]), 4), np.float32)
        self.packed = Packed(
            words=words,
            starts=np.cumsum([0, *sizes]),
            terms=terms,
            columns=None,
            pitch=0,
            bytes=None,
            byte_terms=None,
            int8_misses_left=None,
        )
        self.row_bytes = 8 * rows.width
        self.pair_ns = 0.05 + 0.05 * rows.width
        self.pack_items = -(-rows.d // sparse_screen.PACK_TERMS)
        self.pack_ns = 0.4 * rows.d

    def packing(self, values: np.ndarray, stale: np.ndarray) -> tuple[Job | None, Job]:
        rows = self.rows.struct
        runs = sparse_screen.Runs(offsets=self.offsets, run_of=self._run_of, stale=stale)
        self.centers = self.rows.blank_stack(values)
        measure = Job(sparse.measure_centers, rows, self.centers, Chosen(items=stale)) if self._measured else None
        return measure, Job(sparse_screen.pack_centers, rows, self.screen, self.centers, self.packed, runs)
