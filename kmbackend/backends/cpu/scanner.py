"""Running the assignment kernel: the screen that it needs, the plan of a pass, and the state that it keeps."""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from kmbackend.backends.cpu.kernels import assign
from kmbackend.backends.cpu.kernels.layouts import AnyScreen
from kmbackend.backends.cpu.kernels.plan import FRESH, Plan
from kmbackend.backends.cpu.kernels.screen import FLOOR, Packed
from kmbackend.backends.cpu.kernels.structs import aligned
from kmbackend.backends.cpu.kernels.vectors import Stack

if TYPE_CHECKING:
    from kmbackend.backends.cpu.rows import CpuRows

TILE_BYTES = 1 << 20
TILE_NS = 20e6


def screen_gain(rows: "CpuRows") -> float:
    """A power of two that brings the values to at most about 1."""
    return 2.0 ** min(-math.frexp(rows.outline.column_peaks.max())[1], 100)


def screen_floor(rows: "CpuRows") -> float:
    """The error that any score may have. Under cosine, rows and centres have unit length only to within rounding."""
    return FLOOR + (rows.geometry.metric == "cosine") * (rows.d + 8) * 2.0**-50 * screen_gain(rows) ** 2


class Screening(ABC):
    """Rows and the centres of some runs, in the form that is screened."""

    offsets: np.ndarray
    screen: AnyScreen
    packed: Packed
    centres: Stack
    panel: int  # floats of working memory
    row_bytes: int
    row_rounding = 0.0  # the error of a row that is not in proportion to its distance from the screen's origin
    pair_ns: float  # the time to score a row against a centre
    small_centres: bool  # whether all runs' centres fit the cache beside a tile of rows
    partial: bool  # whether it can score just some of a run's centres

    @abstractmethod
    def pack(self, values: np.ndarray, stale: np.ndarray) -> None:
        """Take in these centres, of which those listed have changed."""

    def review(self, scanned: np.ndarray, doubts: np.ndarray) -> "Screening":
        """The screening for the next pass, given each run's tallies of the last."""
        return self


class Scanner:
    def __init__(self, rows: "CpuRows", screening: Screening):
        self.rows, self.screening, offsets = rows, screening, screening.offsets.astype(np.int64)
        self.ks = np.diff(offsets)
        runs, clusters = len(self.ks), int(offsets[-1])
        self.plan = Plan(
            offsets=offsets,
            runs=runs,
            largest=self.ks.max(),
            together=runs if screening.small_centres else 1,
            action=np.zeros(runs, np.int32),
            every=np.arange(clusters, dtype=np.int32),
            fast=np.empty(clusters, np.int32),
            fast_count=np.zeros(runs, np.int32),
            meters=np.zeros((clusters, 4), np.float32),
            reach=np.zeros(17 + clusters, np.float32),
            tallies=np.zeros((runs, 8), np.int64),
        )

    def row_ns(self, k: float) -> float:
        return 4 + (k + 4) * self.screening.pair_ns

    def state(self, runs: int, ids: np.ndarray | None = None, barred: np.ndarray | None = None) -> assign.State:
        count = self.rows.n if ids is None else len(ids)
        shape = (runs, -(-count // 64) * 64)
        # A tile fits the cache, is over quickly, and leaves several for each thread.
        limits = TILE_BYTES / self.screening.row_bytes, TILE_NS / self.row_ns(self.ks.sum())
        tile = min(*limits, max(count / (6 * self.rows.backend.threads.count), 256), 16384)
        labels = aligned(shape, np.int32)
        labels.fill(-1)
        return assign.State(
            ids=ids,
            barred=barred,
            count=count,
            stride=shape[1],
            tile=max(64, int(tile) // 64 * 64),
            panel=self.screening.panel,
            labels=labels,
            earlier=np.empty(shape, np.int32),
            moved=np.empty((runs, shape[1] // 64), np.int64),
            lower=np.empty(shape, np.float32),
            gap=aligned(shape, np.float32),
        )

    def run(self, plan: Plan, state: assign.State, nanoseconds: float) -> None:
        screening, items = self.screening, -(-state.count // state.tile) * -(-plan.runs // plan.together)
        args = self.rows.struct, screening.screen, screening.centres, screening.packed, plan, state
        self.rows.backend.threads.run(assign.assign, items, nanoseconds, *args)

    def once(self, run: int, ids: np.ndarray | None, barred: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """One run's nearest centres, by stacked index, with no bounds used; and each row's `gap`."""
        state = self.state(1, ids, None if barred is None else np.ascontiguousarray(barred, np.int32))
        action = np.zeros(len(self.ks), np.int32)
        action[run] = FRESH
        idle = {"action": action, "fast_count": np.zeros_like(action), "tallies": np.zeros_like(self.plan.tallies)}
        # A stride of 0 lets this run, whichever it is, use the state's only part.
        alone = state.replace(stride=0)
        self.run(self.plan.replace(**idle), alone, state.count * self.row_ns(self.ks[run]))
        return state.labels[0, : state.count], state.gap[0, : state.count]
