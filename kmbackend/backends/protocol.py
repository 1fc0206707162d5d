"""What a back end does: it loads blocks of rows, on which it has a few operations and the two steps of Lloyd's loop.

A *cost* is a row's term in the objective: the squared Euclidean distance, the L1 distance, or one minus the
cosine (never below 0). Costs are float64. To make them the same bytes on every back end, the terms of a dense
row are added as NumPy adds up to 128 numbers, 128 columns at a time, and those of a sparse row from left to right,
without fused multiply-adds. Anything narrower or reordered may only screen.

Array arguments may be on the host or on the device; array results are on the device.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from kmbackend.backends.executor import Executor
from kmbackend.backends.memory import MemoryModel
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.numerics.lazy import cached_property
from kmbackend.numerics.metrics import Center, Cost
from kmbackend.numerics.summary import Summary

Array: TypeAlias = Any  # of the back end's array library
Matrix: TypeAlias = Any  # a C-ordered 2-D array, or CSR with sorted, distinct indices and floating-point values
T = TypeVar("T")


@dataclass(frozen=True)
class Geometry:
    """How rows are compared and how a cluster is summed up."""

    metric: Cost = "euclidean"
    center: Center = "mean"
    unit: bool = False  # rows count as scaled to unit L2 length; always true for cosine


class TwoNearest(NamedTuple):
    """Each row's two cheapest centers, and its unweighted costs there. With one center, the runner-up is -1."""

    labels: Array
    runners_up: Array
    costs: Array
    runner_up_costs: Array


class Shortlists(NamedTuple):
    """Lists of centers, and the rows that meet each. The arrays are on the host."""

    members: np.ndarray  # int32 center indices, ascending within each list
    starts: np.ndarray  # list g is `members[starts[g]:starts[g + 1]]`, and is not empty if it has rows
    row_starts: np.ndarray  # its rows are `ids[row_starts[g]:row_starts[g + 1]]`; it may have none


class Backend(ABC):
    """A device and the kernels that run on it, for the length of one fit."""

    name: str  # "cpu", "cuda:N" or a plug-in's
    xp: Any = np  # the array-API namespace
    device: Any = None  # the `device` argument of its functions
    takes_sparse = True  # if not, a job on sparse rows runs on the CPU
    executor = Executor()

    @cached_property
    def memory(self) -> MemoryModel:
        """What rows and runs take here."""
        return MemoryModel()

    @abstractmethod
    def load(self, matrix: Matrix, weights: np.ndarray | None, geometry: Geometry, start: int = 0) -> "Rows":
        """Put a block on the device. `start` is the index of its first row in the whole input."""

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray: ...

    def asarray(self, array: Array, dtype: Any = None) -> Array:
        """The array on the device, copied only if it must be."""
        return self.xp.asarray(array, dtype=dtype, device=self.device)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return self.xp.zeros(shape, dtype=dtype or self.xp.float64, device=self.device)

    def read_rows(self, array: Array, ids: np.ndarray) -> np.ndarray:
        """`array[ids]`, as a new array on the host."""
        return self.to_host(self.xp.take(array, self.asarray(ids), axis=0))

    def write_rows(self, array: Array, ids: np.ndarray, values: np.ndarray) -> None:
        """`array[ids] = values`, for distinct ids. The array API has no such assignment."""
        whole = np.array(self.to_host(array))
        whole[ids] = values
        array[...] = self.asarray(whole)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    def close(self) -> None:  # noqa: B027 (most back ends hold nothing)
        """Release threads and other resources."""

    # Optional, for a device that has queues and memory of its own.

    def active(self) -> AbstractContextManager[Any]:
        """A context for this thread's work on the device, in which the device's failures are CardErrors."""
        return nullcontext()

    def stage(self, matrix: Matrix) -> Matrix:
        """Start a host block on its way to the device, for `load`. It is called from a background thread."""
        return matrix

    def fetch(self, *arrays: Array) -> list[np.ndarray]:
        """`to_host` of each, with one wait for the device."""
        return [self.to_host(array) for array in arrays]

    def for_work(self, products: float) -> "Backend":
        """Where to load a few points, to do so much work on them and bring the result to the host."""
        return self

    # Optional shortcuts that spare the host a wait or many launches. None and False mean that nothing was done.

    def greedy(
        self, rows: "Rows", weights: Array, borrowed: Array | None, uniform: np.ndarray, tie: float
    ) -> tuple[Array, Array] | None:
        """See `engine.seeding.seeder.one_by_one`."""
        return None

    def batch_table(self, n: int, stride: int, offsets: np.ndarray) -> Array | None:
        """For each `sources.batch.Batch` of a pass, its row of every group. The last may lie beyond the `n` rows."""
        return None

    def blend(self, averages: "Averages", totals: "Totals", cosine: bool) -> bool:
        """See `backends.blending.blend`."""
        return False

    def move_centers(self, metric: Cost, averages: "Averages", rule: "MoveRule") -> bool:
        """See `engine.search.center_moves.move_centers`, with every center as a candidate."""
        return False


