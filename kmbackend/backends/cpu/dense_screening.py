"""The choice and the making of a screen for dense rows."""

import math
from typing import Protocol

import numpy as np

from kmbackend.backends.cpu.kernels import dense_screen, int8_screen
from kmbackend.backends.cpu.kernels.dense import Dense
from kmbackend.backends.cpu.kernels.screen import EPSILON, Chosen, Packed
from kmbackend.backends.cpu.kernels.sifting import BOX_COLUMNS, WIDTH
from kmbackend.backends.cpu.kernels.vectors import Stack
from kmbackend.backends.cpu.ordering import OrderedRows, order_words, spatial_order
from kmbackend.backends.cpu.runtime.structs import aligned
from kmbackend.backends.cpu.runtime.target import HAS_INT16, HAS_VNNI, REGISTER
from kmbackend.backends.cpu.runtime.thread_pool import Job
from kmbackend.backends.cpu.runtime.tiles import FLOAT_DOT, FLOAT_L1, INT16_DOT, LANES
from kmbackend.backends.cpu.screening import Order, Screening, screen_floor, screen_gain

INT16_COLUMNS = 24  # fewer gain nothing from int16
INT16_CENTERS = 48  # for a single pass over float32, fewer do not pay for encoding the rows
INT16_PASSES = 3  # and neither do fewer passes over short rows
SWITCH_NS = 300e3  # nor does less scoring than this, beside the time to set up another screen
LONG_WORDS = 64  # shorter rows are quicker transposed
LONG_CENTERS = 160  # and so are rows that meet more centers than this
INT8_CENTERS = 64  # int8 pays if the centers past the first so many
INT8_VALUES = 12000  # have so many values
SHORT_INT8_CENTERS = 1024  # or, for rows that are not long, if there are so many centers
INT8_COLUMNS = range(48, 1 << 15)  # fewer gain nothing, and with more its sums could overflow
SIFT_CENTERS = 48  # for each column; fewer do not pay for putting the rows in order
SIFT_PAIRS = 4e6  # and neither do fewer pairs of a row and a center
SIFT_ROWS = 2048
SURE_COLUMNS = 4  # with more, sifting spares many centers only if the rows lie in clumps
CACHED_ROWS = 1 << 19
RECHECK_COST = 10  # what int16 saves on this many pairs, one exact cost spends


class ScreenedDenseRows(OrderedRows, Protocol):
    matrix: np.ndarray

    @property
    def struct(self) -> Dense: ...

    @property
    def row_ns(self) -> float: ...

    @property
    def screens(self) -> dict[int, dense_screen.DenseScreen]: ...

    order: Order | None  # of all rows, once it is made

    @property
    def empty_screens(self) -> dict[int, dense_screen.DenseScreen]: ...

    def middle(self) -> np.ndarray: ...

    def stack(self, centers: np.ndarray) -> Stack: ...


def sifting_pays(count: int, d: int, k: float, lasting: bool) -> bool:
    """Whether an order is worth a trial. That takes more centers if rows are slow to fetch, or it is apt to fail."""
    factor = 3 if count > CACHED_ROWS else 2 if d > SURE_COLUMNS else 1
    if not lasting:
        factor *= 8 if d > SURE_COLUMNS else 4
    return count >= SIFT_ROWS and k >= factor * SIFT_CENTERS * d and count * k >= factor * SIFT_PAIRS


def choose_screening(rows: ScreenedDenseRows, offsets: np.ndarray, lasting: bool, floats: bool) -> Screening:
    if rows.geometry.metric == "manhattan":
        return DenseScreening(rows, offsets, FLOAT_L1, lasting)
    # Float32 rows can be screened as they are, so encoding them has to pay for itself.
    wide = rows.d >= 2 * LONG_WORDS
    pays = wide or offsets[-1] >= INT16_CENTERS or rows.matrix.dtype != np.float32 or INT16_DOT in rows.screens
    if floats or not HAS_INT16 or rows.d < INT16_COLUMNS:
        return DenseScreening(rows, offsets, FLOAT_DOT, lasting)
    return DenseScreening(rows, offsets, INT16_DOT if pays else FLOAT_DOT, lasting, on_trial=not pays)


