"""Dense rows on the tuned CPU back end, and the choice of their screen."""

import math
from typing import Any

import numpy as np

from kmbackend.backends.cpu.kernels import coarse, dense, dense_screen, medians, nearer, trials
from kmbackend.backends.cpu.kernels.crew import Job
from kmbackend.backends.cpu.kernels.medians import Members
from kmbackend.backends.cpu.kernels.screen import EPSILON, Chosen, Packed
from kmbackend.backends.cpu.kernels.structs import aligned
from kmbackend.backends.cpu.kernels.tiles import (
    FLOAT_DOT,
    FLOAT_L1,
    HAS_INT16,
    HAS_VNNI,
    INT16_DOT,
    LANES,
    REGISTER,
)
from kmbackend.backends.cpu.kernels.widening import DTYPES
from kmbackend.backends.cpu.rows import CpuRows, as_ids, eight_abreast
from kmbackend.backends.cpu.scanner import Screening, screen_floor, screen_gain
from kmbackend.backends.lazy import cached_property
from kmbackend.backends.protocol import Array
from kmbackend.backends.reference.dense import DenseRows
from kmbackend.backends.summary import Summary

INT16_COLUMNS = 24  # fewer gain nothing from int16
INT16_CENTRES = 48  # for a single pass over float32, fewer do not pay for encoding the rows
INT16_PASSES = 3  # and neither do fewer passes over short rows
SWITCH_NS = 300e3  # nor does less scoring than this, beside the time to set up another screen
LONG_WORDS = 64  # shorter rows are quicker transposed
LONG_CENTRES = 160  # and so are rows that meet more centres than this
COARSE_CENTRES, COARSE_VALUES = 64, 12000  # int8 pays if the centres past the first so many have so many values
COARSE_COLUMNS = 1 << 15  # with more, its sums could overflow
DOUBT_COST = 10  # what int16 saves on this many pairs, one exact cost spends
ABREAST_BYTES = 64 << 20  # the largest float64 copy that seeding makes of its sample
TRIAL_VALUES = 1 << 15  # in an item
NEARER_PAIRS = 16  # for each row; a pass that finds more is made again
PROBES = 31  # rows that show where most of them lie
STRIP_BYTES = 64 << 20


