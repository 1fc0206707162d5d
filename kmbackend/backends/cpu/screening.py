"""What the dense and the sparse screen offer, and need. `kernels/screen.py` has their arithmetic."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from kmbackend.backends.cpu.kernels.layouts import AnyRows, AnyScreen
from kmbackend.backends.cpu.kernels.screen import FLOOR, Packed
from kmbackend.backends.cpu.kernels.vectors import Stack
from kmbackend.backends.cpu.memory import CpuMemory
from kmbackend.backends.cpu.runtime.thread_pool import Job
from kmbackend.backends.cpu.threads import Threads
from kmbackend.backends.protocol import Array, Geometry
from kmbackend.numerics.summary import Summary


class Resources(Protocol):
    """What kernels need of the back end."""

    @property
    def threads(self) -> Threads: ...

    @property
    def memory(self) -> CpuMemory: ...


class ScreenedRows(Protocol):
    """What a screen needs of a block of rows."""

    n: int
    d: int
    geometry: Geometry

    @property
    def backend(self) -> Resources: ...

    @property
    def struct(self) -> AnyRows: ...

    @property
    def outline(self) -> Summary: ...


class Order(NamedTuple):
    """Rows in an order that keeps near ones together."""

    places: np.ndarray  # among those that were asked for
    ids: np.ndarray
    boxes: np.ndarray  # see `kernels/sifting.py`


def screen_gain(rows: ScreenedRows) -> float:
    """A power of two that brings the values to at most about 1."""
    return 2.0 ** min(-math.frexp(rows.outline.column_peaks.max())[1], 100)


def screen_floor(rows: ScreenedRows) -> float:
    """The error that any score may have. Under cosine, rows and centers have unit length only to within rounding."""
    return FLOOR + (rows.geometry.metric == "cosine") * (rows.d + 8) * 2.0**-50 * screen_gain(rows) ** 2


class Screening(ABC):
    """Rows and the centers of some runs, in the form that is screened."""

    rows: ScreenedRows
    offsets: np.ndarray
    screen: AnyScreen
    packed: Packed
    centers: Stack
    row_bytes: int
    row_rounding = 0.0  # the error of a row that is not in proportion to its distance from the screen's origin
    pair_ns: float  # the time to score a row against a center
    small_centers: bool  # whether all runs' centers fit the cache beside a tile of rows
    partial: bool  # whether it can score just some of a run's centers
    pack_items = 1  # for each center
    pack_ns: float
    # A lasting screen gives way to its successor after so many rows, or if close calls cost too many pairs each.
    patience = math.inf
    recheck_cost = 0

    @abstractmethod
    def packing(self, values: np.ndarray, stale: np.ndarray) -> tuple[Job | None, Job]:
        """Take in these centers. The jobs measure, if need be, and then pack the first so many of `stale`."""

    def pack(self, values: Array) -> None:
        """Take in and pack these centers."""
        self.packer(values)()

    def packer(self, values: Array) -> Callable[[], None]:
        """Take in these centers. The result packs them as they then are."""
        k = len(values)
        threads = self.rows.backend.threads
        measure, pack = self.packing(np.ascontiguousarray(values, np.float64), np.arange(k, dtype=np.int32))

        def run() -> None:
            if measure:
                threads.share(measure, k, k * self.pack_ns)
            threads.share(pack, k * self.pack_items, k * self.pack_ns)

        return run

    def order(self, ids: np.ndarray | None = None) -> Order | None:
        """An order for these rows, if sifting the centers is likely to pay."""
        return None

    def unranked(self) -> AnyScreen:
        """The screen for uses that need good scores for more than each row's best center."""
        return self.screen

    def successor(self) -> "Screening":
        return self
