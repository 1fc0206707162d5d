from itertools import combinations

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from kmbackend.evaluation.stability import stability


def test_it_is_the_mean_agreement_of_all_pairs():
    random = np.random.default_rng(0)
    truth = random.integers(4, size=80)
    runs = [np.where(random.random(80) < 0.2, random.integers(-1, 4, 80), truth) for _ in range(10)]
    assert stability(runs) == pytest.approx(np.mean([adjusted_rand_score(*pair) for pair in combinations(runs, 2)]))


def test_cluster_numbers_do_not_matter():
    assert stability([np.array([0, 0, 1, 2]), np.array([2, 2, 0, 1])] * 15) == 1


def test_one_restart_has_none():
    assert stability([np.array([0, 1])]) is None
