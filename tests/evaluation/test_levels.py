import math

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_blobs

import kmbackend as kmb
from kmbackend.evaluation.evidence import Evidence
from kmbackend.evaluation.levels import choose_without_classes


class Curve(Evidence):
    """Objectives alone, in many columns, with neighbors that say nothing."""

    def __init__(self, objectives, n, separation):
        self.objectives, self.n, self.columns, self.separation = objectives, n, 100, separation

    def cohesion(self, k):
        return np.zeros(1)

    def fine_support(self):
        return self.support()


def choice(gains, tried=None, separation=lambda k: 1.0, n=1000):
    """The choice for a curve on which each further cluster cuts the objective's logarithm by the next gain."""
    objectives = dict(enumerate(np.exp(-np.cumsum([0, *gains])), 1))
    tried = list(tried or objectives)
    return choose_without_classes(Curve({k: objectives[k] for k in {1, *tried}}, n, separation), tried)


@pytest.mark.parametrize("tried", [range(1, 15), range(4, 10), range(3, 14, 2), range(7, 12), [2, 4, 7, 14]])
def test_an_elbow_is_found_on_any_range(tried):
    found = choice([0.1] * 6 + [0.01] * 7, tried)
    assert (found.k, found.by) == (7, "auto")
    assert "elbow at k=7" in found.reason
    assert ("smallest tried" in found.reason) == (tried[0] == 7)
    assert 1 <= len(found.candidates) <= 3
    assert set(found.candidates) <= set(tried) - {7}


def test_fits_that_fell_short_make_no_elbow():
    assert choice([0.1, 0.1, 0.001, 0.199, 0.1, 0.1, 0.02, 0.02, -0.01, 0.05, 0.02, 0]).k == 7


def test_a_smooth_curve_gives_the_point_of_diminishing_returns():
    found = choice(0.03 * np.arange(1, 30) ** -0.6)
    assert 4 <= found.k <= 7
    assert "no sharp elbow" in found.reason


def test_a_range_that_is_too_short_says_so():
    found = choice([0.02] * 9)
    assert found.k == 10
    assert "try larger k" in found.reason


def test_a_finalist_must_be_separated():
    gains = [0.1] * 6 + [0.01] * 7
    assert choice(gains, separation=lambda k: -math.inf if k == 7 else 1).k in (6, 8)
    unclear = choice(gains, separation=lambda k: 0)
    assert (unclear.k, unclear.candidates) == (None, ())
    assert unclear.reason.startswith("no clear k")


@pytest.mark.parametrize(
    ("X", "ks", "why"),
    [(np.ones((20, 3)), [1, 2, 3], "alike"), (np.eye(3), [1, 2, 3], "too few"), (np.eye(20), [4], "only one k")],
)
def test_nothing_to_choose_from(X, ks, why):
    result = kmb.sweep(X, ks)
    assert result.best_k is None
    assert why in result.choice.reason
    with pytest.raises(KeyError, match="no clear k"):
        result[result.best_k]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "cosine-similarity"])
@pytest.mark.parametrize("k", [2, 5])
def test_blobs(metric, k):
    X, _ = make_blobs(300, 8, centers=k, random_state=k)
    assert kmb.sweep(X, range(2, 9), metric=metric, n_init=1).best_k == k


def test_a_handful_of_rows_up_to_one_cluster_each():
    X = [[0, 0], [0.1, 0], [0, 0.2], [9, 9], [9.2, 9], [9, 9.1]]
    assert kmb.sweep(X, range(1, 7)).best_k == 2


def test_planted_topics():
    random = np.random.default_rng(0)
    own = 500 + 40 * (np.arange(600) % 12)[:, None] + random.integers(40, size=(600, 12))
    words = np.hstack([own, random.integers(500, size=(600, 18))])
    X = sp.csr_array((np.ones(words.size), (np.arange(600).repeat(30), words.ravel())))
    assert kmb.sweep(X, range(8, 17), metric="cosine", n_init=2).best_k == 12


@pytest.mark.parametrize("kind", ["normal", "uniform"])
@pytest.mark.parametrize(("n", "d"), [(500, 1), (800, 2), (800, 3), (60, 10), (150, 300)])
@pytest.mark.parametrize("stretch", [1, 0.5])
def test_noise_has_no_clear_k(kind, n, d, stretch):
    X = getattr(np.random.default_rng(n), kind)(size=(n, d)) * stretch ** np.arange(d)
    assert kmb.sweep(X, n_init=1).best_k is None


def test_the_words(datasets):
    assert kmb.sweep(kmb.io.read(datasets / "words").rows).best_k in (3, 4)


@pytest.mark.parametrize("name", ["s1", "s4"])
def test_fifteen_clusters_in_the_plane(datasets, name):
    assert kmb.sweep(np.loadtxt(datasets / f"sipu/{name}.data.gz"), range(2, 26), n_init=1).best_k == 15


def test_two_elbows_are_two_levels():
    found = choice([0.8] * 2 + [0.1] * 17 + [0.005] * 15, separation=lambda k: min(k, 20))
    assert found.levels == [3, 20]
    assert found.k in found.levels


def test_a_later_elbow_that_adds_no_separation_is_no_level():
    assert choice([2] * 2 + [0.05] * 17 + [0.005] * 15).levels == [3]


def test_clean_groups_beside_a_column_of_noise():
    X = np.c_[np.eye(3)[np.arange(90) % 3], np.random.default_rng(0).uniform(size=90)]
    assert kmb.sweep((X - X.mean(axis=0)) / X.std(axis=0), n_init=3).best_k == 3


def test_an_exact_fit_is_not_said_to_gain_further():
    ratings = np.random.default_rng(0).integers(5, size=(2000, 2))
    result = kmb.sweep(ratings)
    assert result.choice.reason == "every row lies on its centre at k=25"