class Rows(ABC):
    """A block of rows on a device. Every operation sees them scaled to unit length if the geometry says so.

    Where `ids` is given, an operation covers only those rows, in that order, and its per-row arguments and results
    have that length. The label -1 means no cluster; it is what a zero row gets under cosine.
    """

    def __init__(self, backend: Backend, matrix: Matrix, weights: Array | None, geometry: Geometry, start: int):
        self.backend = backend
        self.matrix = matrix
        self.geometry = geometry
        self.start = start
        self.xp = backend.xp
        self.n, self.d = matrix.shape
        self.sample_weight = None if weights is None else backend.asarray(weights, self.xp.float64)

    @property
    @abstractmethod
    def scale(self) -> Array | None:
        """What each row is multiplied by: 1 / its length, or 0 for a zero row. None if rows count as they are."""

    @property
    def width(self) -> int:
        """The numbers stored for a typical row."""
        return int(self.d)

    @cached_property
    def weights(self) -> Array:
        """Each row's weight in the objective: 1 by default, and 0 for a zero row under cosine."""
        weights = self.backend.zeros(self.n) + 1.0 if self.sample_weight is None else self.sample_weight
        if self.geometry.metric == "cosine":
            return self.xp.where(self.scale == 0, 0.0, weights)
        return weights

    @property
    def uneven_weights(self) -> Array | None:
        """The weights, unless all are sure to be 1."""
        return self.weights if self.geometry.metric == "cosine" else self.sample_weight

    @abstractmethod
    def summary(self) -> Summary: ...

    @abstractmethod
    def subset(self, ids: Array) -> Matrix:
        """The rows as they are stored, to load as another block."""

    @abstractmethod
    def take(self, ids: Array) -> Array:
        """A few rows as dense float64, fit to be centers."""

    @abstractmethod
    def nearest(
        self,
        centers: Array,
        ids: Array | None = None,
        exclude: Array | None = None,
        *,
        runner_up: bool = False,
        limit: float | None = None,
    ) -> Any:
        """The int32 index of each row's cheapest center, the lowest among ties.

        With `exclude`, each row passes over that center: given the labels, this finds the runners-up.
        With `runner_up`, the result is a `TwoNearest`, whose labels are `exclude` if that is given.
        With a `limit`, it is None unless all the block's values are numbers of at most that magnitude.
        """

    def nearest_among(self, centers: Array, ids: Array, shortlists: Shortlists, exclude: Array | None = None) -> Array:
        """As `nearest`, but each row meets only the centers of its list. It gets -1 if `exclude` leaves it none."""
        xp = self.xp
        centers = self.backend.asarray(centers)
        ids = self.backend.asarray(ids)
        exclude = None if exclude is None else self.backend.asarray(exclude, xp.int32)
        labels = self.backend.zeros(ids.shape[0], xp.int32)
        for g in np.flatnonzero(np.diff(shortlists.row_starts)):
            part = slice(int(shortlists.row_starts[g]), int(shortlists.row_starts[g + 1]))
            members = self.backend.asarray(shortlists.members[shortlists.starts[g] : shortlists.starts[g + 1]])
            skipped = None
            if exclude is not None and members.shape[0] > 1:
                places = xp.clip(xp.searchsorted(members, exclude[part]), max=members.shape[0] - 1)
                skipped = xp.astype(xp.where(xp.take(members, places) == exclude[part], places, -1), xp.int32)
            found = self.nearest(xp.take(centers, members, axis=0), ids[part], skipped)
            labels[part] = xp.where(found < 0, found, xp.take(members, xp.where(found < 0, 0, found)))
        return labels if exclude is None else xp.where(labels == exclude, -1, labels)

    def sides(self, centers: Array, axes: Array, labels: Array, ids: Array) -> Array:
        """The labels, plus the number of centers where a row is nearer to its center + axis than to center - axis."""
        centers = self.backend.asarray(centers)
        axes = self.backend.asarray(axes)
        ahead = self.costs(centers + axes, labels, ids) < self.costs(centers - axes, labels, ids)
        return self.xp.where(ahead, labels + centers.shape[0], labels)

    @abstractmethod
    def distances(self, centers: Array | None, ids: Array | None = None) -> Array:
        """The (rows, centers) costs, in a new array whose size the caller bounds.

        With `centers` None, all the block's rows are the centers, and `ids` must be given.
        """

    @abstractmethod
    def costs(self, centers: Array, labels: Array | None, ids: Array | None = None, *, strip: int = 0) -> Array:
        """Each row's unweighted cost at the center that `labels` names, of shape (rows,) or (runs, rows).

        With a `strip`, a power of two from 8 to 128, all rows' costs are weighted and summed over strips of that many.
        A strip is added as a row's terms are, the last with zeros to fill it. `labels` is then (runs, rows), or None
        for one run with one center.
        """

    @abstractmethod
    def accumulate(self, totals: "Totals", to: Array, out_of: Array | None = None, ids: Array | None = None) -> None:
        """Add weighted rows to the clusters `to`, and take them from the clusters `out_of`."""

    @abstractmethod
    def medians(self, ids: Array) -> Array:
        """The weighted median of each column over these rows; halfway, where the weight splits evenly."""

    @abstractmethod
    def track(self, offsets: np.ndarray, exact_sum: ExactSum) -> "BlockState":
        """The state of a batch of runs on these rows. Run r owns the centers from `offsets[r]` to `offsets[r + 1]`."""

    # The rest are optional shortcuts. None means "no quicker way", and the caller then uses its own plain form.

    def track_briefly(self, offsets: np.ndarray, exact_sum: ExactSum) -> "BlockState":
        """`track`, for a pass or two: too few to pay for a copy of the rows."""
        return self.track(offsets, exact_sum)

    def labeller(self, centers: Array) -> Callable[[Array], Array]:
        """`nearest` as a function of the ids, for many calls between which the centers change in place."""
        return partial(self.nearest, centers)

    def draw(self, chances: Array, uniform: Array) -> Array | None:
        """See `engine.seeding.operations.draw`."""
        return None

    def trials(self, ids: Array, weights: Array, ceilings: Array) -> tuple[Array, Array] | None:
        """See `engine.seeding.operations.trials`."""
        return None

    def nearer(self, ids: np.ndarray, ceilings: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """See `engine.seeding.operations.nearer`."""
        return None

    def lengths(self, centers: Array) -> Array | None:
        """Float32 (rows, centers) distances, right to about five digits; None too if a row has a NaN or an infinity.

        They are the costs' square roots for the Euclidean metric, and otherwise the costs.
        """
        return None

    def blend(self, averages: "Averages", labels: Array, ids: np.ndarray, exact_sum: ExactSum) -> bool:
        """See `engine.search.averages.Steps`. False means that nothing was done."""
        return False

    def nearest_in_cells(
        self, centers: Array, ids: Array, cells: Array, members: np.ndarray, starts: np.ndarray, exclude: Array | None
    ) -> Array | None:
        """`nearest_among` for rows in any order, each with the number of its list in `cells`; -1 counts as 0."""
        return None

    def cluster_sums(self, labels: Array, values: Array, clusters: int) -> np.ndarray | None:
        """`np.bincount(labels, values, clusters)`, for a device from which the arguments would be slow to fetch."""
        return None


@dataclass
class Totals:
    """Exact weighted sums of clusters, limb by limb (see `ExactSum`). Those of separate blocks simply add."""

    exact_sum: ExactSum
    sums: Array  # (clusters, limbs, d); with d = 0, only weights are kept
    cluster_weights: Array  # (clusters, limbs)

    @classmethod
    def zeros(cls, backend: Backend, exact_sum: ExactSum, clusters: int, d: int) -> "Totals":
        return cls(exact_sum, backend.zeros((clusters, exact_sum.limbs, d)), backend.zeros((clusters, exact_sum.limbs)))

    def __iadd__(self, other: "Totals") -> Self:
        self.sums += other.sums
        self.cluster_weights += other.cluster_weights
        return self


@dataclass
class Averages:
    """Moving averages of clusters' rows. The arrays are on the device, and a batch changes them in place."""

    centers: Array
    sizes: Array  # the weight behind each center; under cosine, the length of its sum
    spans: Array  # how much input each size has built up over
    axes: Array = None  # if given: each cluster's way from its center to the mean of one half
    boost: float = 1.0  # a center goes this many times the way to its new average
    means: Array = None  # if given: second averages, which are neither boosted nor forgotten
    mean_sizes: Array = None
    decay: float = 1.0  # before a batch, sizes and spans keep this share
    floor: float = 1.0  # but a size does not fall below this
    span: float = 0.0  # what the batch adds to the spans


class MoveRule(NamedTuple):
    """The constants of `engine.search.center_moves`."""

    most: int  # centers that move at once
    gain_factor: float
    kept_axis: float


@dataclass
class Centers:
    """The centers of a batch of runs, stacked: run r owns `values[offsets[r]:offsets[r + 1]]`."""

    values: Array
    offsets: np.ndarray  # on the host
    drift: Array  # how far each center has moved in all, never understated; bounds are kept against it

    @classmethod
    def stack(cls, backend: Backend, runs: list[Array]) -> "Centers":
        values = backend.xp.concat([backend.asarray(run, backend.xp.float64) for run in runs])
        offsets = np.array([0] + [run.shape[0] for run in runs]).cumsum()
        return cls(values, offsets, backend.zeros(values.shape[0]))

    def span(self, run: int) -> slice:
        return slice(int(self.offsets[run]), int(self.offsets[run + 1]))

    def of(self, run: int) -> Array:
        return self.values[self.span(run), ...]


class LloydState(ABC):
    """The state of a batch of runs over all the rows. `live` is a boolean for each run, on the device.

    Labels are a function of the centers alone, so whatever a state remembers only saves work.
    """

    backend: Backend
    geometry: Geometry
    offsets: np.ndarray
    totals: Totals  # of the latest labels; only the weights are kept where centers are medians

    @abstractmethod
    def assign(self, centers: Centers, live: Array) -> None:
        """Give each row its nearest center in every live run, and bring the totals up to date."""

    @abstractmethod
    def update(self, centers: Centers, live: Array) -> Array:
        """Move the live runs' centers to their clusters' means or medians; return each run's squared shift, or 0."""

    def fast_forward(
        self, centers: Centers, shift: Array, most: int, least_shift: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Optional: after the update that returned `shift`, make up to `most` more iterations without the engine.

        A run must halt as soon as something could happen to it: after an update that shifts it by no more than
        `least_shift`, or after an assignment that leaves a cluster empty. It may halt sooner.
        Return each run's number of updates and its latest shift, in new arrays on the host.
        """
        return np.zeros(shift.shape[0], np.int64), np.array(self.backend.to_host(shift))

    @abstractmethod
    def place(self, centers: Centers, first: int, values: Array) -> Array:
        """Overwrite the stacked centers from index `first` on; return their squared shift."""

    @abstractmethod
    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        """`function(block_state, *args)` for each block, in order. It must return host data."""


class BlockState(LloydState):
    """The state of one block. Labels written into it before its first `assign` count as already in the totals."""

    rows: Rows
    labels: Array  # (runs, rows) int32 indices into the stacked centers, or -1

    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        return [function(self, *args)]

    def run_labels(self, run: int) -> Array:
        """One run's labels, counted from its own first center."""
        labels = self.labels[run, :]
        return self.backend.xp.where(labels < 0, labels, labels - int(self.offsets[run]))

    def runners_up(self, centers: Centers, run: int, ratio: float) -> tuple[Array, TwoNearest]:
        """The ids of at least the labelled rows whose runner-up costs under `ratio` times their own center.

        Also those rows' centers, counted within the run, and costs. A state that has bounds may leave other rows out.
        The run must have two centers or more, and have been assigned since they last moved.
        """
        xp = self.backend.xp
        labels = self.run_labels(run)
        (ids,) = xp.nonzero(labels >= 0)
        return ids, self.rows.nearest(centers.of(run), ids, xp.take(labels, ids), runner_up=True)
