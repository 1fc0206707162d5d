"""kmbackend and its peers, each set up to cluster at its best settings, and to label every row.

Nobody subsamples. Peers that lack cosine get unit rows, made outside the timing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from scripts.benchmark.rows import Row
from scripts.benchmark.task import BATCH, RESTARTS, STEPS, Call, Task, without_result


def contenders(row: Row, threads: int) -> dict[str, Callable[[], Call]]:
    """For us and each of the row's peers, what sets it up."""
    names = ["kmbackend", *(row.peers or _equals(row))]
    return {name: partial(_set_up, name, row, threads) for name in names}


def _equals(row: Row) -> list[str]:
    """The peers that can do the work of our plain Lloyd."""
    if row.metric == "manhattan":
        return ["cdist loop", "pyclustering"]
    able = {
        "scikit-learn": True,
        "intelex": True,
        "FAISS": not row.sparse and row.work != "sweep",
        "SuperKMeans": not row.sparse and row.work == "steps" and row.form != "weights",
        "Elkan": row.work not in ("predict", "transform"),
    }
    return [name for name, can in able.items() if can]


def _set_up(name: str, row: Row, threads: int) -> Call:
    set_ups: dict[str, Callable[..., Call]] = {
        "kmbackend": partial(kmbackend, threads=threads),
        "scikit-learn": scikit_learn,
        "Elkan": partial(scikit_learn, algorithm="elkan"),
        "MiniBatchKMeans": mini_batch,
        "MiniBatchKMeans with labels": partial(mini_batch, labels=True),
        "intelex": intelex,
        "FAISS": faiss,
        "e-means": e_means,
        "SuperKMeans": partial(superkmeans, threads=threads, iters=STEPS, early_termination=False, hierarchical=False),
        "hierarchical SuperKMeans": partial(superkmeans, threads=threads, hierarchical=True),
        "QGKMeans": partial(qgkmeans, threads=threads),
        "cdist loop": cdist_loop,
        "pyclustering": pyclustering,
    }
    library, _, setting = name.partition(", ")
    if library not in set_ups:
        raise SystemExit(f"there is no such peer; there are {', '.join(set_ups)}")
    budget = {"passes": float(setting.split()[0])} if setting else {}
    return set_ups[library](Task.of(row), **budget)


def _estimator(task: Task, make: Callable[..., Any], X: Any) -> Call:
    """The call for anything with scikit-learn's interface."""
    row = task.row
    if row.work in ("predict", "transform"):
        model = make(len(task.start), init=task.start, n_init=1, max_iter=1).fit(np.repeat(task.start, 4, axis=0))
        return without_result(getattr(model, row.work), X)
    if row.work == "batches":
        return lambda seed: [_fed(make(k, random_state=seed), X) for k in row.ks]
    steps = {"init": task.start, "max_iter": STEPS, "tol": 0} if row.work == "steps" else {}
    options = {"n_init": RESTARTS if row.work == "sweep" else 1, **steps}
    return lambda seed: [make(k, random_state=seed, **options).fit(X, sample_weight=task.weights) for k in row.ks]


def _fed(model: Any, X: Any) -> Any:
    for first in range(0, X.shape[0], BATCH):
        model.partial_fit(X[first : first + BATCH])
    return model


def kmbackend(task: Task, threads: int, passes: float | None = None) -> Call:
    import kmbackend as kmb

    row = task.row
    options = {"metric": row.metric, "device": "cpu", "n_threads": threads}
    if not row.default:
        options["refine"] = False
    elif passes or row.passes:
        options["passes"] = passes or row.passes
    if row.work == "sweep":
        options |= {} if row.default else {"n_init": RESTARTS}
        return lambda seed: list(kmb.sweep(task.X, row.ks, random_state=seed, **options))
    if row.work == "fit" and row.default:
        return lambda seed: [kmb.KMeans(k, random_state=seed, **options).fit(task.X) for k in row.ks]
    return _estimator(task, partial(kmb.KMeans, **options), task.X)


def _unit(task: Task):
    from sklearn.preprocessing import normalize

    return normalize(task.X) if task.row.metric == "cosine" else task.X


def scikit_learn(task: Task, algorithm: str = "lloyd") -> Call:
    from sklearn.cluster import KMeans

    if algorithm == "elkan" and 4 * task.X.shape[0] * max(task.row.ks) > 4e9:
        raise MemoryError("its bounds would take more than 4 GB")
    return _estimator(task, partial(KMeans, algorithm=algorithm), _unit(task))


def mini_batch(task: Task, labels: bool = False) -> Call:
    from sklearn.cluster import MiniBatchKMeans

    return _estimator(task, partial(MiniBatchKMeans, compute_labels=labels or task.row.work != "batches"), _unit(task))


def intelex(task: Task) -> Call:
    from sklearnex.cluster import KMeans

    return _estimator(task, KMeans, _unit(task))


def faiss(task: Task, passes: float | None = None) -> Call:
    """With `passes`, it starts from random rows, as it does by default."""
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
        options = {"niter": int(passes or STEPS)} if passes or task.row.work == "steps" else whole
        model = faiss.Kmeans(
            X.shape[1], k, seed=seed, min_points_per_centroid=1, max_points_per_centroid=len(X), **options
        )
        rows = np.ascontiguousarray(X, np.float32)
        model.train(rows, weights=task.weights, init_centroids=None if task.start is None else np.float32(task.start))
        return [model.assign(rows)[1]]

    return call


def e_means(task: Task, passes: float = 5) -> Call:
    from faiss.contrib.e_means import NumpyEmeans

    def labels(rows: np.ndarray, k: int, seed: int) -> np.ndarray:
        model = NumpyEmeans(rows.shape[1], k, nepochs=passes, seed=seed)
        model.train(rows)  # whose labels are stale
        return model.assign(rows)[1]

    return _on_floats(task, labels)


def superkmeans(task: Task, threads: int, **options: Any) -> Call:
    """Approximate, and it draws its own random start: it takes neither centers nor k-means++."""
    from superkmeans import SuperKMeans

    def labels(rows: np.ndarray, k: int, seed: int) -> np.ndarray:
        model = SuperKMeans(k, rows.shape[1], sampling_fraction=1.0, n_threads=threads, seed=seed, **options)
        return model.assign_training_points(rows, model.train(rows))

    return _on_floats(task, labels)


def qgkmeans(task: Task, threads: int, passes: float = 25) -> Call:
    from rabitqlib import QGKMeans

    def labels(rows: np.ndarray, k: int, seed: int) -> np.ndarray:
        options = {"final_assignment": "exact", "min_points_per_centroid": 1, "num_threads": threads}
        model = QGKMeans(rows.shape[1], k, niter=int(passes), seed=seed, **options)
        model.train(rows)
        return model.assignments

    return _on_floats(task, labels)


def _on_floats(task: Task, labels: Callable[[np.ndarray, int, int], np.ndarray]) -> Call:
    """The call for a peer that takes only C-ordered float32."""
    X = _unit(task)
    return lambda seed: [labels(np.ascontiguousarray(X, np.float32), k, seed) for k in task.row.ks]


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
