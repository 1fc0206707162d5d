"""Scores that need no classes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kmbackend.backends.protocol import Rows
from kmbackend.errors import InputError
from kmbackend.evaluation.clusters import Clusters
from kmbackend.evaluation.dispersion import dispersion_scores
from kmbackend.evaluation.labels import Groups, encode
from kmbackend.evaluation.silhouette import silhouette_work, silhouettes
from kmbackend.options import Options
from kmbackend.sources import Source, open_source
from kmbackend.sources.fallback import cpu_fallback

INTERNAL_SCORES = ("calinski_harabasz", "davies_bouldin", "silhouette")  # those that can choose k
MEANS_BYTES = 32 << 20


def internal_scores(
    X: Any,
    labels: Any,
    metric: str = "euclidean",
    *,
    normalize: bool = False,
    exact: bool = False,
    random_state: Any = 0,
    device: str = "auto",
    n_threads: int | None = None,
    memory: int | str | None = None,
) -> dict[str, Any]:
    """Calinski-Harabasz, Davies-Bouldin, the silhouette and the imbalance of any labelling of the rows of X.

    The first two are Euclidean, on unit rows under cosine or `normalize`; the silhouette uses `metric`. These three
    are None unless there are at least two clusters and more rows than clusters. Zero rows are left out under cosine.

    On large input, unless the metric is cosine or `exact` is set, the silhouette comes from a seeded sample, and
    `silhouette_sample` gives its size.
    """
    options = Options(
        metric, normalize=normalize, random_state=random_state, device=device, n_threads=n_threads, memory=memory
    )
    return _internal_scores(X, encode(labels), exact, options)


@cpu_fallback
def _internal_scores(X: Any, groups: Groups, exact: bool, options: Options) -> dict[str, Any]:
    work = len(groups) + (len(groups.codes) if exact else silhouette_work(len(groups.codes), options.metric))
    with open_source(X, options, centers=work) as source:
        if len(groups.codes) != source.n:
            raise InputError(f"there are {len(groups.codes)} labels, but X has {source.n} rows")
        codes = groups.codes
        if source.summary.zero_rows and source.geometry.metric == "cosine":
            codes = np.where(np.concatenate(source.map(_is_zero)), -1, codes)
        return score_partitions(source, [Clusters.of(source, codes)], options.draw_seed(), exact)[0]


def score_partitions(
    source: Source, partitions: list[Clusters], seed: int, exact: bool = False
) -> list[dict[str, Any]]:
    """The internal scores of several partitions of one source, which share passes over it."""
    scores = {clusters: dict.fromkeys(INTERNAL_SCORES) | {"imbalance": _imbalance(clusters)} for clusters in partitions}
    defined = [clusters for clusters in partitions if 1 < clusters.k < clusters.n]
    by_means = source.geometry.metric == "cosine"  # other silhouettes share the distances between rows instead

    def note(some: list[Clusters], found: list[dict[str, Any]]) -> None:
        for clusters, values in zip(some, found, strict=True):
            scores[clusters].update(values)

    for batch in _batches(source, defined):
        loaded = [clusters.loaded() for clusters in batch]
        note(batch, dispersion_scores(source, loaded))
        if by_means:
            note(batch, silhouettes(source, loaded, seed, exact))
        del loaded  # before the next batch takes its memory
    if not by_means:
        note(defined, silhouettes(source, defined, seed, exact))
    return list(scores.values())


def _imbalance(clusters: Clusters) -> float | None:
    """FAISS's imbalance factor: the size of a random row's cluster, over the size that equal clusters would have."""
    return clusters.k * int(clusters.sizes @ clusters.sizes) / clusters.n**2 if clusters.n else None


def _batches(source: Source, partitions: list[Clusters]) -> Iterator[list[Clusters]]:
    """The partitions, in groups whose dense means fit in memory together."""
    most = min(MEANS_BYTES, source.spare / 4) / (8 * source.d)
    batch: list[Clusters] = []
    count = 0
    for clusters in partitions:
        if batch and count + clusters.k > most:
            yield batch
            batch = []
            count = 0
        batch.append(clusters)
        count += clusters.k
    if batch:
        yield batch


def _is_zero(rows: Rows) -> np.ndarray:
    return rows.backend.to_host(rows.scale == 0)