def _encoded(rows: ScreenedDenseRows, mode: int, lasting: bool) -> dense_screen.DenseScreen:
    """The rows as words. They are kept if they will be used again and the budget allows."""
    if mode in rows.screens:
        return rows.screens[mode]
    if mode in rows.empty_screens and not lasting:
        return rows.empty_screens[mode]
    n = rows.n
    d = rows.d
    gain = screen_gain(rows)
    origin = aligned((rows.struct.buffer,), np.float64, np.zeros)
    middle = None
    error = 0.0
    origin[:d] = rows.middle()
    if rows.matrix.dtype == np.float32:  # such rows are moved in float32
        middle = aligned(origin.shape, np.float32)
        middle[:] = origin * gain
        origin[:] = middle.astype(np.float64) / gain
        error = rows.geometry.unit * 4 * EPSILON * gain * (math.sqrt(d) if mode == FLOAT_L1 else 1)
    width = (d + 1) // 2 if mode == INT16_DOT else d
    vector = REGISTER if mode == INT16_DOT else 8
    long = mode == INT16_DOT and width >= LONG_WORDS
    stride = -(-width // vector) * vector
    rounding = math.sqrt(d / 12) / 40000 if mode == INT16_DOT else d * EPSILON * (1 + 2 * d * EPSILON)
    screen = dense_screen.DenseScreen(
        mode=mode,
        words=np.empty(0, np.float32),
        stored=0,
        row_stride=stride if long else width,
        width=width,
        stride=stride,
        long=long,
        measures=None,
        raw=False,
        origin=origin,
        middle=middle,
        gain=gain,
        rounding=rounding + 16 * EPSILON,
        row_rounding=error,
        floor=screen_floor(rows),
        int8_work=0,
        panel=(2 * stride + 9 + -(-d // LANES)) * LANES,
    )
    if mode != INT16_DOT and middle is not None:
        words = rows.struct.data.view(np.float32)
        whole = max(0, n - (stride - 1) // d)
        screen = screen.replace(words=words, stored=whole, row_stride=d, raw=True)
    else:
        copy = rows.backend.memory.reserve(n * screen.row_stride + 8) if lasting else None
        if copy is None:
            return rows.empty_screens.setdefault(mode, screen)
        measures = np.empty((n, 4), np.float32) if mode == INT16_DOT else None
        screen = screen.replace(words=copy, stored=n, measures=measures)
        items = -(-n // dense_screen.ENCODE_ROWS)
        rows.backend.threads.run(dense_screen.encode_rows, items, 3 * n * rows.row_ns, rows.struct, screen)
    return rows.screens.setdefault(mode, screen)


class DenseScreening(Screening):
    rows: ScreenedDenseRows
    screen: dense_screen.DenseScreen
    partial = True
    small_centers = True

    def __init__(self, rows: ScreenedDenseRows, offsets: np.ndarray, mode: int, lasting: bool, on_trial: bool = False):
        self.rows = rows
        self.offsets = offsets
        self.screen = _encoded(rows, mode, lasting)
        if mode == INT16_DOT and lasting and not self.screen.stored and rows.matrix.dtype == np.float32:
            self.screen = _encoded(rows, FLOAT_DOT, lasting)  # quicker than encoding a row again for each run
        clusters = int(offsets[-1])
        width = self.screen.width
        stride = self.screen.stride
        k = clusters / (len(offsets) - 1)
        least = INT8_CENTERS + INT8_VALUES // rows.d if self.screen.long else SHORT_INT8_CENTERS
        padded = self.screen.row_stride == stride or not self.screen.stored
        as_bytes = None
        byte_terms = None
        if self.screen.mode == INT16_DOT and HAS_VNNI and padded and k >= least and rows.d in INT8_COLUMNS:
            panel = self.screen.panel
            self.screen = self.screen.replace(int8_work=panel, panel=panel + int8_screen.working_floats(stride))
            as_bytes = aligned((clusters, stride // 2), np.float32)
            byte_terms = np.empty((clusters, 4), np.float32)
        elif self.screen.long and k > LONG_CENTERS:
            self.screen = self.screen.replace(long=False)
        words = aligned((clusters, stride), np.float32)
        terms = np.empty((clusters, 4), np.float32)
        self._lasting = lasting
        self._k = k
        sifts = rows.d <= BOX_COLUMNS and sifting_pays(rows.n, rows.d, k, lasting)
        self.packed = Packed(
            words=words,
            starts=None,
            terms=terms,
            columns=np.zeros((rows.d, clusters + WIDTH), np.float32) if sifts else None,
            pitch=clusters + WIDTH,
            bytes=as_bytes,
            byte_terms=byte_terms,
            int8_misses_left=np.zeros(1, np.int64),
        )
        self.row_bytes = 4 * width
        self.pair_ns = 0.05 + width * (0.025 if mode == FLOAT_L1 else 0.01)
        self.row_rounding = self.screen.row_rounding
        self.pack_ns = 4 * rows.row_ns
        self.patience = INT16_PASSES * rows.n + SWITCH_NS / (k * self.pair_ns) if on_trial else math.inf
        self.recheck_cost = RECHECK_COST if self.screen.mode == INT16_DOT else 0

    def packing(self, values: np.ndarray, stale: np.ndarray) -> tuple[None, Job]:
        self.centers = self.rows.stack(values)
        chosen = Chosen(items=stale)
        return None, Job(dense_screen.pack_centers, self.rows.struct, self.screen, self.centers, self.packed, chosen)

    def order(self, ids: np.ndarray | None = None) -> Order | None:
        rows = self.rows
        count = rows.n if ids is None else len(ids)
        if self.packed.columns is None or not sifting_pays(count, rows.d, self._k, self._lasting):
            return None
        if ids is None and rows.order:
            return rows.order
        if ids is not None or not self._lasting:
            return spatial_order(rows, self.screen, ids, self._k, aligned((order_words(count),), np.float32))
        memory = rows.backend.memory.reserve(order_words(count))
        rows.order = None if memory is None else spatial_order(rows, self.screen, None, self._k, memory)
        return rows.order

    def unranked(self) -> dense_screen.DenseScreen:
        return self.screen.replace(int8_work=0)

    def successor(self) -> Screening:
        """Go to int16 once the bounds prove weak; leave it if tight, distant clusters need more digits than it has."""
        return DenseScreening(self.rows, self.offsets, FLOAT_DOT if self.recheck_cost else INT16_DOT, lasting=True)
