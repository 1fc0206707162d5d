import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_blobs

import kmbackend as kmb
from kmbackend.fitting import Job
from kmbackend.sources.shards import Shards
from tests.sources.cases import assert_same_run, encoded

FIRST = list(range(1, 11))
X, Y = make_blobs(690, 8, centers=23, random_state=0)


@pytest.fixture(scope="module")
def result():
    return kmb.sweep(X, n_init=1)


def test_the_range_goes_on_to_an_elbow_between_rungs_and_then_stops(result):
    assert (result.best_k, result.levels) == (23, [23])
    assert result.ks[:10] == FIRST
    assert 23 < result.ks[-1] <= 60


def test_a_k_is_the_same_alone(result):
    assert_same_run(kmb.fit(X, 23, n_init=1), result[23])


@pytest.mark.parametrize("ks", [None, "auto"])
def test_few_clusters_need_no_more_than_ten(ks):
    found = kmb.sweep(make_blobs(300, 40, centers=4, random_state=0)[0], ks, n_init=1)
    assert (found.ks, found.levels) == (FIRST, [4])


def test_a_given_range_is_kept():
    assert kmb.sweep(X, range(1, 11), n_init=1).ks == FIRST


@pytest.mark.parametrize(("n", "options", "top"), [(1, {}, 1), (6, {}, 6), (47, {}, 10), (690, {"sample": 60}, 15)])
def test_the_range_ends_where_rows_run_short(n, options, top):
    assert kmb.sweep(X[:n], n_init=1, **options).ks[-1] == top


def test_the_range_ends_where_memory_does(monkeypatch):
    monkeypatch.setattr(Job, "has_room", lambda job, k: k <= 15)
    assert kmb.sweep(X, n_init=1).ks[-1] == 15


def test_groups_within_groups_have_two_levels():
    random = np.random.default_rng(0)
    centers = (random.normal(size=(3, 1, 16)) * 40 + random.normal(size=(3, 6, 16)) * 4).reshape(18, 16)
    assert kmb.sweep(centers.repeat(30, axis=0) + random.normal(size=(540, 16)), n_init=1).levels == [3, 18]


def test_topics_of_uneven_size_and_spread_are_found_without_an_elbow():
    random = np.random.default_rng(0)
    sizes = (400 / np.arange(3, 43)).astype(int) + 12
    y = np.arange(40).repeat(sizes)
    scales = np.arange(1, 65) ** -0.4
    rows = random.normal(size=(40, 64))[y] + random.normal(size=(len(y), 64)) * random.uniform(0.6, 1.6, 40)[y, None]
    found = kmb.sweep(rows * scales, metric="cosine", n_init=1)
    ari = {run.k: kmb.evaluation.external_scores(y, run.labels)["ari"] for run in found}
    assert "nearest neighbours" in found.choice.reason
    assert found.levels[-1] == found.best_k > 20
    assert ari[found.best_k] > 0.85 * max(ari.values()) > ari[10]


def test_classes_take_the_range_to_their_number_and_leave_the_automatic_choice():
    line = np.random.default_rng(0).normal(size=(680, 1)) + np.zeros(40)
    rows = line + np.random.default_rng(1).normal(size=(680, 40)) * 0.3
    y = kmb.fit(rows, 17, n_init=1).labels
    found = kmb.sweep(rows, y=y, n_init=1)
    assert (found.best_k, found.levels) == (17, [17])
    assert found.automatic == kmb.sweep(rows, n_init=1).choice


def test_progress_never_goes_back():
    calls = []
    kmb.sweep(X, n_init=1, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert calls[-1][0] == calls[-1][1] > 10


def test_rows_without_weight_or_direction_do_not_count():
    random = np.random.default_rng(0)
    rows = np.vstack([X, np.zeros((20, 8)), random.normal(size=(100, 8))])
    weights = np.r_[np.ones(710), np.zeros(100)]
    assert kmb.sweep(rows, metric="cosine", n_init=1, sample_weight=weights).best_k == 23


def test_every_back_end_makes_the_same_choice(backend, result):
    found = kmb.sweep(X, n_init=1)
    assert (found.ks, found.choice) == (result.ks, result.choice)


@pytest.mark.parametrize("form", [sp.csr_array, lambda rows: encoded(np.array_split(rows, 3))])
def test_sparse_and_streamed_rows_make_the_same_choice(result, form):
    rows = form(X)
    found = kmb.sweep(rows, n_init=1, memory="1MB" if isinstance(rows, Shards) else None)
    assert (found.ks, found.levels) == (result.ks, result.levels)


def test_wine(datasets):
    assert kmb.cluster(datasets / "tables/wine.data").sweep.choose("auto").levels == [3]


def test_rows_without_weight_neither_hide_clusters_nor_make_them():
    groups = make_blobs(2000, 8, centers=4, random_state=0)[0]
    noise = np.random.default_rng(0).normal(size=(2000, 8))
    weights = np.r_[np.ones(300), np.zeros(2000)]
    assert kmb.sweep(np.vstack([groups[:300], 10 * noise]), n_init=1, sample_weight=weights).levels == [4]
    assert kmb.sweep(np.vstack([noise[:300], groups]), n_init=1, sample_weight=weights).levels == []


@pytest.mark.parametrize("distinct", [10, 13])
def test_a_few_distinct_rows_are_that_many_clusters(distinct):
    found = kmb.sweep(np.random.default_rng(3).normal(size=(distinct, 40)).repeat(20, axis=0), n_init=1)
    assert found.best_k == distinct
    assert "try larger" not in found.choice.reason


def test_a_row_that_is_repeated_often_does_not_end_the_range():
    assert kmb.sweep(np.vstack([X, np.zeros((1300, 8))]), n_init=1).levels[-1] == 24


def test_a_few_touching_clusters_in_a_plane_need_no_more_than_ten():
    rows = np.random.default_rng(0).normal(size=(3000, 2)) + np.tile([[0, 0], [4, 0], [2, 3.5]], (1000, 1))
    found = kmb.sweep(rows, n_init=1)
    assert (found.ks, found.levels) == (FIRST, [3])


def test_many_clusters_in_a_plane_are_found_though_some_touch():
    rows, y = make_blobs(3000, 2, centers=60, cluster_std=0.25, random_state=0)
    found = kmb.sweep(rows, n_init=1)
    assert kmb.evaluation.external_scores(y, found[found.best_k].labels)["ari"] > 0.85


def test_a_score_says_when_its_best_k_is_at_the_edge():
    assert "try larger k" in kmb.sweep(X, range(1, 6), Y, n_init=1).choice.reason
    assert "tried" not in kmb.sweep(X, [20, 23, 30], Y, n_init=1).choice.reason
