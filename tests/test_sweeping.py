import itertools
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics
from sklearn.datasets import make_blobs

import kmbackend as kmb
from kmbackend.evaluation import INTERNAL_SCORES, external_scores, internal_scores

METRICS = ["euclidean", "manhattan", "cosine"]
X, Y = make_blobs(150, 6, centers=3, random_state=0)
NAMES = np.array(["pear", "fig", "apple"])[Y]


@pytest.fixture(scope="module")
def result():
    return kmb.sweep(X, range(1, 6), NAMES, n_init=3)


def test_classes_choose_the_k_with_the_highest_f1(result):
    assert (result.best_k, result.choice.by, result.choice.candidates[0]) == (3, "f1", 4)
    assert (result.ks, len(result), result.device) == ([1, 2, 3, 4, 5], 5, "cpu")
    assert (result.n_samples, result.n_features) == X.shape


def test_the_contingency_table_has_a_row_for_each_class(result):
    run = result[4]
    assert run.classes == ["apple", "fig", "pear"]
    assert np.array_equal(run.contingency, metrics.cluster.contingency_matrix(NAMES, run.labels))


def test_one_cluster_has_full_recall_and_no_internal_scores(result):
    assert result[1].scores["recall"] == 1
    assert [result[1].scores[name] for name in INTERNAL_SCORES] == [None] * 3


def test_rows_are_plain_and_the_table_is_numeric(result):
    assert json.loads(json.dumps(result.rows(), allow_nan=False)) == result.rows()
    table = result.table()
    assert table["k"].tolist() == result.ks
    assert table["silhouette"].isna().tolist() == [True, False, False, False, False]
    assert (table["tp"].dtype, table["silhouette"].dtype) == (np.int64, np.float64)
    assert pickle.loads(pickle.dumps(result)).rows() == result.rows()


def test_the_plot_shows_the_scores(result):
    curves = [list(line.get_ydata()) for axes in result.plot().axes for line in axes.lines]
    assert [run.scores["f1"] for run in result] in curves


def test_choosing_again_keeps_the_runs(result):
    again = result.choose("precision")
    assert (again.best_k, again.choice.by, again.runs) == (3, "precision", result.runs)
    assert result.choose("recall").best_k == 1
    assert result.best_k == result.choose("auto").best_k == 3


def test_a_missing_k_is_explained(result):
    assert 9 not in result
    with pytest.raises(KeyError, match=r"k=9 was not in the sweep, which has \[1, 2, 3, 4, 5\]"):
        result[9]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("options", [{}, {"max_iter": 1}, {"normalize": True}, {"sample_weight": np.arange(150) % 3}])
def test_a_run_has_the_scores_of_its_labels(backend, layout, metric, options):
    for run in kmb.sweep(layout(X), [2, 7], Y, metric, 1, **options):
        internal = internal_scores(layout(X), run.labels, metric, normalize=run.normalize)
        assert run.scores == external_scores(Y, run.labels) | internal | {"stability": None}


@pytest.mark.parametrize("metric", METRICS)
def test_a_k_is_the_same_alone_and_on_any_number_of_threads(metric):
    rows, _ = make_blobs(4200, 5, centers=4, random_state=1)
    swept = kmb.sweep(rows, [2, 4, 6], metric=metric, n_init=2, n_threads=2)[4]
    alone = kmb.fit(rows, 4, metric=metric, n_init=2, n_threads=1)
    assert np.array_equal(swept.labels, alone.labels)
    assert swept.row() == alone.row()
    assert any("sample of" in note for note in alone.notes) == (metric != "cosine")


def test_classes_change_no_clustering_unless_asked():
    random = np.random.default_rng(0)
    rows, y = random.random((200, 8)), random.integers(3, size=200)
    plain, labelled, selected = kmb.fit(rows, 5), kmb.fit(rows, 5, y), kmb.fit(rows, 5, y, select="f1")
    assert np.array_equal(plain.labels, labelled.labels)
    assert (plain.contingency, plain.classes, labelled.notes) == (None, None, ())
    assert selected.scores["f1"] > labelled.scores["f1"]
    assert "the classes were used to choose" in selected.notes[0]


def test_zero_rows_are_a_group_of_their_own_against_classes(backend, layout):
    rows = [[1, 0], [1, 0.1], [0, 1], [0.1, 1], [0, 0]]
    run = kmb.fit(layout(np.array(rows)), 2, list("aabbb"), "cosine")
    assert (run.scores["precision"], run.scores["recall"]) == (1, 0.5)
    assert sorted(run.contingency.tolist()) == [[0, 2], [2, 0]]
    assert run.scores["silhouette"] == pytest.approx(metrics.silhouette_score(rows[:4], [0, 0, 1, 1], metric="cosine"))


