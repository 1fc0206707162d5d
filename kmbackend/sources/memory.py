"""The memory plan: how a job's budget, and the memory of its device, are shared out among rows, copies and runs.

Every share is named here. What rows and runs take is the back end's to say (see `backends.memory`).
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kmbackend.backends.memory import ROW_BYTES
from kmbackend.backends.protocol import Backend
from kmbackend.errors import CardError
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.sources.arrays import is_canonical, is_mapped, stored_bytes
from kmbackend.sources.budget import DEFAULT_SHARE, SMALL, budget_for, format_size, free_memory
from kmbackend.sources.shards import Shards
from kmbackend.sources.spill import SpillFile

# Shares of the budget, or of what a device with its own memory has free.
ROWS_SHARE = 1 / 2  # for blocks that stay loaded, and their optional copies
HELD_SHARE = 3 / 4  # for those and the runs together; the rest is for blocks in passing and temporaries
DEVICE_HELD_SHARE = 0.65  # a card's Lloyd states take a third more than the host's, and its pool loses some to gaps
SPARE_SHARE = 1 / 4  # for gathered rows and per-row results
BLOCK_SHARE = 1 / 16  # for one block
SAMPLE_SHARE = 1 / 4  # of what a device has free at the time, for a sample of streamed rows
CROWDED_SHARE = 1 / 3  # with less free, a device has room only for blocks in passing
COMPUTED_SHARE = 1 / 4  # for a Dask array that is computed once and held in this process

# Shares of what is spare.
RESULT_SHARE = 1 / 16  # a larger per-row result goes to a file
CENTERS_SHARE = 1 / 4  # for the centers of finished runs
PIECE_SHARE = 1 / 4  # for rows on their way to a file

# Shares of a Dask worker's memory limit.
CHUNKS_SHARE = 1 / 2  # beyond it, Dask would soon spill the chunks
PAUSE_SHARE = 0.7  # a little over it, Dask pauses the worker

# Bytes for each row.
STATE_BYTES = 12  # what a Lloyd state keeps for each run
PASSING_BYTES = 24  # what a pass takes for each run, in the block that it is on
MEDIAN_ROW_BYTES = 128  # of the budget, at which one block has room for a run and its medians
BLOCK_ROW_BYTES = 1024  # of the budget, for the rows of one block

LARGEST_BLOCK = 256 << 20
MAPPED_BLOCK_GROWTH = 4  # how much larger a block may be if loading it copies nothing
OPEN_MAPS = 128  # each takes a file descriptor
TOTALS_COPIES = 4  # of a run's totals, at the least, when the rows are in blocks
# A device with room only for smaller blocks, and more of them, would spend its time on launches.
SMALL_BLOCK = 1 << 20
MANY_BLOCKS = 1000


def totals_bytes(clusters: int, d: int, limbs: int) -> int:
    """What a Lloyd state keeps for its clusters: their sums, and the centers in the forms that kernels read."""
    return 8 * clusters * d * (limbs + 1)


@dataclass(frozen=True)
class Footprint:
    """What runs take of the memory of a source with many blocks."""

    budget: float  # for one batch
    bounded_rows: int  # the rows that should keep their bounds
    labelled_rows: int  # the rows that keep only a label
    largest_block: int  # in rows
    copies: int  # of the totals

    def share(self, k: int, d: int, limbs: int) -> float:
        label_bytes = 1 if k < 128 else 2
        rows = STATE_BYTES * self.bounded_rows + label_bytes * self.labelled_rows
        return (rows + PASSING_BYTES * self.largest_block + self.copies * totals_bytes(k, d, limbs)) / self.budget


class BlockShares(NamedTuple):
    """What a plan gives to the blocks of one process."""

    resident: int  # how many of the first blocks stay loaded
    footprint: Footprint
    decoded: SpillFile | None  # for the blocks that would otherwise be decoded or converted on every pass
    copies: SpillFile | None  # for the back end's optional copies


class MemoryPlan(ABC):
    """The plan for one job in one process."""

    size: float  # the memory in which the back end works
    held_share: float

    def __init__(self, backend: Backend, host_budget: float, fitting: bool, mapped: float | None):
        self.backend = backend
        self.host_budget = host_budget
        self.fitting = fitting  # whether there will be many passes, which repay writing rows to a file
        self._mapped = mapped

    @property
    def mapped(self) -> float:
        """The bytes of files that may stay mapped: the page cache, or less where mapped pages count against a limit."""
        return free_memory() if self._mapped is None else self._mapped

    @property
    def block_budget(self) -> float:
        """The memory against which blocks are sized."""
        return min(self.host_budget, self.size)

    @property
    def spare(self) -> float:
        """The bytes that a caller may hold beside streamed rows."""
        return SPARE_SHARE * self.block_budget

    @abstractmethod
    def fits_whole(self, table: Any, medians: bool, limited: bool) -> bool:
        """Whether host rows can be one block. `limited` says that the user set the budget."""

    @abstractmethod
    def share_whole(self, table: Any, medians: bool, in_place: bool) -> float:
        """Allow the back end its copies of one block, which may lie on the device already. Returns what is spare."""

    def for_blocks(self) -> "MemoryPlan":
        """The plan for rows that are streamed from now on, which always has a budget."""
        mapped = self.mapped
        host_budget = self.host_budget if self.host_budget < math.inf else DEFAULT_SHARE * mapped
        return plan_memory(self.backend, host_budget, self.fitting, mapped)

    def cut(self, table: Shards) -> list[Shards]:
        """A table as blocks."""
        size = min(BLOCK_SHARE * self.block_budget, LARGEST_BLOCK)
        return table.cut(*self._block_sizes(table, size), most_rows=self.block_budget / BLOCK_ROW_BYTES)

    def share_blocks(self, blocks: list[Shards], d: int, screened: bool) -> BlockShares:
        """Choose the blocks that stay loaded, allow the back end its copies of them, and give the rest to runs.

        `d` is the number of columns in use. `screened` says whether the metric gains from copies.
        """
        decoded = self._open_decoded(blocks)
        resident, taken, mapped = self._count_resident(blocks, d, decoded is not None)
        all_resident = resident == len(blocks)
        copies = None
        if all_resident and screened:
            copies = self._allow_copies(blocks, ROWS_SHARE * self.size - taken, mapped)
        else:
            self.backend.memory.allow(0)
        for_runs = min(self.held_share * self.size - taken - self.backend.memory.allowance, self.host_budget)
        n = sum(map(len, blocks))
        largest = max(map(len, blocks))
        # Where rows stay loaded, a batch is as many runs as can keep their bounds. Where reading them is the cost,
        # it is as many as can keep their labels, so that they share each pass.
        if all_resident:
            footprint = Footprint(for_runs, n, 0, largest, len(blocks) + 2)
        else:
            footprint = Footprint(for_runs, 0, n, largest, TOTALS_COPIES)
        return BlockShares(resident, footprint, decoded, copies)

    def is_crowded(self) -> bool:
        """Whether the device has no more free than blocks in passing need. Several batches may be on it at once."""
        return False

    def budget_needed(self, blocks: list[Shards], center_bytes: float) -> float:
        """A budget that leaves so many bytes to runs, when this one does not."""
        return center_bytes

    def _fits_host(self, table: Any, limited: bool) -> bool:
        if self.host_budget == math.inf:
            return True
        if is_sparse(table) and not isinstance(table, Shards) and not limited:  # it is in memory already
            return True
        size = _host_bytes(table) + self.backend.memory.block(table).optional
        return size <= HELD_SHARE * self.host_budget

    def _open_decoded(self, blocks: list[Shards]) -> SpillFile | None:
        total = sum(block.nbytes for block in blocks)
        copied = sum(block.nbytes + 256 for block in blocks if not block.direct)
        if not self.fitting or copied <= ROWS_SHARE * self.host_budget or total > self.mapped:
            return None
        return SpillFile.open(2 * copied if blocks[0].sparse else copied)

    @abstractmethod
    def _block_sizes(self, table: Shards, size: float) -> tuple[float, float]:
        """The bytes of a block that is copied as it is loaded, at most `size`, and of one that is not."""

    @abstractmethod
    def _count_resident(self, blocks: list[Shards], d: int, spilled: bool) -> tuple[int, float, float]:
        """How many blocks stay loaded, the memory that they take, and what is left of `mapped`."""

    @abstractmethod
    def _allow_copies(self, blocks: list[Shards], room: float, mapped: float) -> SpillFile | None:
        """Let optional copies take `room`, or else a file, which is returned."""


class HostPlan(MemoryPlan):
    """The back end works within the job's budget."""

    held_share = HELD_SHARE

    def __init__(self, backend: Backend, host_budget: float, fitting: bool, mapped: float | None):
        super().__init__(backend, host_budget, fitting, mapped)
        self.size = host_budget

    def fits_whole(self, table: Any, medians: bool, limited: bool) -> bool:
        if self._fits_host(table, limited):
            return True
        if not (medians and _is_read_in_place(table)):
            return False
        # One block gives up some sharing between runs, but its medians need no counting passes.
        cached = not is_mapped(table) or _host_bytes(table) < self.mapped
        return bool(cached and MEDIAN_ROW_BYTES * table.shape[0] <= self.size)

    def share_whole(self, table: Any, medians: bool, in_place: bool) -> float:
        self.backend.memory.allow(ROWS_SHARE * self.size)
        return self.spare

    def budget_needed(self, blocks: list[Shards], center_bytes: float) -> float:
        # A larger budget also keeps more blocks.
        rows = sum(ROW_BYTES * len(block) + 2 * block.nbytes for block in blocks)
        return min(center_bytes / (HELD_SHARE - ROWS_SHARE), (center_bytes + rows) / HELD_SHARE)

    def _block_sizes(self, table: Shards, size: float) -> tuple[float, float]:
        return size, MAPPED_BLOCK_GROWTH * size

    def _count_resident(self, blocks: list[Shards], d: int, spilled: bool) -> tuple[int, float, float]:
        taken = 0.0
        mapped = self.mapped
        maps = 0
        for count, block in enumerate(blocks):
            shard = block.parts[0]
            cost = self.backend.memory.block(block).rows
            if block.sparse:  # its values are also held scaled
                cost += block.nbytes
            if not (block.direct or spilled):
                cost += block.nbytes
            elif shard.paged or not block.direct:
                mapped -= block.nbytes
            maps += block.direct and shard.storage == "mapped"
            if taken + cost > ROWS_SHARE * self.size or mapped < 0 or maps > OPEN_MAPS:
                return count, taken, mapped
            taken += cost
        return len(blocks), taken, mapped

    def _allow_copies(self, blocks: list[Shards], room: float, mapped: float) -> SpillFile | None:
        memory = self.backend.memory
        size = sum(memory.block(block).optional for block in blocks)
        if size <= room:
            memory.allow(size)
            return None
        # Twice the size leaves room for samples; a file takes disk only where it is written.
        spill = SpillFile.open(2 * size) if self.fitting and size <= mapped else None
        memory.allow(0, spill.blank if spill else None)
        return spill


