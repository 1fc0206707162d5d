"""kmbackend and its peers, each set up for a row: equal work, their best settings, and no subsampling.

A contender returns the call to time, or None if it cannot do the row. The call returns, for each k,
the labels or an object that holds them.
Peers that lack cosine get unit rows, made outside the timing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from scripts.benchmark.rows import Row

STEPS, RESTARTS = 20, 10


@dataclass(frozen=True)
class Task:
    row: Row
    X: Any
    weights: np.ndarray | None
    start: np.ndarray | None
    threads: int


def _estimator(task: Task, make: Callable[..., Any], X: Any) -> Callable[[int], Any]:
    """The call for anything with scikit-learn's interface."""
    row = task.row
    if row.work in ("predict", "transform"):
        model = make(len(task.start), init=task.start, n_init=1, max_iter=1).fit(np.repeat(task.start, 4, axis=0))
        return lambda seed: (getattr(model, row.work)(X), None)[1]
    steps = {"init": task.start, "max_iter": STEPS, "tol": 0} if row.work == "steps" else {}
    options = {"n_init": RESTARTS if row.work == "sweep" else 1, **steps}
    return lambda seed: [make(k, random_state=seed, **options).fit(X, sample_weight=task.weights) for k in row.ks]


def kmbackend(task: Task):
    import kmbackend as kmb

    options = {"metric": task.row.metric, "refine": task.row.refine, "device": "cpu", "n_threads": task.threads}
    if task.row.work == "sweep":
        return lambda seed: list(kmb.sweep(task.X, task.row.ks, n_init=RESTARTS, random_state=seed, **options))
    return _estimator(task, partial(kmb.KMeans, **options), task.X)


def _unit(task: Task):
    from sklearn.preprocessing import normalize

    return normalize(task.X) if task.row.metric == "cosine" else task.X


def scikit_learn(task: Task, algorithm: str = "lloyd"):
    from sklearn.cluster import KMeans

    bounds = 4 * task.X.shape[0] * max(task.row.ks)
    if task.row.metric == "manhattan" or (
        algorithm == "elkan" and (task.row.work in ("predict", "transform") or bounds > 4e9)
    ):
        return None
    return _estimator(task, partial(KMeans, algorithm=algorithm), _unit(task))


def intelex(task: Task):
    from sklearnex.cluster import KMeans

    return None if task.row.metric == "manhattan" else _estimator(task, KMeans, _unit(task))


def _dense_only(task: Task) -> bool:
    return sp.issparse(task.X) or task.row.metric == "manhattan"


def faiss(task: Task):
    import faiss

    if _dense_only(task) or task.row.work == "sweep":
        return None
    X, (k,) = _unit(task), task.row.ks
    if task.row.work == "predict":
        return lambda seed: (faiss.knn(X, task.start, 1), None)[1]
    if task.row.work == "transform":
        return lambda seed: (np.sqrt(np.maximum(faiss.pairwise_distances(X, task.start), 0)), None)[1]

    def call(seed: int):
        # It stops when the objective no longer changes.
        whole = {"niter": 300, "init_method": faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS}
        options = {"niter": STEPS} if task.row.work == "steps" else whole
        model = faiss.Kmeans(
            X.shape[1], k, seed=seed, min_points_per_centroid=1, max_points_per_centroid=len(X), **options
        )
        rows = np.ascontiguousarray(X, np.float32)
        model.train(rows, weights=task.weights, init_centroids=None if task.start is None else np.float32(task.start))
        return [model.assign(rows)[1]]

    return call


def superkmeans(task: Task):
    """Approximate, and it draws its own random start: it takes neither centres nor k-means++."""
    from superkmeans import SuperKMeans

    if _dense_only(task) or task.row.work != "steps" or task.weights is not None:
        return None
    X, (k,) = _unit(task), task.row.ks

    def call(seed: int):
        options = {"iters": STEPS, "sampling_fraction": 1.0, "early_termination": False, "n_threads": task.threads}
        model = SuperKMeans(k, X.shape[1], hierarchical=False, seed=seed, **options)
        rows = np.ascontiguousarray(X, np.float32)
        return [model.assign_training_points(rows, model.train(rows))]

    return call


def cdist_loop(task: Task):
    from scipy.spatial.distance import cdist

    if task.row.metric != "manhattan":
        return None
    X = task.X.toarray() if sp.issparse(task.X) else task.X

    def call(seed: int):
        centres = task.start.copy()
        labels = cdist(X, centres, "cityblock").argmin(axis=1)
        for _ in range(STEPS):
            for j in np.unique(labels):
                centres[j] = np.median(X[labels == j], axis=0)
            labels, before = cdist(X, centres, "cityblock").argmin(axis=1), labels
            if np.array_equal(labels, before):
                break
        return [labels]

    return call


CONTENDERS = {
    "kmbackend": kmbackend,
    "scikit-learn": scikit_learn,
    "Elkan": partial(scikit_learn, algorithm="elkan"),
    "intelex": intelex,
    "FAISS": faiss,
    "SuperKMeans": superkmeans,
    "cdist loop": cdist_loop,
}
