import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import nan_euclidean_distances

import kmbackend as kmb
from kmbackend.dataset import numbered
from kmbackend.features.gaps import Gaps
from kmbackend.io import prepare
from kmbackend.prediction import Assignment
from kmbackend.sources.shards import Shard, Shards


def holed(share, n=300, d=8):
    random = np.random.default_rng(1)
    y = np.arange(n) % 3
    X = 50 + random.normal(0, 8, (3, d))[y] + random.normal(size=(n, d))
    return np.where(random.random((n, d)) < share, np.nan, X), y


def table(X):
    return numbered(X, "table", columns=[f"c{i}" for i in range(X.shape[1])], name="t.csv")


def placed(X, centers, metric, normalize=False):
    n = len(X)
    blank = Assignment(np.zeros(n, np.int32), np.zeros(n), np.zeros(n, np.int32), np.zeros(n))
    return Gaps.find(X).placed(blank, centers, metric, normalize)


def test_rows_with_gaps_are_placed_as_scikit_learn_measures_them():
    X, _ = holed(0.5)
    X = X[np.isnan(X).any(axis=1) & ~np.isnan(X).all(axis=1)]
    centers = np.random.default_rng(2).normal(50, 8, (5, 8))
    distances = nan_euclidean_distances(X, centers)
    found = placed(X, centers, "euclidean")
    np.testing.assert_array_equal(np.c_[found.labels, found.runner_up], distances.argsort(axis=1)[:, :2])
    np.testing.assert_allclose(np.c_[found.distance, found.distance + found.margin], np.sort(distances)[:, :2], 1e-6)
    np.testing.assert_array_equal(found.gaps, np.isnan(X).sum(axis=1))


@pytest.mark.parametrize(
    ("metric", "normalize", "label", "distance"),
    [
        ("manhattan", False, 0, 3),
        ("cosine", False, 1, 0),
        ("cosine-similarity", False, 1, 1),
        ("euclidean", True, 1, 0),
    ],
)
def test_each_metric_sees_only_the_cells_that_are_there(metric, normalize, label, distance):
    X = np.array([[3, 4, np.nan], [np.nan] * 3])
    found = placed(X, np.array([[4.0, 3, 900], [30, 40, -7]]), metric, normalize)
    assert found.labels.tolist() == [label, -1]
    assert found.runner_up.tolist() == [1 - label, -1]
    np.testing.assert_allclose(found.distance, [distance, np.nan], atol=1e-12)


def test_gaps_make_no_groups_of_their_own_even_when_no_row_is_whole():
    X, y = holed(0.3)
    X[np.arange(300), np.random.default_rng(3).integers(8, size=300)] = np.nan
    given = X.copy()
    prepared = prepare(table(X))
    np.testing.assert_array_equal(X, given)
    np.testing.assert_array_equal(prepared.rows[X == X], X[X == X])
    result = kmb.report.settle(kmb.sweep(prepared.rows, range(1, 7)), table(X), prepared)
    assert result.best_k == 3
    assert adjusted_rand_score(y, result[3].labels) > 0.95


def test_scaling_and_the_cards_use_only_the_cells_that_are_there():
    X, _ = holed(0.2)
    prepared = prepare(table(X), scale=True)
    np.testing.assert_allclose(prepared.rows[X == X], ((X - np.nanmean(X, 0)) / np.nanstd(X, 0))[X == X])
    findings = kmb.report.Findings.of(table(X), prepared, kmb.sweep(prepared.rows, 3))
    labels = findings.explanation.assignment.labels
    for cluster in findings.explanation.clusters:
        assert len(cluster.features) == 8
        assert not np.isnan(X[[member.row for member in cluster.members]]).any()
        for feature in cluster.features:
            assert feature.mean == pytest.approx(np.nanmean(X[labels == cluster.cluster, feature.column]))
            assert feature.elsewhere == pytest.approx(np.nanmean(X[labels != cluster.cluster, feature.column]))


def test_streamed_rows_are_filled_as_those_in_memory():
    X, _ = holed(0.2)
    shards = Shards([Shard.of(part, "part") for part in np.array_split(X, 4)])
    np.testing.assert_array_equal(prepare(table(shards)).rows.load(), prepare(table(X)).rows)


def test_a_column_with_no_numbers_is_named():
    X, _ = holed(0)
    X[:, 2] = np.nan
    with pytest.raises(kmb.InputError, match="no numbers in 'c2'"):
        prepare(table(X))
