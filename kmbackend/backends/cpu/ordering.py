"""The host's side of `kernels/ordering.py`."""

import math
from functools import cache
from typing import Protocol

import numpy as np

from kmbackend.backends.cpu.kernels import ordering
from kmbackend.backends.cpu.kernels.dense_screen import DenseScreen
from kmbackend.backends.cpu.kernels.sifting import BOX_COLUMNS, BOX_ROWS, UNIT_ERROR
from kmbackend.backends.cpu.screening import Order, ScreenedRows

PROBES = 128  # rows that place the grid
SPAN_ROWS = 1 << 16  # rows are ordered within spans of at least so many, so that fetching them stays in the cache
HILBERT_LEVELS = {2: 4, 3: 3, 4: 2, 5: 1, 6: 1}  # in a step, by columns; more would need too large a table
CENTER_ROWS = 128  # and of so many for each center


class OrderedRows(ScreenedRows, Protocol):
    def take(self, ids: np.ndarray) -> np.ndarray: ...


def order_words(count: int) -> int:
    """The 32-bit words that an order of so many rows is kept in."""
    return -(-count // BOX_ROWS) * 2 * BOX_COLUMNS + 2 * count


@cache
def hilbert_steps(d: int, levels: int) -> np.ndarray:
    """A table that turns Morton's curve into Hilbert's, which has no jumps, so many levels at a time.

    An index is a state above the next bits of a Morton code, and its entry the next state above those of the Hilbert
    code. A state is the corner at which the curve enters a cell, and the axis along which it leaves.
    """
    corners = 1 << d
    ranks = np.arange(corners)
    gray = ranks ^ ranks >> 1
    entries = gray[np.maximum(ranks - 1, 0) & ~1]
    turns = np.array([0] + [((rank + 1 & ~1) & -(rank + 1 & ~1)).bit_length() - 1 for rank in range(1, corners)])
    axis, entry, digits = np.indices((d, corners, corners**levels)).reshape(3, -1)
    code = np.zeros_like(digits)
    for level in reversed(range(levels)):
        corner = (digits >> level * d) % corners ^ entry
        rank = np.argsort(gray)[(corner >> axis + 1 | corner << d - axis - 1) % corners]
        entry = entry ^ (entries[rank] << axis + 1 | entries[rank] >> d - axis - 1) % corners
        axis = (axis + turns[rank] + 1) % d
        code = code << d | rank
    return ((axis * corners + entry) << d * levels | code).astype(np.int32)


def _spread(d: int, digits: int) -> np.ndarray:
    """See `Ordering.spread`."""
    steps = np.zeros(24, np.int64)
    steps[:digits] = 1 << np.arange(digits) * d
    return steps.reshape(3, 8) @ (np.arange(256) >> np.arange(8)[:, None] & 1)


def spatial_order(
    rows: OrderedRows, screen: DenseScreen, ids: np.ndarray | None, k: float, memory: np.ndarray
) -> Order:
    """Any order would be right; the better it keeps near rows together, the fewer centers they meet."""
    count = rows.n if ids is None else len(ids)
    shift = count.bit_length()
    levels = HILBERT_LEVELS.get(rows.d, 1)
    digits = min((63 - shift) // rows.d, 24) // levels * levels
    probes = np.arange(PROBES) * count // PROBES
    with np.errstate(all="ignore"):
        low, high = np.sort(rows.take(probes if ids is None else ids[probes]), axis=0)[[2, -3]]
        side = (high - low).max() * 2.0 ** (digits // 4)  # the more digits, the more room for outliers
        corner = (low + high - side) / 2
        per_cell = 2.0**digits / side
    boxes = memory[: -2 * count].reshape(-1, 2 * BOX_COLUMNS)
    places = memory[-2 * count :].view(np.int64)
    task = ordering.Ordering(
        ids=ids,
        count=count,
        keys=places,
        corner=corner,
        per_cell=per_cell,
        last_cell=2.0**digits - 1,
        spread=_spread(rows.d, digits),
        curve=hilbert_steps(rows.d, levels) if rows.d in HILBERT_LEVELS else None,
        step_bits=rows.d * levels,
        code_bits=rows.d * digits,
        place_bits=shift,
        boxes=boxes,
        slack=16 * math.sqrt(screen.floor + (rows.geometry.metric == "cosine") * UNIT_ERROR * screen.gain**2),
    )
    threads = rows.backend.threads
    items = -(-count // ordering.ROWS)
    time = count * (4 + rows.d)
    threads.run(ordering.order_rows, items, time, rows.struct, screen, task)
    span = max(SPAN_ROWS, CENTER_ROWS * k)
    for keys in np.array_split(places, max(1, int(count / span))):
        keys.sort()
    places &= (1 << shift) - 1
    ordered = places if ids is None else ids[places]
    threads.run(ordering.order_rows, items, time, rows.struct, screen, task.replace(ids=ordered, keys=None))
    return Order(places, ordered, boxes)
