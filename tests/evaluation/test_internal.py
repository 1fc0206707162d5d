import math
import tracemalloc

import array_api_strict
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn import metrics

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.contract import oracle
from kmbackend.errors import InputError
from kmbackend.evaluation import INTERNAL_SCORES, external_scores, internal_scores

METRICS = ["euclidean", "manhattan", "cosine"]


def blobs(n, d, k, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(k, size=n)
    X = random.normal(size=(k, d))[labels] * 2 + random.normal(size=(n, d))
    X[:, 1:] *= random.random((n, d - 1)) < 0.7
    return X, labels


def expected(X, labels, metric="euclidean", normalize=False):
    X = oracle.seen(X, metric, normalize)
    distances = cdist(X, X, metric.replace("manhattan", "cityblock"))
    np.fill_diagonal(distances, 0)
    return {
        "calinski_harabasz": metrics.calinski_harabasz_score(X, labels),
        "davies_bouldin": metrics.davies_bouldin_score(X, labels),
        "silhouette": metrics.silhouette_score(distances, labels, metric="precomputed"),
        "imbalance": (labels[:, None] == labels).mean() * len(set(labels)),
    }


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("n", "d", "k"), [(12, 2, 7), (700, 9, 4), (400, 140, 3), (330, 3, 200)])
def test_scores_match_scikit_learn(backend, layout, metric, n, d, k):
    X, labels = blobs(n, d, k)
    assert internal_scores(layout(X), labels, metric) == pytest.approx(expected(X, labels, metric), rel=1e-7)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_unit_rows(backend, layout, metric):
    X, labels = blobs(90, 5, 3)
    X[4] = 0
    found = internal_scores(layout(X), labels, metric, normalize=True)
    assert found == pytest.approx(expected(X, labels, metric, True), rel=1e-7)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_narrow_types_are_scored_in_float64(backend, dtype):
    X, labels = blobs(200, 6, 3)
    X = (X * 10 + 120).astype(dtype)
    assert internal_scores(X, labels) == pytest.approx(expected(X, labels), rel=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(("offset", "scale"), [(2.0**30, 1), (0, 1e100), (0, 1e-100)])
def test_offsets_and_scales_change_nothing(backend, layout, metric, offset, scale):
    X, labels = blobs(120, 4, 3)
    X = np.round(X * 64) / 64
    found = internal_scores(layout(X * scale + offset), labels, metric)
    assert found == pytest.approx(expected(X, labels, metric), rel=1e-6)


def test_any_labels_and_either_name_for_cosine():
    X, labels = blobs(60, 4, 3)
    scores = internal_scores(X, labels, "cosine")
    assert internal_scores(X, np.array([-1, 5, 10**9])[labels], "cosine-similarity") == scores
    assert internal_scores(X.tolist(), [f"topic {label}" for label in labels], "cosine") == scores


@pytest.mark.parametrize("metric", METRICS)
def test_perfect_clusters_have_infinite_calinski_harabasz(backend, layout, metric):
    X = [[0.3, 0.7, 0.1]] * 3 + [[0.9, 0, 0.2]] * 7 if metric == "cosine" else [[0.0], [0], [9], [9]]
    scores = internal_scores(layout(X), [row == X[0] for row in X], metric)
    assert [scores[name] for name in INTERNAL_SCORES] == [math.inf, 0, pytest.approx(1)]


@pytest.mark.parametrize("metric", METRICS)
def test_identical_rows_in_two_clusters_score_zero(backend, layout, metric):
    for row in np.random.default_rng(0).random((8, 5)):
        scores = internal_scores(layout([row] * 10), [0] * 3 + [1] * 7, metric)
        assert scores == dict.fromkeys(INTERNAL_SCORES, 0) | {"imbalance": 1.16}


@pytest.mark.parametrize("labels", [[0, 0, 0], [0, 1, 2]])
def test_one_cluster_or_only_singletons_have_only_an_imbalance(labels):
    assert internal_scores([[0], [1], [5]], labels) == dict.fromkeys(INTERNAL_SCORES) | {"imbalance": 1}


def test_zero_rows_are_left_out_under_cosine(backend, layout):
    X, labels = blobs(50, 4, 3)
    padded = internal_scores(layout(np.vstack([np.zeros((3, 4)), X])), [-1, -1, 0, *labels], "cosine")
    assert padded == pytest.approx(expected(X, labels, "cosine"), rel=1e-9)
    assert set(internal_scores(layout(np.zeros((3, 4))), [0, 0, 1], "cosine").values()) == {None}


@pytest.mark.parametrize("k", [5, 600])
def test_a_sampled_silhouette_is_close_seeded_and_declared(k):
    X, _ = blobs(4200, 2, 5)
    labels = oracle.nearest(X, X[:k])
    truth = metrics.silhouette_score(X, labels)
    sampled, exact = internal_scores(X, labels), internal_scores(X, labels, exact=True)
    assert sampled["silhouette"] == pytest.approx(truth, abs=0.04)
    assert sampled["silhouette_sample"] < len(X)
    assert sampled == internal_scores(X, labels) != internal_scores(X, labels, random_state=1)
    assert exact["silhouette"] == pytest.approx(truth, rel=1e-9)
    assert "silhouette_sample" not in exact


def test_the_cosine_silhouette_is_never_sampled():
    X, labels = blobs(4200, 3, 4)
    scores = internal_scores(X, labels, "cosine")
    assert scores["silhouette"] == pytest.approx(metrics.silhouette_score(X, labels, metric="cosine"), rel=1e-9)
    assert "silhouette_sample" not in scores


@pytest.mark.parametrize("metric", METRICS)
def test_sparse_input_stays_sparse(metric):
    random = np.random.default_rng(0)
    X = sp.csr_array((random.random(30_000), random.choice(10**9, 30_000, replace=False), np.arange(0, 30_001, 50)))
    internal_scores(X[:3], [0, 0, 1], metric)
    tracemalloc.start()
    scores = internal_scores(X, np.arange(600) % 3, metric)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 600 * 30_000 * 8 / 4
    assert scores["calinski_harabasz"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("metric", METRICS)
def test_every_back_end_gives_the_scores_of_the_reference(backend, layout, metric, use_backend):
    """To the byte on a CPU. A card adds in another order, but always in the same one."""
    X, labels = blobs(300, 20, 4)
    scores = internal_scores(layout(X), labels, metric)
    assert internal_scores(layout(X), labels, metric) == scores
    use_backend(ArrayBackend)
    rounding = 0 if backend.name == "cpu" else 1e-13
    assert internal_scores(layout(X), labels, metric) == pytest.approx(scores, rel=rounding, abs=0)


class StrictBackend(ArrayBackend):
    """Offers only the array API, on a device that NumPy cannot read."""

    xp, device = array_api_strict, array_api_strict.Device("device1")

    def to_host(self, array):
        return np.from_dlpack(array.to_device(array_api_strict.Device("CPU_DEVICE")))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [3, 200])
def test_dense_scores_need_only_the_array_api(metric, k, use_backend, monkeypatch):
    monkeypatch.setattr("kmbackend.evaluation.overlap.GROUP", 16)
    use_backend(StrictBackend)
    X, labels = blobs(330, 3, k)
    assert internal_scores(X, labels, metric) == pytest.approx(expected(X, labels, metric), rel=1e-7)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[0], [1]], {}, "3 labels, but X has 2 rows"),
        ([[0], [np.nan], [1]], {}, "row 1, column 0 of X is NaN"),
        ([[0], [1], [2]], {"metric": "hamming"}, "metric must be one of"),
    ],
)
def test_bad_input_is_named(X, options, message):
    with pytest.raises(InputError, match=message):
        internal_scores(X, [0, 0, 1], **options)


