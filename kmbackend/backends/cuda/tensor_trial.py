"""The trial that the tensor screen must pass on a card, once for each width of row, before a job relies on it."""

import math
import time
from collections.abc import Callable
from typing import Any, TypeAlias

import cupy
import numpy as np

from kmbackend.backends.cuda.kernel_rows import KernelRows
from kmbackend.backends.cuda.module import TensorVariant
from kmbackend.backends.cuda.screen import Live, Screen
from kmbackend.backends.cuda.tensor import HalfRows, TensorScreen
from kmbackend.backends.protocol import Geometry

DISTINCT_ROWS = 509  # repeated, so that each meets many lanes and blocks, and the host has little to work out
MOST_ROWS = 100_003  # several times as many blocks as a card runs at once
MOST_VALUES = 1 << 24
CENTER_VALUES = 1 << 16  # enough work to time
FEWEST_CENTERS = 131
FEW_CENTERS = 5, 11  # of the other two runs
FEW_ROWS = 0.03  # the share that the first needs
MOVED_EVERY = 7
VALUE_BYTES = 16  # the trial's rows, their copy and its results
SLACK = 2.0**-6  # of a row's distance: a lead that is understated by more shows scores outside their bound
TIMINGS = 3
RETRY_SECONDS = 20  # after losing on time, which may only show that the card was busy

Kind: TypeAlias = tuple[int, TensorVariant, int]  # a card, a compilation, and the chunks in a row

_passed: set[Kind] = set()
_barred_until: dict[Kind, float] = {}
_faulty: set[int] = set()


def trusted(rows: KernelRows) -> bool:
    """Whether the tensor screen is right and quicker for such rows on their card. False if there is no room to try."""
    backend = rows.backend
    d = rows.d
    variant = TensorVariant.for_width(rows.kernels.variant.value, d)
    kind = backend.device, variant, variant.chunks(d)
    if backend.device in _faulty or time.monotonic() < _barred_until.get(kind, -math.inf):
        return False
    if kind not in _passed:
        n = min(MOST_ROWS, max(MOST_VALUES // d, DISTINCT_ROWS))
        if VALUE_BYTES * n * d > backend.memory.allowance:
            return False
        screen, tensor, right = _trial(backend, variant, rows.floats.dtype, n, d)
        if right and _is_quicker(screen, tensor):
            _passed.add(kind)
        else:
            _barred_until[kind] = time.monotonic() + (RETRY_SECONDS if right else math.inf)
    return kind in _passed


def distrust(card: int) -> None:
    """Keep the tensor screen off this card from now on."""
    _faulty.add(card)


def _trial(backend: Any, variant: TensorVariant, dtype: np.dtype, n: int, d: int) -> tuple[Screen, TensorScreen, bool]:
    """Passes of three runs, and whether they were right. The screen keeps the plan of the last, to be timed."""
    rng = np.random.default_rng(0)
    distinct = _points(rng, DISTINCT_ROWS, d).astype(dtype)
    runs = [_points(rng, k, d) for k in (*FEW_CENTERS, max(CENTER_VALUES // d + 3, FEWEST_CENTERS))]
    copies = np.arange(n) % DISTINCT_ROWS
    rows = backend.load(backend.xp.take(backend.asarray(distinct), backend.asarray(copies), axis=0), None, Geometry())
    offsets = np.cumsum([0, *map(len, runs)])
    screen = Screen(rows, offsets, n)
    tensor = TensorScreen(HalfRows(rows, variant), rows, offsets, n)
    screen.tensor = tensor
    centers = np.concatenate(runs)
    unlabelled = np.full((len(runs), n), -1, np.int32)

    def checked(values: np.ndarray, labels: np.ndarray, needed: np.ndarray, slack: float) -> np.ndarray | None:
        """The labels after a pass with the centers moved to `values`; None if one that is needed is wrong."""
        paths = np.linalg.norm(values - centers, axis=1) * (1 + 2.0**-40)
        screen.prepare(backend.asarray(values), backend.asarray(paths), Live(), backend.asarray(labels))
        tensor.label(screen, None)
        found, keys, drifts = backend.fetch(screen.found, screen.keys, screen.drifts)
        found = np.maximum(found, -1)
        for run, ids in enumerate(map(np.flatnonzero, needed)):
            truth = _two_nearest(distinct, values[offsets[run] : offsets[run + 1]])
            nearest, distances, true_leads = (each[copies[ids]] for each in truth)
            proved = found[run, ids] >= 0
            if np.any(proved & (found[run, ids] != offsets[run] + nearest)):
                return None
            leads = (keys[run, ids].astype(np.float64) - drifts[offsets[run] + nearest, 1]) / rows.frame.scale
            leads = np.where(proved, leads, 0)
            if not np.all((leads <= true_leads) & (leads >= true_leads - slack * distances)):
                return None
        return found

    # A few centers jump, so that most rows of the largest run meet only those.
    needed = np.ones(unlabelled.shape, bool)
    moved = centers.copy()
    moved[::MOVED_EVERY] = _points(rng, len(moved[::MOVED_EVERY]), d)
    screen.remember()
    labels = checked(centers, unlabelled, needed, SLACK)
    if labels is None or checked(moved, labels, needed, math.inf) is None:
        return screen, tensor, False
    # The first run needs only a few rows, and so is scored alone.
    needed[0] = rng.random(n) < FEW_ROWS
    screen.remember()
    screen.keys = backend.asarray(np.where(needed, -np.inf, np.inf).astype(np.float32))
    return screen, tensor, checked(centers, unlabelled, needed, SLACK) is not None


def _is_quicker(screen: Screen, tensor: TensorScreen) -> bool:
    """The two take turns, so that other work on the card is likely to slow both."""

    def in_float16() -> None:
        screen.doubtful_rows.fill(0)
        tensor.label(screen, None)

    def in_float32() -> None:
        screen.label_in_float32(None, None)

    first, second = np.min([(_seconds(in_float16), _seconds(in_float32)) for _ in range(TIMINGS)], axis=0)
    return bool(first < second)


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
    stream.synchronize()
    began = time.perf_counter()
    launch()
    stream.synchronize()
    return time.perf_counter() - began