class CpuDenseRows(CpuRows, DenseRows):
    struct: dense.Dense
    value_ns = 0.12

    def describe(self, **common: Any) -> dense.Dense:
        matrix = np.ascontiguousarray(self.matrix)
        code, row_bytes = DTYPES.index(matrix.dtype), self.d * matrix.itemsize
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

    def nearest_within(self, centres: Array, limit: float) -> Array | None:
        """A NaN or a huge value leaves its row with no finite bound, so the survey is needed only after that."""
        if not self._large or not 0 < self.outline.column_peaks.max() < limit * 2.0**-130:
            return super().nearest_within(centres, limit)
        labels, gaps = self.scan(centres, None, None)
        sound = gaps.min() > -np.inf and (self.scale is None or not np.isnan(self.scale.sum()))
        return labels if sound or self.within(limit) else None

    def between(self, ids: Array) -> Array:
        return self.tile_of_costs(self.take(ids), None, by_centre=True)

    @cached_property
    def _abreast(self) -> np.ndarray:
        return eight_abreast(self.take(np.arange(self.n)))

    def trials(self, ids: Array, weights: Array, ceilings: Array) -> tuple[Array, Array]:
        if 8 * self.n * self.d > ABREAST_BYTES:
            return super().trials(ids, weights, ceilings)
        (runs, tries), span = ids.shape, max(8, min(TRIAL_VALUES // self.d, 4096) // 8 * 8)
        costs, sums = np.empty((runs, tries, self.n)), np.zeros((-(-self.n // span), runs, tries))
        task = trials.Trials(
            tables=self._abreast, ids=as_ids(ids), runs=runs, tries=tries, weights=np.ascontiguousarray(weights),
            ceilings=np.ascontiguousarray(ceilings), span=span, costs=costs, sums=sums,
        )  # fmt: skip
        self.backend.threads.run(trials.trials, len(sums), costs.size * (0.3 + 0.04 * self.d), self.struct, task)
        return costs, sums.sum(axis=0)

    def nearer(self, ids: np.ndarray, ceilings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        k, count = len(ids), np.zeros(1, np.int64)
        # Encoding a long row again takes little beside scoring it, and spares the budget a copy of the sample.
        screening, every = (
            self.screening(np.array([0, k]), lasting=self.d < INT16_COLUMNS),
            np.arange(k, dtype=np.int32),
        )
        screening.pack(self.take(ids))
        args = self.struct, screening.unranked(), screening.centres, screening.packed
        room, time = min(k, NEARER_PAIRS) * self.n, self.n * (4 + k * screening.pair_ns)
        while True:
            places, costs = np.empty(room, np.int64), np.empty(room)
            task = nearer.Pairs(
                every=every,
                ceilings=ceilings,
                room=room,
                count=count,
                places=places,
                costs=costs,
            )
            self.backend.threads.run(nearer.nearer, -(-self.n // nearer.ROWS), time, *args, task)
            if count[0] <= room:
                order = np.argsort(places[: count[0]])
                return places[order], costs[order]
            room, count[0] = int(count[0]), 0

    def screening(self, offsets: np.ndarray, lasting: bool, floats: bool = False) -> Screening:
        if self.geometry.metric == "manhattan":
            return DenseScreening(self, offsets, FLOAT_L1, lasting)
        # Float32 rows can be screened as they are, so encoding them has to pay for itself.
        wide = self.d >= 2 * LONG_WORDS
        pays = wide or offsets[-1] >= INT16_CENTRES or self.matrix.dtype != np.float32 or INT16_DOT in self._stored
        if floats or not HAS_INT16 or self.d < INT16_COLUMNS:
            return DenseScreening(self, offsets, FLOAT_DOT, lasting)
        return DenseScreening(self, offsets, INT16_DOT if pays else FLOAT_DOT, lasting, on_trial=not pays)

    @cached_property
    def _stored(self) -> dict[int, dense_screen.DenseScreen]:
        return {}

    def _middle(self) -> np.ndarray:
        """The mean, unless a few huge values have pulled it away from most rows, which would blunt the screen."""
        mean = self.outline.mean
        if not self._large:
            return mean
        probes = self._probes
        middle = np.sort(probes, axis=0)[PROBES // 2]
        spread = np.sort(((probes - middle) ** 2).sum(axis=1))[PROBES // 2]
        return middle if ((mean - middle) ** 2).sum() > 16 * spread else mean

    def encoded(self, mode: int, lasting: bool) -> dense_screen.DenseScreen:
        """The rows as words. They are kept if they will be used again and the budget allows."""
        if mode in self._stored:
            return self._stored[mode]
        n, d, gain = self.n, self.d, screen_gain(self)
        origin, middle, error = aligned((self.struct.buffer,), np.float64, np.zeros), None, 0.0
        origin[:d] = self._middle()
        if self.matrix.dtype == np.float32:  # such rows are moved in float32
            middle = aligned(origin.shape, np.float32)
            middle[:] = origin * gain
            origin[:] = middle.astype(np.float64) / gain
            error = self.geometry.unit * 4 * EPSILON * gain * (math.sqrt(d) if mode == FLOAT_L1 else 1)
        width, vector = ((d + 1) // 2, REGISTER) if mode == INT16_DOT else (d, 8)
        long, stride = mode == INT16_DOT and width >= LONG_WORDS, -(-width // vector) * vector
        rounding = math.sqrt(d / 12) / 40000 if mode == INT16_DOT else d * EPSILON * (1 + 2 * d * EPSILON)
        screen = dense_screen.DenseScreen(
            mode=mode, words=np.empty(0, np.float32), stored=0, row_stride=stride if long else width, width=width,
            stride=stride, long=long, measures=None, raw=False, origin=origin, middle=middle, gain=gain,
            rounding=rounding + 16 * EPSILON, row_rounding=error, floor=screen_floor(self), coarse=0,
            panel=(2 * stride + 9 + -(-d // LANES)) * LANES,
        )  # fmt: skip
        if mode != INT16_DOT and middle is not None:
            words, whole = self.struct.data.view(np.float32), max(0, n - (stride - 1) // d)
            screen = screen.replace(words=words, stored=whole, row_stride=d, raw=True)
        elif lasting and (copy := self.backend.cache(n * screen.row_stride + 8)) is not None:
            measures = np.empty((n, 4), np.float32) if mode == INT16_DOT else None
            screen = screen.replace(words=copy, stored=n, measures=measures)
            self.backend.threads.run(
                dense_screen.encode_rows, -(-n // dense_screen.ENCODE_ROWS), 3 * n * self.row_ns, self.struct, screen
            )
        else:
            return screen
        return self._stored.setdefault(mode, screen)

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


class DenseScreening(Screening):
    rows: CpuDenseRows
    screen: dense_screen.DenseScreen
    partial = small_centres = True

    def __init__(self, rows: CpuDenseRows, offsets: np.ndarray, mode: int, lasting: bool, on_trial: bool = False):
        self.rows, self.offsets, self.screen = rows, offsets, rows.encoded(mode, lasting)
        if mode == INT16_DOT and lasting and not self.screen.stored and rows.matrix.dtype == np.float32:
            self.screen = rows.encoded(FLOAT_DOT, lasting)  # quicker than encoding a row again for each run
        clusters, width = int(offsets[-1]), self.screen.width
        stride, k, least = self.screen.stride, clusters / (len(offsets) - 1), COARSE_CENTRES + COARSE_VALUES // rows.d
        small = small_terms = None
        if self.screen.long and HAS_VNNI and k >= least and rows.d <= COARSE_COLUMNS:
            panel = self.screen.panel
            self.screen = self.screen.replace(coarse=panel, panel=panel + coarse.room(stride))
            small, small_terms = aligned((clusters, stride // 2), np.float32), np.empty((clusters, 4), np.float32)
        elif self.screen.long and k > LONG_CENTRES:
            self.screen = self.screen.replace(long=False)
        words, terms = aligned((clusters, stride), np.float32), np.empty((clusters, 4), np.float32)
        self.packed = Packed(
            words=words, starts=None, terms=terms, bytes=small, byte_terms=small_terms, credit=np.zeros(1, np.int64)
        )
        self.row_bytes, self.pair_ns = 4 * width, 0.05 + width * (0.025 if mode == FLOAT_L1 else 0.01)
        self.row_rounding, self.pack_ns = self.screen.row_rounding, 4 * rows.row_ns
        self.patience = INT16_PASSES * rows.n + SWITCH_NS / (k * self.pair_ns) if on_trial else math.inf
        self.doubt_cost = DOUBT_COST if self.screen.mode == INT16_DOT else 0

    def packing(self, values: np.ndarray, stale: np.ndarray) -> tuple[None, Job]:
        self.centres = self.rows.stack(values)
        return None, Job(
            dense_screen.pack_centres, self.rows.struct, self.screen, self.centres, self.packed, Chosen(items=stale)
        )

    def unranked(self) -> dense_screen.DenseScreen:
        return self.screen.replace(coarse=0)

    def successor(self) -> Screening:
        """Go to int16 once the bounds prove weak; leave it if tight, distant clusters need more digits than it has."""
        return DenseScreening(self.rows, self.offsets, FLOAT_DOT if self.doubt_cost else INT16_DOT, lasting=True)