def test_the_published_sports_labels(datasets):
    from kmbackend import io

    sports = io.read([datasets / "sports/train.dat"], labels=datasets / "sports/classes.txt")
    X, labels = io.prepare(sports).rows, np.loadtxt(datasets / "sports/published_labels.txt", int)
    calinski_harabasz = internal_scores(X, labels, "cosine")["calinski_harabasz"]
    assert calinski_harabasz == pytest.approx(50.653014, abs=1e-5)
    objective = X.shape[0] - sum(np.linalg.norm(X[labels == j].sum(axis=0)) for j in np.unique(labels))
    assert objective == pytest.approx(6519.7278, abs=1e-3)
    scores = external_scores(sports.classes, labels)
    assert (scores["nmi"], scores["ari"]) == pytest.approx((0.663537, 0.576209), abs=1e-6)


@pytest.mark.parametrize("metric", METRICS)
def test_rows_on_disk_or_in_pieces_score_the_same(tmp_path, metric, monkeypatch):
    X, labels = blobs(30_000, 40, 4)
    np.save(tmp_path / "rows.npy", X)
    whole = pytest.approx(internal_scores(X, labels, metric), rel=1e-12)
    assert internal_scores(np.load(tmp_path / "rows.npy", mmap_mode="r"), labels, metric, memory="4MB") == whole
    monkeypatch.setattr("kmbackend.evaluation.clusters.PIECE_ROWS", 7001)
    assert internal_scores(X, labels, metric) == whole


def test_many_sparse_clusters(backend):
    X, labels = sp.random_array((300, 800), density=0.01, random_state=0, format="csr"), np.arange(300) // 2
    assert internal_scores(X, labels) == pytest.approx(expected(X, labels), rel=1e-7)


@pytest.mark.parametrize("metric", METRICS)
def test_pieces_on_threads_give_the_same_bytes(metric, layout, monkeypatch):
    monkeypatch.setattr("kmbackend.evaluation.clusters.PIECE_ROWS", 100)
    X, labels = blobs(1500, 6, 5)
    one, many = (internal_scores(layout(X), labels, metric, device="cpu", n_threads=n) for n in (1, 4))
    assert one == many
    assert many["silhouette"] == pytest.approx(metrics.silhouette_score(X, labels, metric=metric))
    if metric != "cosine":
        assert many["davies_bouldin"] == pytest.approx(metrics.davies_bouldin_score(X, labels))
