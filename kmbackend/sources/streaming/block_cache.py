"""The blocks of one process, under a memory budget. Those that fit stay loaded; the rest are read on each pass."""

import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from kmbackend.backends.backend import Backend
from kmbackend.backends.protocol import Geometry, Matrix, Rows
from kmbackend.backends.transfer import gpu_index, to_host
from kmbackend.errors import CardError
from kmbackend.sources.arrays import stored_bytes
from kmbackend.sources.budget import LARGEST_BLOCK, ROW_BYTES, Footprint, format_size, screening_bytes
from kmbackend.sources.columns import narrow
from kmbackend.sources.shards import Shard, Shards
from kmbackend.sources.source import cut_arguments
from kmbackend.sources.spill import SpillFile

T = TypeVar("T")

OPEN_MAPS = 128  # each takes a file descriptor
# A card with room only for smaller blocks, and more of them, would spend its time on launches.
SMALL_BLOCK = 1 << 20
MANY_BLOCKS = 1000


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
    spooled: Matrix | None = None
    rows: Rows | None = None

    @property
    def n(self) -> int:
        return len(self.table)


@dataclass(frozen=True)
class Limits:
    """The bytes that a shelf may use."""

    memory: float  # of the process's own
    mapped: float  # of files that stay mapped: the page cache, or less where mapped pages count against a limit
    revisited: bool  # whether the job makes many passes, which repays decoding the rows once into a spool


class BlockCache:
    """Of the budget, up to half keeps blocks, a quarter is for blocks in passing, and the rest is for runs."""

    def __init__(
        self, backend: Backend, geometry: Geometry, segments: list[Segment], columns: np.ndarray | None, limits: Limits
    ):
        self.backend = backend
        self.geometry = geometry
        self.columns = columns
        self.d = segments[0].table.shape[1] if columns is None else len(columns)
        self._room = room = backend.room()
        memory = limits.memory if room is None else min(limits.memory, room)
        self.blocks = [block for segment in segments for block in self._cut(segment, memory)]
        self._spool = self._open_spool(limits) if limits.revisited else None
        self.budget = budget = memory if room is None else room
        self._copies: SpillFile | None = None
        taken, mapped = self._settle(budget / 2, limits.mapped)
        taken += self._allow_copies(budget / 2 - taken, mapped if limits.revisited else 0)
        # A card's trackers take a third more than the host's, and its memory pool loses some to gaps.
        self.batch = min((0.75 if room is None else 0.65) * budget - taken, limits.memory)
        self.spare = memory / 4
        self._reader = ThreadPoolExecutor(1, "kmbackend-reader")
        self._ahead: dict[int, Future[Matrix]] = {}
        self._passing: Block | None = None

    def _cut(self, segment: Segment, memory: float) -> list[Block]:
        whole = within_reach(segment.table, self.backend)
        size = min(memory / 16, LARGEST_BLOCK)
        direct_size = 4 * size
        if self._room is not None:
            loaded = card_bytes(whole, self.backend)
            share = self._room / 16
            if share < SMALL_BLOCK and loaded > MANY_BLOCKS * share:
                raise CardError.out_of_memory(self.backend.name, f"{format_size(max(self._room, 1))} is free")
            size = direct_size = min(size, share * whole.nbytes / loaded)
        blocks = []
        top = 0
        for table in whole.cut(size, direct_size, most_rows=memory / 1024):
            weights = None if segment.weights is None else segment.weights[top : top + len(table)]
            blocks.append(Block(segment.start + top, table, weights))
            top += len(table)
        return blocks

    def _open_spool(self, limits: Limits) -> SpillFile | None:
        """A file for the blocks that would otherwise be decoded or converted on every pass."""
        total = sum(block.table.nbytes for block in self.blocks)
        copied = sum(block.table.nbytes + 256 for block in self.blocks if not block.table.direct)
        if copied <= limits.memory / 2 or total > limits.mapped:
            return None
        return SpillFile.open(2 * copied if self.blocks[0].table.sparse else copied)

    def _settle(self, budget: float, mapped: float) -> tuple[float, float]:
        """Choose the blocks that stay loaded. Returns the memory that they take, and what is left of `mapped`."""
        taken = 0.0
        maps = 0
        for block in self.blocks:
            table = block.table
            shard = block.table.parts[0]
            in_place = self._room is None and (table.direct or self._spool is not None)
            cost = ROW_BYTES * block.n + table.nbytes * ((not in_place) + table.sparse)  # sparse values are also scaled
            if self._room is not None:
                cost = card_bytes(table, self.backend) + self.backend.tracker_bytes(self.d)
            if in_place:
                maps += table.direct and shard.storage == "mapped"
                mapped -= table.nbytes if shard.paged or not table.direct else 0
            if taken + cost > budget or mapped < 0 or maps > OPEN_MAPS:
                break
            block.resident = True
            taken = taken + cost
        return taken, mapped

    def _allow_copies(self, budget: float, mapped: float) -> float:
        """Say where the back end may keep its screening copies of dense rows. Returns the memory that they take."""
        wanted = self.blocks[-1].resident and self.geometry.metric != "manhattan"
        if self._room is not None:
            self.backend.cache_bytes = budget if wanted else 0
            return self.backend.cache_bytes
        size = sum(screening_bytes(block.table) for block in self.blocks)
        self.backend.cache_bytes = size if wanted and size <= budget else 0
        # Twice the size leaves room for samples; a file takes disk only where it is written.
        if wanted and budget < size <= mapped and (spill := SpillFile.open(2 * size)):
            self._copies = spill
            self.backend.cache_file = spill.blank
        return self.backend.cache_bytes

    @property
    def footprint(self) -> Footprint:
        """Where rows stay loaded, a wave is as many runs as can keep their bounds. Where reading them is the cost,
        it is as many as can keep their labels, so that they share each pass."""
        n = sum(block.n for block in self.blocks)
        largest = max(block.n for block in self.blocks)
        if self.blocks[-1].resident:
            return Footprint(self.batch, n, 0, largest, len(self.blocks) + 2)
        return Footprint(self.batch, 0, n, largest, 4)

    @property
    def crowded(self) -> bool:
        """Whether a card has no more free than blocks in passing need. Several waves may be on it at once."""
        return self._room is not None and (self.backend.room() or 0) < self._room / 3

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
        matrix = block.spooled
        if matrix is None:
            with self.backend.active():  # the rows may be on its card
                matrix = narrow(block.table.load(), self.columns)
            if gpu_index(matrix) is not None:
                return matrix
            if self._spool and not block.table.direct:
                matrix = block.spooled = self._spool.put(matrix)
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
        if block.rows is not None and self.backend.name == "cpu":
            return block.rows.subset(ids)
        return narrow(block.table[ids], self.columns) if block.spooled is None else block.spooled[ids]

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)
        self.blocks.clear()
        for spill in filter(None, (self._spool, self._copies)):
            spill.close()


def card_bytes(table: Any, backend: Backend, medians: bool = False) -> int:
    """What a table takes on a card as one block. `medians` says that a tracker will find those of the block itself."""
    return int(stored_bytes(table) + backend.copy_bytes(table, medians) + backend.row_bytes(medians) * table.shape[0])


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
