"""A small seeded job that a card must get right before it is given real rows of the same kind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.cuda.module import FEW_TO_PART
from kmbackend.backends.protocol import Centers, Geometry, Matrix, Rows, Shortlists
from kmbackend.errors import CardError
from kmbackend.numerics.costs import unit_rows
from kmbackend.numerics.exact_sums import ExactSum

Load: TypeAlias = Callable[[Matrix, None, Geometry], Rows]

ROWS = 333  # several blocks of threads, the last of them ragged
COLUMNS = 37
KS = (2, 5, 9, FEW_TO_PART + 3, 3)  # the largest has rows that meet only its fast centers
COPIES = (2, 3, 90)  # of three centers: ties that pairs of teams, a warp and a whole block settle
UPDATES = 3  # after the first
NUDGE = 0.03  # so small a move leaves a run few rows to look at again
ROUNDING = 1e-12  # the values are of order 1


def prove(load: Load, name: str, dtype: np.dtype, sparse: bool, geometry: Geometry) -> None:
    """Raise a CardError unless the card that `load` puts rows on agrees with the reference on the CPU."""
    matrix = _matrix(dtype, sparse)
    expected = _answers(ArrayBackend().load(matrix, None, geometry))
    with checking(name, f"{geometry.metric} job on {'sparse' if sparse else 'dense'} {dtype} rows"):
        found = _answers(load(matrix, None, geometry))
        for what, wanted in expected.items():
            compare(what, found[what], wanted)


@contextmanager
def checking(name: str, job: str) -> Iterator[None]:
    """A card fails by a wrong answer, whether that is compared or first trips up the host's part of the job."""
    try:
        yield
    except (ValueError, IndexError, ArithmeticError) as error:
        raise CardError(
            f"{name} failed its check: in a small {job}, {error}", "Update the driver and CuPy, or use device='cpu'"
        ) from error


def compare(what: str, found: np.ndarray, wanted: np.ndarray) -> None:
    if not np.allclose(found, wanted, rtol=ROUNDING, atol=ROUNDING):
        raise ValueError(f"its {what} differ from the CPU's")


def _matrix(dtype: np.dtype, sparse: bool) -> Matrix:
    """Overlapping groups, so that rows change cluster, with a zero row, and one halfway between the first two."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3, COLUMNS))[np.arange(ROWS) % 3] / 2 + rng.normal(size=(ROWS, COLUMNS))
    values *= rng.random(values.shape) < 0.7
    values[-1] = 0
    values[-2] = (values[0] + values[1]) / 2
    if not sparse:
        return values.astype(dtype)
    from scipy.sparse import csr_array

    return csr_array(values.astype(dtype))


def _disturbed(centers: np.ndarray, geometry: Geometry) -> np.ndarray:
    """The last run's centers move a little, so that it is scored alone. The others trade places, and share a pass."""
    others, last = np.split(centers, [-KS[-1]])
    last = last + NUDGE * (last[::-1] - last)
    return np.concatenate([others[::-1], unit_rows(np, last) if geometry.unit else last])


def _answers(rows: Rows) -> dict[str, np.ndarray]:
    """What a few iterations of some runs come to, in the order in which one step feeds the next."""
    backend = rows.backend
    summary = rows.summary()
    answers = {"column means": summary.mean, "column variances": np.array(summary.scatter / ROWS / COLUMNS)}
    answers["peaks"] = np.append(summary.column_peaks, summary.least_row_peak)
    answers["zero rows"] = np.array(summary.zero_rows)
    centers = Centers.stack(backend, [rows.take(np.arange(k)) for k in KS])
    state = rows.track(centers.offsets, ExactSum.covering(summary, None, wide=True))
    live = backend.asarray(np.ones(len(KS), bool))
    state.assign(centers, live)
    answers["first labels"] = np.array(backend.to_host(state.labels))
    done, _ = state.fast_forward(centers, state.update(centers, live), UPDATES, 0.0)
    for step in range(int(done.min()), UPDATES):
        behind = backend.asarray(done <= step)
        state.assign(centers, behind)
        state.update(centers, behind)
    state.assign(centers, live)
    state.place(centers, 0, _disturbed(backend.to_host(centers.values), rows.geometry))
    state.assign(centers, live)
    answers["centers"] = centers.values
    answers["labels"] = state.labels
    answers["costs"] = rows.costs(centers.values, state.labels)
    answers["summed costs"] = rows.costs(centers.values, state.labels, strip=16)
    labels = np.arange(ROWS) % KS[2]
    values = np.cos(np.arange(ROWS))
    sums = rows.cluster_sums(labels, values, KS[2])
    answers["sums by label"] = np.bincount(labels, values) if sums is None else sums
    answers["predictions"] = rows.nearest(centers.values)
    lists = Shortlists(np.array([0, 1, 4, 2, 3, 5, 6, 7, 8], np.int32), np.array([0, 3, 9]), np.array([0, 30, 50]))
    answers["labels among listed centers"] = rows.nearest_among(centers.of(2), np.arange(50), lists)
    axes = backend.asarray(np.cos(np.arange(KS[1] * COLUMNS)).reshape(KS[1], COLUMNS) / 8)
    answers["sides"] = rows.sides(centers.of(1), axes, state.run_labels(1), np.arange(ROWS))
    for copies in COPIES:
        tied = rows.take(np.arange(3).repeat(copies))
        answers[f"labels among {copies} equal centers"] = rows.nearest(tied, np.arange(9))
    return dict(zip(answers, backend.fetch(*answers.values()), strict=True))
