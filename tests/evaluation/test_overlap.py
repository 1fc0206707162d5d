import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.evaluation import overlap


def every_pair(means, spreads):
    gaps = cdist(means, means)
    return ((spreads[:, None] + spreads) / np.where(gaps > 0, gaps, np.inf)).max(axis=1)


@pytest.mark.parametrize("kind", ["plain", "repeated means", "mostly single rows", "wild spreads", "sparse"])
def test_groups_give_the_overlaps_of_every_pair(backend, kind, monkeypatch):
    monkeypatch.setattr(overlap, "GROUP", 16)
    monkeypatch.setattr(overlap, "BOUNDS", 3000)
    random = np.random.default_rng(0)
    means = random.normal(size=(300, 6))
    spreads = random.uniform(1, 2, 300)
    if kind == "repeated means":
        means = means[random.integers(40, size=300)]
    elif kind == "mostly single rows":
        spreads[random.random(300) < 0.9] = 0
    elif kind == "wild spreads":
        spreads = random.lognormal(0, 3, 300)
    elif kind == "sparse":
        means = random.random((300, 200)) * (random.random((300, 200)) < 0.03)
    assert overlap.worst_overlaps(backend, means, spreads) == pytest.approx(every_pair(means, spreads), rel=1e-12)


@pytest.mark.parametrize("share_with_spread", [0.01, 1])
def test_a_cluster_is_measured_against_few_groups(share_with_spread, monkeypatch):
    monkeypatch.setattr(overlap, "GROUP", 32)
    measure = overlap._measure
    pairs = []

    def counting(backend, means, spreads, ids, rivals):
        pairs.append(len(ids) * len(rivals))
        return measure(backend, means, spreads, ids, rivals)

    monkeypatch.setattr(overlap, "_measure", counting)
    random = np.random.default_rng(0)
    spreads = random.uniform(1, 2, 2000) * (random.random(2000) < share_with_spread)
    overlap.worst_overlaps(ArrayBackend(), random.normal(size=(2000, 8)), spreads)
    assert 0 < sum(pairs) < 2000 * 4 * 32
