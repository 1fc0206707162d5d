"""Giant values beside ordinary ones."""

from dataclasses import replace

import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.contract import oracle
from kmbackend.evaluation import internal_scores
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.options import Options
from kmbackend.sources import open_source

FILL = 9.97e36


def blobs(dtype, n=900):
    random = np.random.default_rng(0)
    return (random.normal(size=(4, 6))[np.arange(n) % 4] * 2 + random.normal(size=(n, 6))).astype(dtype)


def constant_column(X, giant):
    X[:, 0] = X[0] = giant


def fills_in_every_row_and_column(X, giant):
    X[0::2, :3] = X[1::2, 3:] = giant


def two_sizes_of_giant(X, giant):
    X[:, 0], X[:, 1] = giant, -(2.0 ** round(np.log2(giant) / 2))
    X[0] = giant


def one_cell(X, giant):
    X[0, 2] = giant


def exact_mean(rows):
    """A plain mean of equal giants is off by more than the other columns' spread."""
    return rows[0] + (rows - rows[0]).mean(axis=0)


def lloyd(X, centers):
    labels = None
    while not np.array_equal(labels, labels := oracle.nearest(X, centers)):
        centers = np.array([exact_mean(X[labels == j]) for j in range(len(centers))])
    return labels, centers


@pytest.mark.parametrize("spoil", [constant_column, fills_in_every_row_and_column, two_sizes_of_giant, one_cell])
@pytest.mark.parametrize(
    ("dtype", "giant"), [(np.float32, 1.7e12), (np.float32, FILL), (np.float64, FILL), (np.float64, 1e130)]
)
def test_labels_and_centers_are_those_of_float64_lloyd(backend, layout, spoil, dtype, giant):
    X = blobs(dtype)
    spoil(X, giant)
    labels, centers = lloyd(oracle.seen(X), oracle.seen(X[:6]))
    model = kmb.KMeans(6, init=X[:6], tol=0).fit(layout(X))
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_allclose(oracle.seen(model.cluster_centers_), centers, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("giant", [1e100, 1.234e130])
def test_one_float64_cell(backend, layout, giant):
    X = blobs(np.float64)
    one_cell(X, giant)
    model = kmb.KMeans(6, init=X[:6], tol=0).fit(layout(X))
    np.testing.assert_array_equal(model.labels_, oracle.lloyd(X, X[:6])[0])


def test_one_giant_weight(backend):
    X, weights = blobs(np.float64), np.ones(900)
    X[0], weights[0] = 1000, 2.0**400
    model = kmb.KMeans(6, init=X[:6], tol=0).fit(X, sample_weight=weights)
    np.testing.assert_array_equal(model.labels_, oracle.lloyd(X, X[:6])[0])


def test_rows_of_unit_length(backend, layout):
    X = blobs(np.float32)
    constant_column(X, 1.7e12)
    rows = oracle.seen(X, normalize=True)
    model = kmb.KMeans(6, init=rows[:6], tol=0, normalize=True).fit(layout(X))
    np.testing.assert_array_equal(model.labels_, lloyd(rows, rows[:6])[0])


def test_streamed_rows_give_the_same_bytes(tmp_path):
    X = blobs(np.float32, 200_000)
    constant_column(X, 1.7e12)
    np.save(tmp_path / "rows.npy", X)
    options = {"init": X[:4], "tol": 0, "max_iter": 3}
    whole = kmb.KMeans(4, **options).fit(X).cluster_centers_
    streamed = kmb.KMeans(4, memory="4MB", **options).fit(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    np.testing.assert_array_equal(streamed.cluster_centers_, whole)
    assert len(np.unique(whole[:, 1:])) > 15


@pytest.mark.parametrize(("spoil", "dtype", "giant"), [(constant_column, np.float32, 1.7e12), (one_cell, float, 1e100)])
def test_dispersion_scores(backend, layout, spoil, dtype, giant):
    X, labels = blobs(dtype), np.append(4, np.arange(1, 900) % 4)
    spoil(X, giant)
    rows = oracle.seen(X)
    means = np.array([exact_mean(rows[labels == j]) for j in range(5)])
    distances = np.linalg.norm(rows - means[labels], axis=1)
    spread = np.bincount(labels, distances) / np.bincount(labels)
    gaps = np.sqrt(oracle.costs(means, means)) + np.diag([np.inf] * 5)
    between = np.sum((means[labels] - exact_mean(means[labels][::-1])) ** 2)
    scores = internal_scores(layout(X), labels)
    assert scores["davies_bouldin"] == pytest.approx(((spread[:, None] + spread) / gaps).max(axis=1).mean())
    assert scores["calinski_harabasz"] == pytest.approx(between / np.sum(distances**2) * 895 / 4)


ORDINARY = {
    "embeddings": lambda random: random.normal(size=(3000, 64)),
    "half precision": lambda random: random.normal(size=(3000, 64)).astype(np.float16),
    "one column": lambda random: random.normal(size=(3000, 1)),
    "with an intercept": lambda random: np.c_[np.ones(3000), random.normal(size=(3000, 2))],
    "pixels": lambda random: random.integers(256, size=(3000, 100)),
    "probabilities": lambda random: random.dirichlet([0.1] * 20, 3000),
    "duplicates": lambda random: random.normal(size=(7, 200))[random.integers(7, size=3000)],
    "rounding residue": lambda random: np.sin(random.integers(8, size=(3000, 12)) * np.pi / 4),
    "mixed units": lambda random: np.c_[np.full(3000, 2024), random.lognormal(size=(3000, 4)) * [1, 10, 1e3, 1e5]],
}


@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_probes_add_no_limbs_to_ordinary_rows(layout, name, dtype):
    X = ORDINARY[name](np.random.default_rng(0)).astype(dtype)
    with open_source(layout(X), Options(), centers=2) as source:
        assert source.summary.probes
        assert (
            source.exact_sum.limbs
            == ExactSum.covering(replace(source.summary, probes=()), None, dtype == np.float64).limbs
        )
