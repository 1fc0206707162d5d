import calendar

import numpy as np
import pytest
from sklearn import datasets
from sklearn.decomposition import PCA

from kmbackend.dataset import numbered
from kmbackend.features.groups import find_groups
from kmbackend.features.units import judge_units
from kmbackend.io import prepare

GROUP = np.arange(300) % 3
WORDS = [first + second for first in "abcdefghijkl" for second in "abcdefghij"]


def noise(*deviations):
    return np.random.default_rng(0).normal(size=(300, len(deviations))) * deviations


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("name", "scaled"), [("wine", True), ("breast_cancer", True), ("iris", False), ("digits", False)]
)
def test_public_tables(name, scaled, named):
    data = getattr(datasets, f"load_{name}")()
    assert (judge_units(data.data, list(data.feature_names) if named else None) is not None) == scaled


@pytest.mark.parametrize(
    ("X", "names"),
    [
        pytest.param(noise(40, 30, *[1] * 46), None, id="embeddings with two large dimensions"),
        pytest.param(PCA(40).fit_transform(datasets.load_digits().data), None, id="principal components"),
        pytest.param(np.abs(noise(*[1] * 20, *[70] * 16)).clip(0, 255).round(), None, id="pixels with a dark border"),
        pytest.param(noise(0.1, 30), ["pickup_lat", "pickup_lon"], id="places"),
        pytest.param(noise(0.1, 30), ["decimalLatitude", "longitude_deg"], id="places under longer names"),
        pytest.param(noise(100, 100, 3), ["x", "y", "z"], id="points"),
        pytest.param(np.abs(noise(*np.geomspace(1, 200, 30))), list(map(str, range(1990, 2020))), id="years"),
        pytest.param(np.abs(noise(*np.geomspace(1, 20, 12))), list(calendar.month_abbr)[1:], id="months"),
        pytest.param(np.abs(noise(*np.tile([1, 30, 900], 40))).round(), WORDS, id="counts of many words"),
        pytest.param(noise(30, 1, 1), ["Length (mm)", "Width (mm)", "Depth (mm)"], id="one unit in the names"),
        pytest.param(noise(1, 1, 1) + np.outer(GROUP, [20, 0, 0]), list("abc"), id="groups along one axis"),
        pytest.param(np.random.default_rng(0).dirichlet([40, 40, 0.3], 300), list("abc"), id="shares"),
        pytest.param(np.r_[noise(1, 1, 1), [[1e9, 0, 0]]], list("abc"), id="a stray value"),
        pytest.param(noise(1, 1, 0), list("abc"), id="a constant column"),
    ],
)
def test_columns_that_share_a_unit_are_left_alone(X, names):
    assert judge_units(X, names) is None


@pytest.mark.parametrize(
    ("X", "names"),
    [
        (noise(12, 20000), ["age", "income"]),
        (noise(12, 20000), None),
        (noise(1, 1000), ["x", "y"]),
        (noise(4, 1), ["height_cm", "weight_kg"]),
        (np.c_[noise(2), GROUP == 0], ["grade", "member"]),
        (noise(*[500] * 9, 1), list("abcdefghij")),
        (noise(*[1] * 12, 12) + 50, list("abcdefghijklm")),
        (np.c_[noise(*[0.1] * 60), noise(*[900] * 60).round()], WORDS),
        (np.where(GROUP[:, None] == [0, 1, 2], np.nan, noise(1, 1, 50)), list("abc")),
    ],
)
def test_columns_in_different_units_are_scaled(X, names):
    np.testing.assert_array_equal(judge_units(X, names), np.ones(X.shape[1]))


def test_only_groups_that_another_column_confirms_count_double():
    unrelated = np.arange(300) % 2
    X = noise(1, 1, 1, 5000) + np.c_[20 * GROUP, 20 * (GROUP == 2), 20 * unrelated, 0 * GROUP]
    assert judge_units(X, list("abcd")).tolist() == [2, 2, 1, 1]


def test_a_rare_flag_and_a_mostly_empty_column_have_less_say():
    row = np.arange(300)
    X = np.c_[noise(1, 1000), row < 3, row < 100, np.where(row < 6, row, np.nan)]
    ready = prepare(numbered(X, "table", columns=list("abcde")))
    assert np.ptp(ready.rows[:, 2]) == pytest.approx(3)
    assert ready.rows[:, [0, 1, 3]].std(axis=0) == pytest.approx(1)
    assert ready.rows[:6, 4].std() == pytest.approx(0.2)
    assert "mostly empty: 'c', 'e'" in ready.notes[0]


def test_groups_are_cut_between_them_and_never_found_in_one_heap():
    values = noise(1)[:, 0] + np.array([0, 15, 40])[GROUP]
    groups = find_groups(np.sort(values))
    np.testing.assert_array_equal(np.searchsorted(groups.cuts, values), GROUP)
    assert groups.deviation == pytest.approx(1, rel=0.15)
    random = np.random.default_rng(0)
    heaps = [draw(size=100) for draw in (random.uniform, random.normal, random.lognormal) for _ in range(10)]
    assert not any(find_groups(np.sort(heap)) for heap in [*heaps, GROUP * 1.0])


def test_only_tables_are_scaled_unasked_and_the_option_overrides():
    X = noise(1, 1000)
    table = numbered(X, "table", columns=["a", "b"])
    np.testing.assert_allclose(prepare(table).rows, (X - X.mean(0)) / X.std(0))
    assert prepare(table, scale=False).rows is X
    assert prepare(numbered(X, "vectors")).rows is X
    assert prepare(numbered(noise(1, 2), "table", columns=["a", "b"]), scale=True).rows.std(0) == pytest.approx(1)
