import numpy as np
import pytest

from kmbackend.report.explanations import tallies


@pytest.fixture(params=[1, 7, 1000])
def rows(request, monkeypatch):
    """Labels with -1 among them and cluster 2 empty, and values with many ties, in blocks of several sizes."""
    monkeypatch.setattr(tallies, "BLOCK", request.param)
    rng = np.random.default_rng(request.param)
    return rng.choice(np.array([-1, 0, 1, 3], np.int32), 60), rng.integers(5, size=60)


def test_sizes_and_sums(rows):
    labels, values = rows
    sizes, sums = tallies.sizes_and_sums(labels, 4, values)
    assert sizes.tolist() == [(labels == cluster).sum() for cluster in range(4)]
    assert sums.tolist() == [values[labels == cluster].sum() for cluster in range(4)]


def test_most_common(rows):
    labels, codes = rows
    table = np.array([np.bincount(codes[labels == cluster], minlength=5) for cluster in range(4)])
    np.testing.assert_array_equal(tallies.most_common(labels, 4, codes, 5), [table.argmax(axis=1), table.max(axis=1)])


@pytest.mark.parametrize("count", [0, 1, 4, 100])
def test_lowest_is_the_start_of_a_stable_sort(rows, count):
    labels, values = rows
    keys = np.where(values == 0, np.inf, values)
    order = [row for row in np.argsort(keys, kind="stable") if values[row]]
    expected = [[row for row in order if labels[row] == cluster][:count] for cluster in range(4)]
    assert tallies.lowest(labels, 4, keys.__getitem__, count) == expected
