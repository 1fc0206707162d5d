"""The clusters that labels stand for: their sizes and means. Every row counts once, whatever its weight in a fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from kmbackend.backends.protocol import Matrix, Rows
from kmbackend.numerics.chunking import spans
from kmbackend.sources import ByRow, Source
from kmbackend.sources.budget import require
from kmbackend.sources.means import block_totals

PIECE_ROWS = 1 << 20
PIECE_BYTES = 40  # for each row and run


@dataclass(frozen=True, eq=False)
class Clusters:
    """Clusters numbered from 0, none of them empty, on the host. A row with the label -1 is left out of scores."""

    source: Source
    labels: np.ndarray
    sizes: np.ndarray
    stored_means: Matrix | None  # as `Source.widen` stores them, if a fit had them
    loaded_means: np.ndarray | None = None

    @property
    def means(self) -> np.ndarray:
        """Dense, on the columns in use. Unless they are `loaded`, they are made anew each time."""
        if self.loaded_means is not None:
            return self.loaded_means
        if self.stored_means is not None:
            return self.source.narrow(self.stored_means)
        return _means(self.source, self.labels, self.k)

    def loaded(self) -> "Clusters":
        return replace(self, loaded_means=self.means)

    @property
    def k(self) -> int:
        return len(self.sizes)

    @property
    def n(self) -> int:
        return int(self.sizes.sum())

    @classmethod
    def of(
        cls, source: Source, labels: np.ndarray, means: Matrix | None = None, weights: np.ndarray | None = None
    ) -> "Clusters":
        """`labels` count from 0, or are -1. A fit's `means` and cluster `weights` each save a pass over the rows."""
        counted = weights is not None and source.sample_weight is None
        sizes = np.trim_zeros(np.asarray(weights, np.int64), "b") if counted else np.bincount(labels + 1)[1:]
        used = sizes > 0
        if not used.all():
            labels = source.keep(np.append(np.cumsum(used) - 1, -1).astype(np.int32)[labels])
            sizes = sizes[used]
        labels = labels.astype(np.int32, copy=False)
        return cls(source, labels, sizes, means if means is not None and means.shape[0] == len(sizes) else None)


def _means(source: Source, labels: np.ndarray, k: int) -> np.ndarray:
    exact_sum = source.unweighted_exact_sum
    require(
        8 * k * source.d * (exact_sum.limbs + 2), f"scoring {k} clusters on {source.d} columns", "use fewer of either"
    )
    return source.fold(block_totals, ByRow(labels), k, exact_sum).means()


def sum_of_pieces(
    function: Callable[[slice, np.ndarray | None], np.ndarray], rows: Rows, runs: int, clusters: int, spare: float
) -> np.ndarray:
    """Add up `function` of runs of a block's rows, given as a slice and as ids (None for all).

    Pieces keep per-row temporaries small, and run on as many threads as `spare` bytes allow, with the same result.
    """
    size = min(rows.backend.memory.tile, PIECE_ROWS)
    most = int(spare // (PIECE_BYTES * runs * size + 16 * clusters * rows.d))

    def of_piece(part: slice) -> np.ndarray:
        return function(part, None if part.stop - part.start == rows.n else np.arange(part.start, part.stop))

    return reduce(np.add, rows.backend.executor.map(of_piece, list(spans(rows.n, 1, size)), max(most, 1)))
