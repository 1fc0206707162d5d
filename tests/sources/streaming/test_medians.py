import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.backends.protocol import Centers
from kmbackend.contract import oracle
from kmbackend.options import Options
from kmbackend.sources import open_source
from tests.sources.cases import encoded, pieces

pytestmark = pytest.mark.usefixtures("small_budgets", "no_spill")


def awkward_columns(rng, n):
    return np.column_stack(
        [
            rng.normal(size=n),
            np.sort(rng.normal(size=n)),
            rng.integers(0, 2, n),
            rng.integers(-2, 3, n),
            np.where(np.arange(n) % 2, 1.0, -1.0) * rng.random(n),  # blocks split evenly, far from the middle
            1 + rng.integers(0, 9, n) * 2.0**-52,
            rng.lognormal(0, 12, n) * rng.choice([-1, 1], n),
            np.where(rng.random(n) < 0.5, 0, rng.random(n)),
            np.full(n, -3.5),
        ]
    )


@pytest.mark.parametrize("seed", range(6))
def test_medians_over_blocks_are_those_of_repeated_rows(backend, layout, seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([24, 61, 400]))
    X, repeats = awkward_columns(rng, n), rng.integers(0, 4, n) if seed % 2 else np.ones(n, int)
    cuts = [0, *np.sort(rng.integers(0, n // 2, 5)) * 2, n]
    starts = [X[:1], X[:2], np.vstack([X[2:5], np.full(9, 1e60)])]
    options = Options("manhattan", memory=1000)
    with open_source(encoded(pieces(layout(X), cuts)), options, repeats / 10 if seed % 2 else None) as source:
        host, centers = source.backend.to_host, Centers.stack(source.backend, starts)
        state, live = source.track(centers.offsets), source.backend.asarray(np.ones(3, bool))
        state.assign(centers, live)
        labels = [np.concatenate(state.map(_labels, run)) for run in range(3)]
        state.update(centers, live)
        found = [host(centers.of(run)) for run in range(3)]
    for start, own, medians in zip(starts, labels, found, strict=True):
        for j, old in enumerate(start):
            rows = np.repeat(X, repeats * (own == j), axis=0)
            np.testing.assert_array_equal(medians[j], oracle.center_of(rows, "manhattan") if len(rows) else old)


def _labels(block, run):
    return block.backend.to_host(block.run_labels(run))


def test_a_streamed_median_of_zero_has_the_sign_that_it_has_in_memory():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 12)) * (rng.random((600, 12)) < 0.15)
    X[:200] = -np.abs(rng.normal(size=(200, 12)))
    X[400:] = np.abs(rng.normal(size=(200, 12)))
    assert np.signbit(X[X == 0]).any()
    whole = kmb.KMeans(1, "manhattan").fit(X)
    streamed = kmb.KMeans(1, "manhattan", memory=30_000).fit(encoded(np.split(X, 3)))
    assert streamed.cluster_centers_.tobytes() == whole.cluster_centers_.tobytes()
