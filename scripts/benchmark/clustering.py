"""kmbackend and its peers, each set up to cluster: equal work, their best settings, and no subsampling.

Peers that lack cosine get unit rows, made outside the timing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from scripts.benchmark.rows import Row
from scripts.benchmark.task import RESTARTS, STEPS, Call, Task, without_result


def contenders(row: Row, threads: int) -> dict[str, Callable[[], Call]]:
    """For each contender that can do the row, what sets it up."""
    able = {"kmbackend": partial(kmbackend, threads=threads)}
    if row.metric == "manhattan":
        able |= {"cdist loop": cdist_loop, "pyclustering": pyclustering}
    else:
        able |= {"scikit-learn": scikit_learn, "intelex": intelex}
        if not row.sparse and row.work != "sweep":
            able["FAISS"] = faiss
        if not row.sparse and row.work == "steps" and row.form != "weights":
            able["SuperKMeans"] = partial(superkmeans, threads=threads)
        if row.work not in ("predict", "transform"):
            able["Elkan"] = partial(scikit_learn, algorithm="elkan")
    return {name: lambda set_up=set_up: set_up(Task.of(row)) for name, set_up in able.items()}


def _estimator(task: Task, make: Callable[..., Any], X: Any) -> Call:
    """The call for anything with scikit-learn's interface."""
    row = task.row
    if row.work in ("predict", "transform"):
        model = make(len(task.start), init=task.start, n_init=1, max_iter=1).fit(np.repeat(task.start, 4, axis=0))
        return without_result(getattr(model, row.work), X)
    steps = {"init": task.start, "max_iter": STEPS, "tol": 0} if row.work == "steps" else {}
    options = {"n_init": RESTARTS if row.work == "sweep" else 1, **steps}
    return lambda seed: [make(k, random_state=seed, **options).fit(X, sample_weight=task.weights) for k in row.ks]


def kmbackend(task: Task, threads: int) -> Call:
    import kmbackend as kmb

    options = {"metric": task.row.metric, "device": "cpu", "n_threads": threads}
    if not task.row.refine:
        options["refine"] = False
    if task.row.work == "sweep":
        return lambda seed: list(kmb.sweep(task.X, task.row.ks, n_init=RESTARTS, random_state=seed, **options))
    return _estimator(task, partial(kmb.KMeans, **options), task.X)


def _unit(task: Task):
    from sklearn.preprocessing import normalize

    return normalize(task.X) if task.row.metric == "cosine" else task.X


def scikit_learn(task: Task, algorithm: str = "lloyd") -> Call:
    from sklearn.cluster import KMeans

    if algorithm == "elkan" and 4 * task.X.shape[0] * max(task.row.ks) > 4e9:
        raise MemoryError("its bounds would take more than 4 GB")
    return _estimator(task, partial(KMeans, algorithm=algorithm), _unit(task))


def intelex(task: Task) -> Call:
    from sklearnex.cluster import KMeans

    return _estimator(task, KMeans, _unit(task))


def faiss(task: Task) -> Call:
    import faiss

    X = _unit(task)
    (k,) = task.row.ks
    if task.row.work == "predict":
        return without_result(faiss.knn, X, task.start, 1)
    if task.row.work == "transform":
        return without_result(lambda: np.sqrt(np.maximum(faiss.pairwise_distances(X, task.start), 0)))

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


def superkmeans(task: Task, threads: int) -> Call:
    """Approximate, and it draws its own random start: it takes neither centers nor k-means++."""
    from superkmeans import SuperKMeans

    X = _unit(task)
    (k,) = task.row.ks

    def call(seed: int):
        options = {"iters": STEPS, "sampling_fraction": 1.0, "early_termination": False, "n_threads": threads}
        model = SuperKMeans(k, X.shape[1], hierarchical=False, seed=seed, **options)
        rows = np.ascontiguousarray(X, np.float32)
        return [model.assign_training_points(rows, model.train(rows))]

    return call


def _dense(task: Task) -> np.ndarray:
    return task.X.toarray() if task.row.sparse else task.X


def cdist_loop(task: Task) -> Call:
    from scipy.spatial.distance import cdist

    X = _dense(task)

    def call(seed: int):
        centers = task.start.copy()
        labels = cdist(X, centers, "cityblock").argmin(axis=1)
        for _ in range(STEPS):
            for j in np.unique(labels):
                centers[j] = np.median(X[labels == j], axis=0)
            before = labels
            labels = cdist(X, centers, "cityblock").argmin(axis=1)
            if np.array_equal(labels, before):
                break
        return [labels]

    return call


def pyclustering(task: Task) -> Call:
    """Its C++ core. It takes lists fastest, and gets them outside the timing."""
    from pyclustering.cluster.kmedians import kmedians
    from pyclustering.utils.metric import distance_metric, type_metric

    X = _dense(task).tolist()
    metric = distance_metric(type_metric.MANHATTAN)

    def call(seed: int):
        model = kmedians(X, task.start.tolist(), tolerance=0, itermax=STEPS, metric=metric).process()
        labels = np.empty(len(X), int)
        for label, members in enumerate(model.get_clusters()):
            labels[members] = label
        return [labels]

    return call