class DevicePlan(MemoryPlan):
    """The back end works in memory of its own, of which `size` was free. The budget bounds only the host's part."""

    held_share = DEVICE_HELD_SHARE

    def __init__(self, backend: Backend, host_budget: float, fitting: bool, mapped: float | None, free: int):
        super().__init__(backend, host_budget, fitting, mapped)
        self.size = free

    def fits_whole(self, table: Any, medians: bool, limited: bool) -> bool:
        if self._loaded_bytes(table, medians) > ROWS_SHARE * self.size:
            return False
        return self._fits_host(table, limited) or _is_read_in_place(table)

    def fits_in_place(self, table: Any, medians: bool) -> bool:
        """Whether there is room to work on rows that lie on the device."""
        return self.backend.memory.block(table, medians).copies <= ROWS_SHARE * self.size

    def fits_sample(self, table: Any, medians: bool) -> bool:
        """Whether there is now room for these rows beside streamed blocks and their runs."""
        return self._loaded_bytes(table, medians) <= SAMPLE_SHARE * self._free_now()

    def share_whole(self, table: Any, medians: bool, in_place: bool) -> float:
        taken = self._loaded_bytes(table, medians) - in_place * stored_bytes(table)
        self.backend.memory.allow(max(ROWS_SHARE * self.size - taken, 0))
        return math.inf

    def is_crowded(self) -> bool:
        return self._free_now() < CROWDED_SHARE * self.size

    def _free_now(self) -> int:
        return self.backend.memory.free() or 0

    def _loaded_bytes(self, table: Any, medians: bool = False) -> int:
        extra = self.backend.memory.block(table, medians)
        return stored_bytes(table) + extra.copies + extra.rows

    def _block_sizes(self, table: Shards, size: float) -> tuple[float, float]:
        loaded = self._loaded_bytes(table)
        share = BLOCK_SHARE * self.size
        if share < SMALL_BLOCK and loaded > MANY_BLOCKS * share:
            raise CardError.out_of_memory(self.backend.name, f"{format_size(max(self.size, 1))} is free")
        size = min(size, share * table.nbytes / loaded)
        return size, size

    def _count_resident(self, blocks: list[Shards], d: int, spilled: bool) -> tuple[int, float, float]:
        taken = 0.0
        for count, block in enumerate(blocks):
            cost = self._loaded_bytes(block) + self.backend.memory.fixed(d)
            if taken + cost > ROWS_SHARE * self.size or self.mapped < 0:
                return count, taken, self.mapped
            taken += cost
        return len(blocks), taken, self.mapped

    def _allow_copies(self, blocks: list[Shards], room: float, mapped: float) -> None:
        self.backend.memory.allow(room)


