import numpy as np
import pytest

from kmbackend.contract import oracle
from kmbackend.engine.lloyd import converge
from kmbackend.engine.runs import RunBatch
from kmbackend.engine.search.coreset import coreset
from kmbackend.options import Options
from kmbackend.sources import open_source

RNG = np.random.default_rng(0)
X = np.vstack([RNG.normal(size=(150_000, 2)), [[40, 40], [40, 41], [-300, 0]]])
WEIGHTS = np.append(RNG.integers(0, 3, 150_000), [1, 1, 1]).astype(float)
CENTERS = np.array([[-1.0, 0.0], [1.0, 0.0], [40.0, 40.5]])


def drawn(X, weights=None, **options):
    with open_source(X, Options(**options), weights) as source:
        batch = RunBatch(source, [CENTERS])
        converge(batch, 0, 0)
        sample = coreset(source, batch.solution(0, batch.objectives()[0]), np.random.default_rng(1))
        return sample and (sample.backend.to_host(sample.gather().matrix).copy(), sample.sample_weight)


def test_stands_for_the_rows_and_keeps_those_that_matter(backend):
    rows, weights = drawn(X, WEIGHTS)
    assert len(rows) < len(X) / 10
    np.testing.assert_array_equal(rows[-3:], X[-3:])
    np.testing.assert_array_equal(weights[-3:], 1)
    for centers in RNG.normal(size=(3, 4, 2)):
        estimate = weights @ oracle.costs(rows, centers).min(axis=1)
        assert estimate == pytest.approx(WEIGHTS @ oracle.costs(X, centers).min(axis=1), rel=0.05)


def test_blocks_do_not_change_the_draw(tmp_path):
    np.save(tmp_path / "X.npy", X)
    rows, weights = drawn(np.load(tmp_path / "X.npy", mmap_mode="r"), memory="4MB")
    np.testing.assert_array_equal(rows, drawn(X)[0])
    np.testing.assert_allclose(weights, drawn(X)[1], rtol=1e-12)


def test_a_small_input_is_not_sampled():
    assert drawn(X[-20_000:]) is None
