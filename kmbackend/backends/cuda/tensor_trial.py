"""The trial that the tensor screen must pass on a card, once for each width of row, before a job relies on it."""

import time
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from kmbackend.backends.cuda.kernel_rows import KernelRows
from kmbackend.backends.cuda.module import ACTIVE_ROWS, DOUBTFUL_ROWS, TensorVariant
from kmbackend.backends.cuda.screen import Screen
from kmbackend.backends.cuda.tensor import HalfRows, TensorScreen
from kmbackend.backends.protocol import Geometry

DISTINCT_ROWS = 509  # repeated, so that each meets many lanes and blocks, and the host has little to work out
MOST_ROWS = 100_003  # several times as many blocks as a card runs at once
MOST_VALUES = 1 << 24
CENTER_VALUES = 1 << 16  # enough work to time
FEWEST_CENTERS = 131
VALUE_BYTES = 16  # the trial's rows, their copy and its results
SLACK = 2.0**-6  # of a row's distance: a lead that is understated by more shows scores outside their bound
TIMINGS = 3

_passed: dict[tuple[int, TensorVariant], bool] = {}
_faulty: set[int] = set()


def trusted(rows: KernelRows) -> bool:
    """Whether the tensor screen is right and quicker for such rows on their card. False if there is no room to try."""
    backend = rows.backend
    d = rows.d
    kind = backend.device, TensorVariant.for_width(rows.kernels.variant.value, d)
    if backend.device in _faulty:
        return False
    if kind not in _passed:
        n = min(MOST_ROWS, max(MOST_VALUES // d, DISTINCT_ROWS))
        if VALUE_BYTES * n * d > backend.memory.allowance:
            return False
        _passed[kind] = _trial(backend, kind[1], rows.floats.dtype, n, d)
    return _passed[kind]


def distrust(card: int) -> None:
    """Keep the tensor screen off this card from now on."""
    _faulty.add(card)


def _trial(backend: Any, variant: TensorVariant, dtype: np.dtype, n: int, d: int) -> bool:
    rng = np.random.default_rng(0)
    distinct = _points(rng, DISTINCT_ROWS, d).astype(dtype)
    centers = _points(rng, max(CENTER_VALUES // d + 3, FEWEST_CENTERS), d)
    copies = np.arange(n) % DISTINCT_ROWS
    rows = backend.load(backend.asarray(distinct)[backend.asarray(copies)], None, Geometry())
    offsets = np.array([0, len(centers)])
    screen = Screen(rows, offsets, n)
    screen.remember()
    tensor = TensorScreen(HalfRows(rows, variant), rows, offsets, n)
    screen.tensor = tensor
    unlabelled = backend.zeros((1, n), np.int32) - 1
    screen.prepare(backend.asarray(centers), backend.zeros(len(centers)), backend.asarray([True]), unlabelled)
    tensor.label(screen, None)
    labels = backend.to_host(screen.found[0])
    leads = backend.to_host(screen.leads(0, screen.found[0]))
    nearest, distances, true_leads = (each[copies] for each in _two_nearest(distinct, centers))
    proved = labels >= 0
    least_leads = true_leads - SLACK * distances
    if np.any(labels[proved] != nearest[proved]) or np.any(leads > true_leads):
        return False
    if np.any(np.where(proved, leads, 0) < least_leads):
        return False

    def in_float16() -> None:
        screen.counts[DOUBTFUL_ROWS] = 0
        tensor.label(screen, None)

    def in_float32() -> None:
        screen.label_in_float32(screen.slots(screen.active, ACTIVE_ROWS), None, None, None)

    return _seconds(in_float16) < _seconds(in_float32)


def _points(rng: np.random.Generator, count: int, d: int) -> np.ndarray:
    """A third have one sign throughout and a third the other, so that some sums only grow, and others cancel."""
    points = rng.normal(size=(count, d))
    points[0::3] = np.abs(points[0::3])
    points[1::3] = -np.abs(points[1::3])
    return points


def _two_nearest(rows: np.ndarray, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's nearest center, its distance, and how much farther the runner-up is."""
    rows = rows.astype(np.float64)
    squares = np.sum(rows**2, axis=1)[:, None] + np.sum(centers**2, axis=1) - 2 * rows @ centers.T
    first, second = np.sqrt(np.partition(squares, 1)[:, :2]).T
    return squares.argmin(axis=1), first, second - first


def _seconds(launch: Callable[[], None]) -> float:
    stream = cupy.cuda.get_current_stream()
    times = []
    for _ in range(TIMINGS):
        stream.synchronize()
        began = time.perf_counter()
        launch()
        stream.synchronize()
        times.append(time.perf_counter() - began)
    return min(times)
