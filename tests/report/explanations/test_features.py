import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import kmbackend as kmb
from kmbackend.report.explanations import explain


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_means_and_ranks_match_numpy(seed, dtype, layout, monkeypatch):
    monkeypatch.setattr("kmbackend.report.explanations.features.TILE", 50)
    rng = np.random.default_rng(seed)
    X = (rng.uniform(1, 250, (60, 7)) * (rng.random((60, 7)) < 0.6)).astype(dtype)
    run = kmb.fit(X, 3, n_init=1, refine=False)
    for cluster in explain(layout(X), run, n_features=3).clusters:
        inside, outside = (X[(run.labels == cluster.cluster) == own].mean(axis=0, dtype=float) for own in (True, False))
        contrast = inside - outside if sp.issparse(layout(X)) else abs(inside - outside) / X.std(axis=0, dtype=float)
        columns = [column for column in np.argsort(-contrast)[:3] if contrast[column] > 0]
        assert [feature.column for feature in cluster.features] == columns
        assert [feature.mean for feature in cluster.features] == pytest.approx(inside[columns])
        assert [feature.elsewhere for feature in cluster.features] == pytest.approx(outside[columns])


def test_units_offsets_and_constant_columns_do_not_mislead():
    rng = np.random.default_rng(0)
    telling = np.repeat([0.0, 1.0], 20)[:, None]
    table = np.hstack([rng.normal(0, 1e4, (40, 1)), np.full((40, 1), 0.1), 1e9 + telling / 100])
    found = explain(telling, kmb.fit(telling, 2), features=table, names=["noise", "constant", "telling"])
    assert [[feature.name for feature in cluster.features] for cluster in found.clusters] == [["telling", "noise"]] * 2


def test_terms_keep_their_columns_and_unused_ones_cost_nothing():
    columns = np.array([5, 5, 5, 3_000_000_000, 3_000_000_000])
    X = sp.csr_array((np.ones(5), columns, np.arange(6)), shape=(5, 4_000_000_000))
    found = explain(X, kmb.fit(X, 2, metric="cosine"))
    assert {c.size: [feature.name for feature in c.features] for c in found.clusters} == {3: ["5"], 2: ["3000000000"]}


def test_a_memory_map_is_not_copied(tmp_path):
    X = np.random.default_rng(0).random((20_000, 256), np.float32)
    run = kmb.fit(X[:50], 2, n_init=1, refine=False)
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    explain(mapped, run)  # loads and compiles what it needs
    tracemalloc.start()
    found = explain(mapped, run)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(cluster.size for cluster in found.clusters) == len(X)
    assert peak < X.nbytes / 2


def test_streamed_rows_give_the_same_explanation(layout, monkeypatch):
    monkeypatch.setattr("kmbackend.sources.budget.LEAST", 1)
    X = layout(np.random.default_rng(0).integers(9, size=(300, 6)).astype(float))
    run = kmb.fit(X, 3, n_init=1, refine=False)
    assert explain(X, run, memory="2kB").clusters == explain(X, run).clusters


def test_pieces_on_threads_give_the_same_means(monkeypatch):
    monkeypatch.setattr("kmbackend.report.explanations.features.PIECE_VALUES", 1)
    X = np.random.default_rng(0).normal(size=(3000, 4))
    X[:500] = 0  # a whole piece of rows with no cluster
    run = kmb.fit(X, 3, metric="cosine", n_init=1, refine=False)
    one, many = (explain(X, run, n_threads=n).clusters for n in (1, 4))
    assert one == many
    for cluster in many:
        means = {feature.column: feature.mean for feature in cluster.features}
        assert means == pytest.approx(dict(enumerate(X[run.labels == cluster.cluster].mean(axis=0))))
