"""The blocks of one process, under a memory budget. Those that fit stay loaded; the rest are read on each pass."""

import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from kmbackend.backends.protocol import Backend, Geometry, Matrix, Rows
from kmbackend.backends.transfer import gpu_index, to_host
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.sources.columns import narrow
from kmbackend.sources.memory import MemoryPlan
from kmbackend.sources.shards import Shard, Shards
from kmbackend.sources.source import cut_arguments

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Segment:
    """Consecutive rows of the input."""

    start: int
    table: Shards
    weights: np.ndarray | None


@dataclass(eq=False)
class Block:
    start: int
    table: Shards
    weights: np.ndarray | None
    resident: bool = False
    spilled: Matrix | None = None  # its rows in the file of decoded blocks
    rows: Rows | None = None

    @property
    def n(self) -> int:
        return len(self.table)


class BlockCache:
    def __init__(self, plan: MemoryPlan, geometry: Geometry, segments: list[Segment], columns: np.ndarray | None):
        self.plan = plan
        self.backend = plan.backend
        self.geometry = geometry
        self.columns = columns
        self.d = segments[0].table.shape[1] if columns is None else len(columns)
        self.blocks = [block for segment in segments for block in self._cut(segment)]
        tables = [block.table for block in self.blocks]
        self._shares = plan.share_blocks(tables, self.d, screened=geometry.metric != "manhattan")
        self.footprint = self._shares.footprint
        for block in self.blocks[: self._shares.resident]:
            block.resident = True
        self._reader = ThreadPoolExecutor(1, "kmbackend-reader")
        self._ahead: dict[int, Future[Matrix]] = {}
        self._passing: Block | None = None

    def _cut(self, segment: Segment) -> list[Block]:
        blocks = []
        top = 0
        for table in self.plan.cut(within_reach(segment.table, self.backend)):
            weights = None if segment.weights is None else segment.weights[top : top + len(table)]
            blocks.append(Block(segment.start + top, table, weights))
            top += len(table)
        return blocks

    def rows(self, index: int) -> Rows:
        """A block, loaded. Meanwhile the next one is read, and copied to the device."""
        block = self.blocks[index]
        if block.rows is None:
            if self._passing:
                self._passing.rows = None
            self._passing = None if block.resident else block
            ready = self._ahead.pop(index, None)
            self._drain()
            matrix = ready.result() if ready else self._fetch(block)
            block.rows = self.backend.load(matrix, block.weights, self.geometry, block.start)
        following = self.blocks[index + 1 : index + 2]
        if following and following[0].rows is None and not self._ahead:
            self._ahead[index + 1] = self._reader.submit(self._fetch, following[0])
        return block.rows

    def _drain(self) -> None:
        """Wait for a read that is no longer wanted. Its error, if any, comes again when the block is."""
        while self._ahead:
            self._ahead.popitem()[1].exception()

    def _fetch(self, block: Block) -> Matrix:
        matrix = block.spilled
        if matrix is None:
            with self.backend.active():  # the rows may be on its card
                matrix = narrow(block.table.load(), self.columns)
            if gpu_index(matrix) is not None:
                return matrix
            if self._shares.decoded and not block.table.direct:
                matrix = block.spilled = self._shares.decoded.put(matrix)
        return self.backend.stage(matrix)

    def map(self, function: Callable[..., T], *args: Any) -> list[tuple[int, T]]:
        """Each block's first row number, and `function(rows, *args)`."""
        return [
            (block.start, function(self.rows(index), *cut_arguments(args, block.start, block.n)))
            for index, block in enumerate(self.blocks)
        ]

    def stored(self, ids: np.ndarray) -> list[tuple[int, Matrix]]:
        """Those of the given rows (ascending) that are here, block by block, on the host."""
        found = []
        for block in self.blocks:
            first, last = np.searchsorted(ids, [block.start, block.start + block.n])
            if first < last:
                found.append((block.start, self._take(block, ids[first:last] - block.start)))
        return found

    def _take(self, block: Block, ids: np.ndarray) -> Matrix:
        if block.rows is not None and _is_on_host(block.rows.matrix):
            return block.rows.subset(ids)
        return narrow(block.table[ids], self.columns) if block.spilled is None else block.spilled[ids]

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)
        self.blocks.clear()
        for spill in filter(None, (self._shares.decoded, self._shares.copies)):
            spill.close()


def _is_on_host(matrix: Matrix) -> bool:
    return isinstance(matrix.data if is_sparse(matrix) else matrix, np.ndarray)


def within_reach(table: Shards, backend: Backend) -> Shards:
    """The table with any rows that lie on a card other than the back end's read by way of the host."""
    if "cupy" not in sys.modules:
        return table

    def reachable(shard: Shard) -> Shard:
        if shard.storage == "encoded":
            return replace(shard, read=partial(_read_for, backend.device, shard.read))
        if shard.storage == "held" and gpu_index(shard.read()) not in (None, backend.device):
            return replace(shard, read=Shard.holding(to_host(shard.read())).read)
        return shard

    return Shards(map(reachable, table.parts), table.shape[1], table.dtype)


def _read_for(card: int | None, read: Callable[[], Any]) -> Any:
    rows = read()
    return rows if gpu_index(rows) in (None, card) else to_host(rows)
