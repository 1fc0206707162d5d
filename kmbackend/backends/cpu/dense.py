"""Dense rows on the tuned CPU back end."""

from typing import Any

import numpy as np

from kmbackend.backends.array_api.dense import DenseRows
from kmbackend.backends.cpu.dense_screening import INT16_COLUMNS, choose_screening
from kmbackend.backends.cpu.kernels import dense, dense_screen, medians, nearer, trials
from kmbackend.backends.cpu.kernels.medians import Members
from kmbackend.backends.cpu.rows import CpuRows, as_ids, interleaved
from kmbackend.backends.cpu.runtime.widening import DTYPES
from kmbackend.backends.cpu.screening import Order, Screening
from kmbackend.backends.cpu.state import CpuState
from kmbackend.backends.plain import within
from kmbackend.backends.protocol import Array, BlockState
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.numerics.lazy import cached_property
from kmbackend.numerics.summary import Summary

INTERLEAVED_BYTES = 64 << 20  # the largest float64 copy that seeding makes of its sample
TRIAL_VALUES = 1 << 15  # in an item
NEARER_PAIRS = 16  # for each row; a pass that finds more is made again
PROBES = 31  # rows that show where most of them lie
STRIP_BYTES = 64 << 20


class CpuDenseRows(CpuRows, DenseRows):
    struct: dense.Dense
    value_ns = 0.12
    order: Order | None = None

    def describe(self, **common: Any) -> dense.Dense:
        matrix = np.ascontiguousarray(self.matrix)
        code = DTYPES.index(matrix.dtype)
        row_bytes = self.d * matrix.itemsize
        return dense.Dense(data=matrix.view(np.uint8), dtype=code, row_bytes=row_bytes, pitch=self.d, **common)

    def shift(self) -> np.ndarray:
        return self.matrix[0] * np.float64(1 if self.scale is None else self.scale[0])

    @property
    def _large(self) -> bool:
        """Whether a few rows are much quicker to look at than all."""
        return bool(self.n >= 256 * PROBES or (self.n >= 8 * PROBES and self.n * self.d >= 1 << 19))

    @cached_property
    def _probes(self) -> np.ndarray:
        return self.take(np.arange(PROBES) * (self.n // PROBES))

    @cached_property
    def outline(self) -> Summary:
        """A few rows' summary, unless all have been surveyed."""
        return self.surveyed if "surveyed" in vars(self) or not self._large else self._tile_summary(self._probes)

    def nearest(
        self,
        centers: Array,
        ids: Array | None = None,
        exclude: Array | None = None,
        *,
        runner_up: bool = False,
        limit: float | None = None,
    ) -> Any:
        """A NaN or a huge value leaves its row with no finite bound, so a scan of all rows also checks them."""
        scans_all = ids is None and exclude is None and not runner_up and self._large
        if limit is None or not scans_all or not 0 < self.outline.column_peaks.max() < limit * 2.0**-130:
            return super().nearest(centers, ids, exclude, runner_up=runner_up, limit=limit)
        labels, gaps = self.scan(centers, None, None)
        sound = gaps.min() > -np.inf and (self.scale is None or not np.isnan(self.scale.sum()))
        return labels if sound or within(self, limit) else None

    def _to_rows(self, ids: Array) -> Array:
        return self.tile_of_costs(self.take(ids), None, by_center=True)

    @cached_property
    def _interleaved(self) -> np.ndarray:
        return interleaved(self.take(np.arange(self.n)))

    def trials(self, ids: Array, weights: Array, ceilings: Array) -> tuple[Array, Array] | None:
        if 8 * self.n * self.d > INTERLEAVED_BYTES:
            return None
        (runs, tries) = ids.shape
        span = max(8, min(TRIAL_VALUES // self.d, 4096) // 8 * 8)
        costs = np.empty((runs, tries, self.n))
        sums = np.zeros((-(-self.n // span), runs, tries))
        task = trials.Trials(
            tables=self._interleaved,
            ids=as_ids(ids),
            runs=runs,
            tries=tries,
            weights=np.ascontiguousarray(weights),
            ceilings=np.ascontiguousarray(ceilings),
            span=span,
            costs=costs,
            sums=sums,
        )
        self.backend.threads.run(trials.trials, len(sums), costs.size * (0.3 + 0.04 * self.d), self.struct, task)
        return costs, sums.sum(axis=0)

    def nearer(self, ids: np.ndarray, ceilings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        k = len(ids)
        count = np.zeros(1, np.int64)
        every = np.arange(len(ids), dtype=np.int32)
        # Encoding a long row again takes little beside scoring it, and spares the budget a copy of the sample.
        screening = self.screening(np.array([0, k]), lasting=self.d < INT16_COLUMNS)
        screening.pack(self.take(ids))
        args = self.struct, screening.unranked(), screening.centers, screening.packed
        room = min(k, NEARER_PAIRS) * self.n
        time = self.n * (4 + k * screening.pair_ns)
        while True:
            places = np.empty(room, np.int64)
            costs = np.empty(room)
            task = nearer.Pairs(every=every, ceilings=ceilings, room=room, count=count, places=places, costs=costs)
            self.backend.threads.run(nearer.nearer, -(-self.n // nearer.ROWS), time, *args, task)
            if count[0] <= room:
                order = np.argsort(places[: count[0]])
                return places[order], costs[order]
            room = int(count[0])
            count[0] = 0

    def track(self, offsets: np.ndarray, exact_sum: ExactSum) -> BlockState:
        return CpuState(self, offsets, exact_sum)

    def track_briefly(self, offsets: np.ndarray, exact_sum: ExactSum) -> BlockState:
        return CpuState(self, offsets, exact_sum, lasting=False)

    def screening(self, offsets: np.ndarray, lasting: bool, floats: bool = False) -> Screening:
        return choose_screening(self, offsets, lasting, floats)

    @cached_property
    def screens(self) -> dict[int, dense_screen.DenseScreen]:
        """The encodings that are kept, by mode."""
        return {}

    @cached_property
    def empty_screens(self) -> dict[int, dense_screen.DenseScreen]:
        """Those that hold no rows, and encode each as it is scanned."""
        return {}

    def middle(self) -> np.ndarray:
        """The mean, unless a few huge values have pulled it away from most rows, which would blunt the screen."""
        mean = self.outline.mean
        if not self._large:
            return mean
        probes = self._probes
        middle = np.sort(probes, axis=0)[PROBES // 2]
        spread = np.sort(((probes - middle) ** 2).sum(axis=1))[PROBES // 2]
        return middle if ((mean - middle) ** 2).sum() > 16 * spread else mean

    def medians(self, ids: Array) -> Array:
        out = np.zeros((1, self.d))
        self.member_medians(Members(ids=as_ids(ids), starts=np.array([0, len(ids)])), np.zeros(1, np.int32), out)
        return out[0]

    def member_medians(self, members: Members, clusters: np.ndarray, out: np.ndarray) -> None:
        sizes = np.diff(members.starts)[clusters]
        most = int(sizes.max(initial=1))
        strip = max(
            1, min(medians.STRIP, STRIP_BYTES // (8 * most), self.d * len(clusters) // self.backend.threads.count)
        )
        task = medians.Strips(clusters=clusters, most=most, strip=strip, out=out)
        time = self.d * (2 * int(sizes.sum()) + 100 * len(clusters))
        self.backend.threads.run(medians.medians, len(clusters) * -(-self.d // strip), time, self.struct, members, task)