@pytest.mark.parametrize("metric", METRICS)
def test_a_sweep_goes_on_past_the_distinct_rows(backend, layout, metric):
    rows = np.repeat([[1.0, 0], [0, 2], [3, 3]], 5, axis=0)
    found = kmb.sweep(layout(rows), range(1, 6), np.arange(15) // 5, metric, 2)
    assert found.best_k == found.choose("auto").best_k == 3
    assert found[5].contingency.shape == (3, 5)
    assert found[5].scores["calinski_harabasz"] == np.inf
    distinct = "directions" if metric.startswith("cosine") else "rows"
    assert any(f"fewer than 5 distinct {distinct}" in note for note in found.notes)


def test_any_collection_of_ks_and_progress():
    heard = []
    found = kmb.sweep(X, iter(np.array([4, 2, 4])), n_init=2, progress=lambda *counts: heard.append(counts))
    assert found.ks == [2, 4]
    assert heard == sorted(heard)
    assert heard[-1][0] == heard[-1][1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ks": []}, "ks is empty"),
        ({"ks": [0, 1]}, "whole number of 1 or more, not 0"),
        ({"ks": [2.5]}, "not 2.5"),
        ({"ks": "1:10"}, "not '1:10'"),
        ({"ks": range(1, 10**12)}, "more clusters than there are rows"),
        ({"y": Y[1:]}, "149 classes in y, but X has 150 rows"),
        ({"select": "f1"}, "needs the rows' classes"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(kmb.InputError, match=message):
        kmb.sweep(X, **arguments)


def test_an_unknown_option_lists_the_known_ones():
    with pytest.raises(TypeError, match=r"no option 'restarts'.*n_init"):
        kmb.fit(X, 2, restarts=3)


def test_a_small_dense_sweep_loads_no_heavy_library():
    script = (
        "import sys, numpy, kmbackend; kmbackend.sweep(numpy.random.rand(50, 3), y=list('ab') * 25).choose('auto');"
        "print(*{'matplotlib', 'numba', 'pandas', 'scipy', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


@pytest.mark.parametrize("call", ["fit(X, 2, n_init=1)", "evaluation.internal_scores(X, X[:, 0] > 0.5)"])
def test_a_costly_silhouette_is_not_left_to_the_plain_back_end(call):
    script = f"import sys, numpy, kmbackend; X = numpy.random.rand(3000, 80); kmbackend.{call}; print(*sys.modules)"
    assert "kmbackend.backends.cpu" in subprocess.check_output([sys.executable, "-c", script], text=True).split()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(30))
def test_awkward_small_input_gives_numbers_or_none(seed):
    random = np.random.default_rng(seed)
    n = int(random.integers(2, 30))
    rows = random.integers(-1, 3, (n, random.integers(1, 5))) * random.choice([1e-120, 0.1, 1e120])
    rows[0, 0] = rows.max() + np.abs(rows).max() or 1
    weights = np.append(1, random.integers(3, size=n - 1)) if seed % 2 else None
    ks = range(random.integers(1, 3), min(n, 8) + 1)
    found = kmb.sweep(rows, ks, metric=METRICS[seed % 3], n_init=2, sample_weight=weights)
    assert found.best_k in (None, *ks)
    for run in found:
        assert all(value is None or value >= -1 for value in run.scores.values())
        assert run.scores["silhouette"] is None or run.scores["silhouette"] <= 1


def test_restarts_and_values_of_k_have_limits():
    X = np.zeros((20_000, 1))
    with pytest.raises(kmb.InputError, match=r"1,000,000,000 restarts .* limit of 100,000"):
        kmb.sweep(X, n_init=10**9)
    with pytest.raises(kmb.InputError, match="limit of 100,000"):
        kmb.KMeans(2, n_init=100_001).fit(X)
    for ks in (range(1, 10**12), itertools.repeat(3)):
        with pytest.raises(kmb.InputError, match="limit of 10,000 values of k"):
            kmb.sweep(X, ks)


def test_a_job_at_the_limits_starts_without_listing_its_runs(monkeypatch):
    class Started(Exception):
        pass

    def start(restarter, runs, rough):
        raise Started(len(runs))

    monkeypatch.setattr("kmbackend.engine.restarts._Restarter.starts", start)
    with pytest.raises(Started):
        kmb.sweep(np.zeros((20_000, 1)), range(1, 10_001), n_init=100_000)


def test_zero_rows_in_a_sample_do_not_extend_the_default_range():
    X = np.zeros((100, 5))
    X[:3] = np.eye(3, 5)
    result = kmb.sweep(X, metric="cosine", sample=90)
    assert (result.ks[-1], result.best_k) == (10, None)
