"""A fit from one batch after another: the part of `KMeans.partial_fit` that is not scikit-learn's."""

from typing import Any

import numpy as np

from kmbackend.backends.protocol import Array, Matrix, Rows
from kmbackend.engine.runs import Solution, Stop, joined
from kmbackend.engine.search.online import OnlineSearch
from kmbackend.engine.seeding.seeder import Seeder
from kmbackend.errors import InputError
from kmbackend.fitting import Job, check_weight, open_job
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.options import Options
from kmbackend.results import Run
from kmbackend.sources import open_source
from kmbackend.sources.arrays import LARGEST
from kmbackend.sources.changes import ChangeDetector
from kmbackend.sources.columns import narrow, used_columns
from kmbackend.sources.fallback import cpu_fallback


@cpu_fallback
def first_batch(X: Any, k: int, options: Options, sample_weight: Any) -> tuple[Run, OnlineSearch]:
    """Start from these rows, of which there must be k or more. The run has their labels and objective."""
    with open_job(X, [k], options, sample_weight) as job:
        source = job.source
        start = job.given
        if start is None:
            (drawn,) = Seeder(source, options.init, job.seed).starts(k, [0], rough=options.refines)
            start = source.backend.to_host(source.backend.asarray(drawn))
        return _advanced(job, OnlineSearch.start(job.seed, source.columns, start, np.zeros(k), 0, options.refines), 1)


@cpu_fallback
def next_batch(
    X: Any, search: OnlineSearch, options: Options, sample_weight: Any, number: int
) -> tuple[Run, OnlineSearch]:
    """Go on with these rows, the `number`-th batch. `search` stays as it was."""
    k = len(search.centers)
    keep = np.arange(X.shape[1]) if search.columns is None else search.columns
    with (
        ChangeDetector(X) as changes,
        open_source(X, options, sample_weight, centers=k, keep=keep, fitting=True) as source,
    ):
        check_weight(source)
        return _advanced(Job(source, changes, [k], options, search.seed, None), search, number)


def check_centers(centers: Matrix, shape: tuple[int, ...]) -> None:
    """Refuse centers that the caller has set, if no search can go on from them."""
    if np.shape(centers) != shape:
        raise InputError(f"cluster_centers_ must have the shape {shape}, not {np.shape(centers)}")
    if not is_sparse(centers) and not np.abs(centers).max() <= LARGEST:
        raise InputError(f"cluster_centers_ has a NaN, an infinity or a value beyond {LARGEST:g}")


def resumed(centers: Matrix, sizes: np.ndarray, rows: int, options: Options) -> OnlineSearch:
    """The search that goes on from full-width centers, whose clusters had these sizes among so many rows."""
    columns = used_columns(centers) if is_sparse(centers) else None
    values = narrow(centers, columns).toarray() if is_sparse(centers) else np.array(centers, np.float64, order="C")
    return OnlineSearch.start(options.draw_seed(), columns, values, sizes, rows, options.refines)


def _advanced(job: Job, search: OnlineSearch, number: int) -> tuple[Run, OnlineSearch]:
    source = job.source
    if source.geometry.center == "median":
        raise InputError("a median cannot be kept up from batch to batch; use center='mean', or fit")
    search = search.after(source)
    labels, costs = joined(source.map(_labelled, search.centers))
    solution = Solution(source.widen(search.centers), labels, float(costs.sum()), number, Stop.PASSES, search.sizes)
    return job.record(solution), search


def _labelled(rows: Rows, centers: Array) -> tuple[np.ndarray, np.ndarray]:
    """A block's labels, and the weighted costs of strips of its rows."""
    centers = rows.backend.asarray(centers)
    labels = rows.nearest(centers)
    return rows.backend.to_host(labels), rows.backend.to_host(rows.costs(centers, labels[None, :], strip=128))[0]
