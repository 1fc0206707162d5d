"""The search with no end in view: it is given one batch after another, and keeps nothing of them but averages."""

from dataclasses import dataclass, replace

import numpy as np

from kmbackend.backends.protocol import Averages
from kmbackend.engine.randomness import stream
from kmbackend.engine.search.averages import Steps, first_axes
from kmbackend.engine.search.candidates import Candidates
from kmbackend.engine.search.schedule import FIRST_MEMORY
from kmbackend.sources import Source
from kmbackend.sources.batch import Batch

MEMORY = 1 / 3  # of the rows so far
STEP_ROWS = 4096  # a much larger batch is taken in several steps
MOVE_GROWTH = 1.03  # centers are moved each time that the rows so far have grown by this factor
MOVE_ROWS = 4  # and by so many for each cluster


@dataclass(frozen=True)
class OnlineSearch:
    """Where the search stands, on the host. Without axes it neither forgets nor moves: each center is a plain mean."""

    seed: int
    columns: np.ndarray | None  # those that sparse rows have used so far; None for all
    centers: np.ndarray
    sizes: np.ndarray
    spans: np.ndarray  # the rows that have passed while each size built up
    axes: np.ndarray | None
    seen: int  # rows
    next_move: float = 0

    @classmethod
    def start(
        cls, seed: int, columns: np.ndarray | None, centers: np.ndarray, sizes: np.ndarray, seen: int, moves: bool
    ) -> "OnlineSearch":
        """`sizes` are the clusters' weights among the `seen` rows that the centers come from, if they come from any."""
        axes = first_axes(np, centers) if moves and len(centers) > 1 else None
        spans = np.full(len(centers), float(seen))
        return cls(seed, columns, centers, sizes, spans, axes, seen, _next_move(seen, len(centers)))

    def after(self, source: Source) -> "OnlineSearch":
        """The search once it has taken in these rows, whose columns include its own."""
        backend = source.backend
        k = len(self.centers)
        before = self._spread(self.centers, source)
        axes = None if self.axes is None else backend.asarray(self._spread(self.axes, source).copy())
        centers, sizes, spans = (backend.asarray(values.copy()) for values in (before, self.sizes, self.spans))
        averages = Averages(centers, sizes, spans, axes)
        stride = 1 if axes is None else max(1, source.n // max(STEP_ROWS, MOVE_ROWS * k))
        steps = Steps(source, averages, Candidates(), Batch.first(stride, stream(self.seed, "online", self.seen)))
        rows = source.n / stride
        next_move = self.next_move
        for step in range(stride):
            seen = self.seen + step * rows
            if axes is not None and seen >= next_move:
                steps.move_centers()
                next_move = _next_move(seen, k)
            memory = max(FIRST_MEMORY * k, MEMORY * seen)
            steps.advance(1.0 if axes is None else memory / (memory + rows), span=rows)
        centers, sizes, spans = backend.fetch(averages.centers, averages.sizes, averages.spans)
        # A cluster that got no rows forgets nothing. If the input comes topic by topic, it has merely had its turn.
        idle = (centers == before).all(axis=1)
        return replace(
            self,
            columns=source.columns,
            centers=centers,
            sizes=np.where(idle, np.maximum(self.sizes, sizes), sizes),
            spans=np.where(idle, self.spans + source.n, spans),
            axes=None if axes is None else backend.to_host(axes),
            seen=self.seen + source.n,
            next_move=next_move,
        )

    def stands_at(self, centers: np.ndarray) -> bool:
        """Whether these full-width centers are its own."""
        if self.columns is None:
            return np.array_equal(centers, self.centers)
        if np.ndim(centers) != 2 or np.count_nonzero(centers) != np.count_nonzero(self.centers):
            return False
        return np.array_equal(np.take(centers, self.columns, axis=1, mode="clip"), self.centers)

    def _spread(self, values: np.ndarray, source: Source) -> np.ndarray:
        """The values on the source's columns."""
        if self.columns is None or len(self.columns) == source.d:
            return values
        spread = np.zeros((len(values), source.d))
        spread[:, self.columns if source.columns is None else np.searchsorted(source.columns, self.columns)] = values
        return spread


def _next_move(seen: float, k: int) -> float:
    return max(seen * MOVE_GROWTH, seen + MOVE_ROWS * k)
