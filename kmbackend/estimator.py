"""The scikit-learn estimator."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from kmbackend import prediction
from kmbackend.backends.transfer import home_of, send_back, to_host
from kmbackend.engine.search.online import OnlineSearch
from kmbackend.errors import InputError
from kmbackend.fitting import open_job
from kmbackend.numerics.lazy import cached_property
from kmbackend.numerics.metrics import METRICS
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.options import Options, check_count
from kmbackend.partial_fitting import check_centers, first_batch, next_batch, resumed
from kmbackend.results import Run
from kmbackend.sources.arrays import as_matrix, as_table
from kmbackend.sources.fallback import cpu_fallback
from kmbackend.sources.opening import is_dask

ALGORITHMS = ("lloyd", "elkan")


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Exact k-means on dense or sparse rows, on a CPU or a CUDA GPU.

    Parameters
    ----------
    n_clusters : int
    metric : {"euclidean", "manhattan", "cosine", "cosine-similarity"}
        The last is the cosine clustering, with `inertia_` and `transform` given as similarities.
    center : {"auto", "mean", "median"}
        "auto" is the median for Manhattan, and otherwise the mean.
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features), or callable
        A callable is called as `init(X, n_clusters, random_state=...)` for each restart, and returns such an array.
    n_init : int or "auto"
        Restarts. "auto" is 10 for random rows or a callable, and otherwise 1.
    max_iter : int
    tol : float
        Stop when the centers' squared shift is at most this times the mean column variance. 0 waits for no change.
    refine : bool or "auto"
        Search for better centers than Lloyd's loop finds. "auto" does, unless `init` gives the centers.
    random_state : int, RandomState, Generator or None
        None draws from NumPy's global state, which `np.random.seed` fixes.
    device : {"auto", "cpu", "gpu", "cuda", "cuda:N"}, or a plug-in's name
    n_threads : int or None
        By default, every core that the process may use. Results do not depend on it.
    normalize : bool
        Treat each row as scaled to unit length.
    memory : int, str or None
        A budget such as "2GB" for input that is read from disk.
    sample : int or None
        Fit on this many rows, then label them all.
    passes : float or "auto"
        The search's budget, in passes over the rows. "auto" suits the input, and lets a small one converge.
    algorithm : {"lloyd", "elkan"}
        Has no effect: the two give the same clustering, and the back end picks its own bounds.
    copy_x : bool
        Has no effect: X is never changed.
    verbose : int
        Print how the fit ended.

    Attributes
    ----------
    labels_ : int32 array; -1 for a zero row under cosine
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
    inertia_ : float
    n_iter_ : int
    run_ : Run, with why the fit stopped, the device and any notes
    """

    def __init__(
        self,
        n_clusters: int = 8,
        metric: str = "euclidean",
        center: str = "auto",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        refine: bool | str = "auto",
        random_state: Any = None,
        device: str = "auto",
        n_threads: int | None = None,
        normalize: bool = False,
        memory: int | str | None = None,
        sample: int | None = None,
        *,
        passes: float | str = "auto",
        algorithm: str = "lloyd",
        copy_x: bool = True,
        verbose: int = 0,
    ):
        self.n_clusters = n_clusters
        self.metric = metric
        self.center = center
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.refine = refine
        self.random_state = random_state
        self.device = device
        self.n_threads = n_threads
        self.normalize = normalize
        self.memory = memory
        self.sample = sample
        self.passes = passes
        self.algorithm = algorithm
        self.copy_x = copy_x
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is ignored."""
        options = self._options()
        frame = _frame(X)
        X = as_table(X)
        sign = -1 if METRICS[options.metric].similarity else 1
        runs = (_fit(X, self.n_clusters, start, sample_weight) for start in _starts(X, self.n_clusters, options))
        run, sizes = min(runs, key=lambda found: sign * found[0].objective)
        self._note_columns(X, frame, run)
        self._keep(run)
        self._sizes = sizes
        self._n_rows = int(run.labels.shape[0])
        self._search: OnlineSearch | None = None
        self._announce(options)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Move the centers by one more batch of rows. `labels_` and `inertia_` are then the batch's.

        The first batch needs a row for each cluster, unless `fit` came before it. `y` is ignored.
        """
        options = self._options()
        frame = _frame(X)
        if "run_" in vars(self):
            X = self._matching(X)
            run = self.run_
            if (self.n_clusters, options.metric, options.normalize) != (run.k, run.metric, run.normalize):
                raise InputError("n_clusters, metric and normalize cannot change between batches; call fit, or clone")
            options = replace(options, center=run.center)
            run, self._search = next_batch(X, self._resumed(options), options, sample_weight, run.n_iter + 1)
        else:
            X = as_table(X)
            start = next(_starts(X, self.n_clusters, options))
            run, self._search = first_batch(X, self.n_clusters, start, sample_weight)
            self._note_columns(X, frame, run)
        self._keep(run)
        return self

    def _resumed(self, options: Options) -> OnlineSearch:
        """The search so far, at the centers that the caller sees, who may have changed them."""
        run = self.run_
        search = vars(self).get("_search")
        centers = run.unrounded(vars(self).get("cluster_centers_", run.stored_centers))
        if search is not None and (is_sparse(centers) or search.stands_at(centers)):
            return search
        check_centers(centers, run.stored_centers.shape)
        if search is None:
            return resumed(centers, vars(self).get("_sizes", np.ones(run.k)), vars(self).get("_n_rows", run.k), options)
        return resumed(centers, search.sizes, search.seen, options)

    def _note_columns(self, X: Any, frame: Any, run: Run) -> None:
        if frame is not None or hasattr(self, "feature_names_in_"):
            validate_data(self, X if frame is None else frame, skip_check_array=True)
        self.n_features_in_ = run.stored_centers.shape[1]

    def _keep(self, run: Run) -> None:
        self.__dict__.pop("cluster_centers_", None)
        self.run_ = run
        self.labels_ = run.labels
        self.inertia_ = run.objective
        self.n_iter_ = max(run.n_iter, 1)  # scikit-learn counts the pass that finds nothing to move
        self._n_features_out = run.k

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Cluster the rows of X, and return their labels."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Cluster the rows of X, and return the distance from each row to each center."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def _options(self) -> Options:
        if self.algorithm not in ALGORITHMS:
            raise InputError(f"algorithm must be one of {', '.join(ALGORITHMS)}, not {self.algorithm!r}")
        given = {name: value for name, value in vars(self).items() if name in Options.__annotations__}
        if self.random_state is None or self.random_state is np.random:
            given["random_state"] = check_random_state(None)
        return Options(**given)

    def _announce(self, options: Options) -> None:
        """The warnings begin as scikit-learn's do, so that the filters which programs have for those still match."""
        run = self.run_
        if options.centers_given and not callable(options.init) and options.n_init not in ("auto", 1):
            message = f"Explicit initial center position passed: performing only one init, not {options.n_init}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        if run.stop == "few_distinct_rows":
            found = np.count_nonzero(np.unique(to_host(run.labels)) >= 0)
            message = f"Number of distinct clusters ({found}) found smaller than n_clusters ({run.k})"
            warnings.warn(f"{message}: {'; '.join(run.notes)}", ConvergenceWarning, stacklevel=3)
        if self.verbose:
            ending = f"Stopped at iteration {run.n_iter} ({run.stop}) with inertia {run.objective}, on {run.device}"
            print(ending, *run.notes, sep="\n")

    @cached_property
    def cluster_centers_(self) -> Any:
        """Made on first use, so that the unused columns of sparse input cost nothing until then."""
        check_is_fitted(self)
        return self.run_.centers

    def predict(self, X: Any) -> Any:
        """The index of each row's nearest center."""
        known = vars(self)
        if "run_" in known and "feature_names_in_" not in known:
            run = self.run_
            centers = known.get("cluster_centers_", run.stored_centers)
            labels = prediction.predict_small_batch(
                X, centers, run.metric, run.normalize, self.device, self.n_threads, self.memory
            )
            if labels is not None and X.shape[1] == self.n_features_in_:
                return labels
        return prediction.predict(*self._against_centers(X))

    def transform(self, X: Any) -> Any:
        """The distance from each row to each center."""
        return prediction.transform(*self._against_centers(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The objective of X at the fitted centers, signed so that higher is better."""
        objective = prediction.objective(*self._against_centers(X), sample_weight)
        return objective if METRICS[self.run_.metric].similarity else -objective

    def _against_centers(self, X: Any) -> tuple[Any, Any, Options]:
        if "run_" not in vars(self):
            check_is_fitted(self, "run_")
        run = self.run_
        X = self._matching(X)
        options = Options(
            run.metric, normalize=run.normalize, device=self.device, n_threads=self.n_threads, memory=self.memory
        )
        return X, run.unrounded(vars(self).get("cluster_centers_", run.stored_centers)), options

    def _matching(self, X: Any) -> Any:
        """X as a table, if it has the fitted columns."""
        frame = _frame(X)
        X = as_table(X)
        if frame is not None or hasattr(self, "feature_names_in_") or X.shape[1] != self.n_features_in_:
            validate_data(self, X if frame is None else frame, skip_check_array=True, reset=False)
        return X

    def __getstate__(self) -> dict[str, Any]:
        """Once `labels_` is deleted or replaced, the run's labels are left out too."""
        state = dict(super().__getstate__())
        run = state.get("run_")
        if run is not None and state.get("labels_") is not run.labels:
            state["run_"] = replace(run, labels=send_back(np.empty(0, np.int32), home_of(run.labels)))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that the pickle lacks has its default."""
        super().__setstate__(vars(KMeans()) | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _starts(X: Any, k: int, options: Options) -> Iterator[Options]:
    """The options of each job to run: one job, or one from each set of centers that a callable `init` returns."""
    if not callable(options.init):
        yield options
        return
    check_count("the number of clusters (k)", k)
    rows = X if is_dask(X) else as_matrix(X)
    rows = rows if rows.dtype.kind == "f" else rows.astype(np.float64)
    state = options.random_state
    state = check_random_state(options.draw_seed() % 2**32 if isinstance(state, np.random.Generator) else state)
    for _ in range(replace(options, init="random").restarts):
        yield replace(options, init=options.init(rows, k, random_state=state))


@cpu_fallback
def _fit(X: Any, k: int, options: Options, sample_weight: Any) -> tuple[Run, np.ndarray]:
    """The run, and its clusters' weights."""
    with open_job(X, [k], options, sample_weight) as job:
        (restarts,) = job.solve().values()
        return job.record(restarts.best), restarts.best.weights


def _frame(X: Any) -> Any:
    """If X has named columns, a frame from which scikit-learn can read the names. It cannot read Dask's."""
    if not hasattr(X, "columns"):
        return None
    return X._meta if is_dask(X) else X
