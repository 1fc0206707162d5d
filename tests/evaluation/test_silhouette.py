import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.evaluation import internal_scores
from kmbackend.evaluation.clusters import Clusters
from kmbackend.evaluation.silhouette import silhouettes
from kmbackend.options import Options
from kmbackend.sources import open_source


def blobs(n, k, giants=()):
    """Each giant value is one cell, in a row that is a cluster of its own."""
    random = np.random.default_rng(0)
    labels = np.arange(n) % k + len(giants)
    X = random.normal(size=(labels.max() + 1, 4))[labels] * 6 + random.normal(size=(n, 4))
    for row, giant in enumerate(giants):
        X[row, row % 4] = giant
        labels[row] = row
    return X, labels


def brute_force(X, labels, metric="euclidean"):
    return silhouette_score(cdist(X, X, metric.replace("manhattan", "cityblock")), labels, metric="precomputed")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("k", [3, 140])
@pytest.mark.parametrize("giants", [[1e9], [1e14], [-1e20], [9.97e36], [1e15, 1e40, 1e70, 1e100, 1e130]], ids=str)
def test_giant_cells_leave_the_other_rows_their_silhouettes(backend, layout, metric, k, giants):
    X, labels = blobs(300, k, giants)
    found = internal_scores(layout(X), labels, metric)["silhouette"]
    assert found == pytest.approx(brute_force(X, labels, metric), abs=1e-7)


def test_a_giant_may_share_a_cluster(backend, layout):
    X, labels = blobs(300, 4)
    X[[5, 9], 1] = 1e20
    assert internal_scores(layout(X), labels)["silhouette"] == pytest.approx(brute_force(X, labels), abs=1e-7)


def test_a_sample_that_holds_giants():
    X, labels = blobs(4200, 3)
    X[::50, 0], labels[::50] = 9.97e36, 3
    assert internal_scores(X, labels)["silhouette"] == pytest.approx(brute_force(X, labels), abs=0.02)


def test_with_a_giant_the_bytes_are_the_same_on_every_back_end_and_in_any_company(backend, use_backend):
    X, labels = blobs(300, 3, [1e10])
    halves = np.arange(300) % 2

    def scores(*partitions):
        with open_source(X, Options(), centers=4) as source:
            return silhouettes(source, [Clusters.of(source, each) for each in partitions], 0, False)

    together = scores(labels, halves)
    use_backend(ArrayBackend)
    assert scores(labels) + scores(halves) == together


def test_the_device_is_waited_for_once_however_many_tiles_there_are(use_backend):
    class Counting(ArrayBackend):
        tile, waits = 3000, 0

        def to_host(self, array):
            self.waits += 1
            return array

    use_backend(Counting)
    X, labels = blobs(300, 3)
    with open_source(X, Options(), centers=3) as source:
        clusters = Clusters.of(source, labels)
        before = source.backend.waits
        silhouettes(source, [clusters, clusters], 0, False)
        assert source.backend.waits - before == 1
