import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from kmbackend.errors import InputError
from kmbackend.evaluation import EXTERNAL_SCORES, contingency, external_scores

COUNTS = ("tp", "fp", "fn", "tn")


def from_table(table):
    classes, clusters = np.indices(np.shape(table)).reshape(2, -1)
    return classes.repeat(np.ravel(table)), clusters.repeat(np.ravel(table))


def test_a_known_table():
    table = [[5, 1, 67], [76, 3, 13], [2, 93, 7]]
    scores = external_scores(*from_table(table))
    assert [scores[name] for name in COUNTS] == [9452, 2348, 2513, 21198]
    assert scores["purity"] == 236 / 267
    assert tuple(scores) == EXTERNAL_SCORES
    assert contingency(*from_table(table)).toarray().tolist() == table


def test_the_textbook_example():
    scores = external_scores(*from_table(np.transpose([[5, 1, 0], [1, 4, 1], [2, 0, 3]])))
    assert [scores[name] for name in COUNTS] == [20, 20, 24, 72]
    assert [scores[name] for name in ("f1", "rand", "ari")] == pytest.approx([0.4762, 0.6765, 0.2429], abs=5e-5)
    assert scores["purity"] == 12 / 17


def test_pair_counts_do_not_overflow():
    scores = external_scores(np.tile(np.int8([0, 1, 0, 1]), 50_000), np.tile(np.int32([0, 0, 1, 1]), 50_000))
    assert [scores[name] for name in COUNTS] == [4_999_900_000, 5 * 10**9, 5 * 10**9, 5 * 10**9]
    assert {type(scores[name]) for name in COUNTS} == {int}
    assert scores["ari"] == pytest.approx(-5.00005e-6, rel=1e-6)


@pytest.mark.parametrize("labels", [[0, 1, 2], [7], [3, 3, 3], [0, 0, 1, 2, 2]])
def test_labels_against_themselves_score_one(labels):
    scores = external_scores(labels, labels)
    assert {value for name, value in scores.items() if name not in COUNTS} == {1.0}


@pytest.mark.parametrize("seed", range(40))
def test_scores_match_their_definitions(seed):
    random = np.random.default_rng(seed)
    n = random.integers(2, 60)
    y, labels = (random.integers(random.choice([1, 2, 5, 200]), size=n) * random.choice([1, -1, 10**12]) for _ in "ab")
    pairs = [(y[i] == y[j], labels[i] == labels[j]) for i, j in combinations(range(n), 2)]
    tp, fp, fn, tn = (pairs.count(kind) for kind in [(1, 1), (0, 1), (1, 0), (0, 0)])
    precision = np.mean([np.mean(y[labels == labels[i]] == y[i]) for i in range(n)])
    recall = np.mean([np.mean(labels[y == y[i]] == labels[i]) for i in range(n)])
    table = metrics.cluster.contingency_matrix(y, labels)
    assert external_scores(y, labels) == pytest.approx(
        {
            "tp": tp,
            "fp": fp,
            "fn": fn,
            "tn": tn,
            "precision": tp / (tp + fp) if tp + fp else 1,
            "recall": tp / (tp + fn) if tp + fn else 1,
            "f1": metrics.f1_score(*zip(*pairs, strict=True), zero_division=1),
            "rand": metrics.rand_score(y, labels),
            "purity": table.max(axis=0).sum() / n,
            "ari": metrics.adjusted_rand_score(y, labels),
            "nmi": metrics.normalized_mutual_info_score(y, labels),
            "bcubed_precision": precision,
            "bcubed_recall": recall,
            "bcubed_f1": 2 / (1 / precision + 1 / recall),
        },
        abs=1e-12,
    )
    assert np.array_equal(contingency(y, labels).toarray(), table)


@pytest.mark.parametrize(
    "y",
    [
        ["b", "a", "b", "nan"],
        np.array([b"b", b"a", b"b", b"c"]),
        np.array(["b", "a", "b", "c"], np.dtypes.StringDType()),
        pd.Series(["b", "a", "b", "c"], index=[3, 2, 1, 0], dtype="category"),
        pd.DataFrame({"class": [0.5, -1.0, 0.5, 2.0]}),
        np.int8([0, -128, 0, 127]),
        np.int64([0, -(2**63), 0, 2**63 - 1]),
        np.uint64([2**64 - 2, 0, 2**64 - 2, 2**64 - 1]),
        [2**63 + 1, -1, 2**63 + 1, 2**63 + 2],
        [1, "1", 1, "x"],
    ],
    ids=repr,
)
def test_any_kind_of_label(y):
    assert external_scores(y, [0, 0, 0, 1]) == external_scores([1, 0, 1, 2], [0, 0, 0, 1])


def test_the_table_names_its_rows_and_columns():
    table = contingency(["pear", "fig", "pear"], [5, -1, -1])
    assert (table.classes.tolist(), table.clusters.tolist()) == (["fig", "pear"], [-1, 5])
    assert table.toarray().tolist() == [[1, 0], [1, 1]]


def test_as_many_classes_and_clusters_as_rows():
    y = np.arange(300_000)
    assert external_scores(y, y // 2)["nmi"] == pytest.approx(2 * math.log(150_000) / math.log(150_000 * 300_000))
    with pytest.raises(InputError, match="300000 classes by 150000 clusters"):
        contingency(y, y // 2).toarray()


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1], "2 classes in y, but 3 labels"),
        ([], "y is empty"),
        (np.zeros((3, 2)), r"shape is \(3, 2\)"),
        (None, "one label for each row"),
        ([[0], [1, 2], [3]], "one number or string"),
        (np.array([0, np.nan, 1]), r"y\[1\] is missing"),
        (["a", "b", None], r"y\[2\] is missing"),
        (["a", math.nan, "b"], r"y\[1\] is missing"),
        (pd.Series(["a", pd.NA, "b"], dtype="string"), r"y\[1\] is missing"),
        (np.ma.masked_equal([0, 1, 2], 1), "masked"),
    ],
)
def test_bad_classes_are_named(y, message):
    with pytest.raises(InputError, match=message):
        external_scores(y, [0, 1, 1])
