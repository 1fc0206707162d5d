"""Print the tables of docs/quality.md, with their times. Every figure is a mean over seeds, which count up from 0.

    python scripts/quality.py [TABLE...] [--seeds N] [--only SET,SET]

It needs the `bench` extra and the data sets that `public_data` describes.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from public_data import CLUTO, SIPU, TEXT, load
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as Sklearn
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import normalized_mutual_info_score as nmi

import kmbackend as kmb

Figures = dict[str, float]
TOLERANCE = 5e-4  # an objective this much above a peer's still counts as equal
UNLABELLED_K = 10


def timed(fit: Callable[[Any], Any], X: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return fit(X), time.perf_counter() - began


def problem(name: str) -> tuple[Any, Any, int]:
    X, y = load(name)
    return X, y, UNLABELLED_K if y is None else int(y.max()) + 1


def centroid_index(found: np.ndarray, true: np.ndarray) -> int:
    """How many centers on one side are nearest to none on the other (Fränti, Rezaei and Zhao)."""
    distances = cdist(found, true)
    return max(len(true) - len(set(distances.argmin(axis=1))), len(found) - len(set(distances.argmin(axis=0))))


def squared_error(X: Any, labels: np.ndarray) -> float:
    """The objective of a partition in float64, so that every library is measured alike."""
    total = 0.0
    for cluster in np.unique(labels):
        rows = X[labels == cluster].astype(np.float64)
        mean = np.asarray(rows.mean(axis=0))
        if sp.issparse(X):
            total += (rows.data**2).sum() - rows.shape[0] * (mean**2).sum()
        else:
            total += ((rows - mean) ** 2).sum()
    return total


def true_clusters(name: str, seed: int) -> Figures:
    """Every true cluster found by one default fit (share of seeds), and seconds"""
    from bkmeans import BKMeans

    X, y, k = problem(name)
    true = np.array([X[y == j].mean(axis=0) for j in range(k)])
    figures = {}
    for label, make in {"kmbackend": kmb.KMeans, "bkmeans": BKMeans, "scikit-learn": Sklearn}.items():
        model, seconds = timed(make(n_clusters=k, random_state=seed).fit, X)
        figures |= {label: centroid_index(model.cluster_centers_, true) == 0, f"{label} s": seconds}
    return figures


def objective(name: str, seed: int) -> Figures:
    """One default fit against scikit-learn's best of 10 restarts: objective (% above theirs), and seconds"""
    X, _, k = problem(name)
    peer, peer_seconds = timed(Sklearn(k, n_init=10, random_state=seed).fit, X)
    ours, seconds = timed(kmb.KMeans(k, random_state=seed).fit, X)
    plain = kmb.KMeans(k, random_state=seed, refine=False).fit(X)
    peer_error = squared_error(X, peer.labels_)
    excess = squared_error(X, ours.labels_) / peer_error - 1
    plain_excess = squared_error(X, plain.labels_) / peer_error - 1
    return {
        "plain Lloyd %": 100 * plain_excess,
        "default %": 100 * excess,
        "no worse": excess <= TOLERANCE,
        "kmbackend s": seconds,
        "scikit-learn s": peer_seconds,
    }


def topics(name: str, seed: int) -> Figures:
    """NMI against the classes, with 10 restarts"""
    X, y, k = problem(name)
    ours = partial(kmb.KMeans, k, metric="cosine", n_init=10, random_state=seed)
    return {
        "scikit-learn": nmi(y, Sklearn(k, n_init=10, random_state=seed).fit(X).labels_),
        "plain Lloyd": nmi(y, ours(refine=False).fit(X).labels_),
        "default": nmi(y, ours().fit(X).labels_),
    }


def reduced_topics(name: str, seed: int) -> Figures:
    """NMI against the classes after an SVD to 100 dimensions, with 10 restarts"""
    X, y, k = problem(name)
    rows = kmb.svd(X, 100, "cosine", random_state=seed).rows
    return {"default": nmi(y, kmb.KMeans(k, metric="cosine", n_init=10, random_state=seed).fit(rows).labels_)}


def starts(name: str, seed: int) -> Figures:
    """Where plain Lloyd ends from our k-means++ start, in % above where it ends from scikit-learn's"""
    name, k = name.split(":")
    X = load(name)[0]
    lloyd = partial(kmb.KMeans, int(k), refine=False, random_state=seed)
    theirs = lloyd(init=kmeans_plusplus(X.astype(np.float32), int(k), random_state=seed)[0]).fit(X)
    excess = lloyd().fit(X).inertia_ / theirs.inertia_ - 1
    return {"objective %": 100 * excess, "lower": excess < 0}


# How each table measures a set with one seed, its sets, and its number of seeds.
TABLES = {
    "clusters": (true_clusters, SIPU, 20),
    "objective": (objective, [*CLUTO, *SIPU, "pendigits", "words", "minilm", "fashion"], 3),
    "topics": (topics, CLUTO, 5),
    "svd": (reduced_topics, [*CLUTO, *TEXT], 10),
    "starts": (starts, ["minilm:10", "fashion:10", "multi:10", "multi:100", "minilm:300", "birch1:100"], 12),
}


def lines(measure: Callable[[str, int], Figures], names: list[str], seeds: int) -> Iterator[str]:
    """A table in Markdown, a line at a time. Its last line adds up the seconds and averages the rest."""
    means = []
    for name in names:
        trials = [measure(name, seed) for seed in range(seeds)]
        columns = list(trials[0])
        if not means:
            yield f"\n{measure.__doc__}; {seeds} seeds\n"
            yield f"| Set | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}"
        means.append(np.mean([list(trial.values()) for trial in trials], axis=0))
        yield _line(name, means[-1])
    yield _line("All", np.where([c.endswith(" s") for c in columns], np.sum(means, axis=0), np.mean(means, axis=0)))


def _line(name: str, figures: np.ndarray) -> str:
    return f"| {name} | {' | '.join(f'{figure:.3f}' for figure in figures)} |"


def _load_kernels() -> None:
    """Keep compiling, and the plain back end that serves a first small job, out of the timings."""
    X = np.random.default_rng(0).random((500, 4))
    for rows in (X, X, sp.csr_array(X)):
        kmb.KMeans(5).fit(rows)
        kmb.sweep(rows, [2, 3])


def main() -> None:
    known = [*TABLES, "k"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--seeds", type=int, help="how many; by default each table has its own number")
    parser.add_argument("--only", type=lambda names: names.split(","), help="the sets to measure, with commas between")
    args = parser.parse_args()
    unknown = set(args.tables) - set(known)
    if unknown:
        parser.error(f"there is no table {unknown.pop()!r}")
    _load_kernels()
    for table in args.tables or known:
        if table == "k":
            import choose_k

            choose_k.main()
            continue
        measure, names, seeds = TABLES[table]
        wanted = [name for name in names if name in (args.only or names)]
        if wanted:
            for line in lines(measure, wanted, args.seeds or seeds):
                print(line, flush=True)


if __name__ == "__main__":
    main()