def plan_memory(backend: Backend, host_budget: float, fitting: bool, mapped: float | None = None) -> MemoryPlan:
    """The plan for a job on this back end. By default, files may stay mapped in all the memory that is free."""
    free = backend.memory.free()
    if free is None:
        return HostPlan(backend, host_budget, fitting, mapped)
    return DevicePlan(backend, host_budget, fitting, mapped, free)


def plan_worker_memory(backend: Backend, memory: Any, fitting: bool, limit: int | None, neighbours: int) -> MemoryPlan:
    """The plan on a Dask worker, given the `memory` option, Dask's limit and the number of workers on its host.

    They share the host's free memory, and each stays under its limit, which counts mapped files too.
    """
    import psutil

    free = free_memory() / neighbours
    if limit:
        free = min(free, PAUSE_SHARE * limit - psutil.Process().memory_info().rss)
    host_budget = max(DEFAULT_SHARE * free, SMALL) if memory is None else budget_for(memory, 0)
    return plan_memory(backend, host_budget, fitting, free - host_budget if limit else free)


def _host_bytes(table: Any) -> int:
    return int(stored_bytes(table) + (ROW_BYTES + PASSING_BYTES) * table.shape[0])


def _is_read_in_place(table: Any) -> bool:
    return isinstance(table, np.ndarray) and is_canonical(table)
