import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import pdist
from threadpoolctl import threadpool_limits

from kmbackend.contract import oracle
from kmbackend.errors import InputError
from kmbackend.features.svd import svd, truncated_svd


def decaying(n, d, seed=0):
    random = np.random.default_rng(seed)
    rank = min(n, d)
    left, right = (np.linalg.qr(random.normal(size=(size, rank))).Q for size in (n, d))
    return left * 0.8 ** np.arange(rank) @ right.T


@pytest.mark.parametrize("shape", [(200, 90), (60, 300), (50, 12)])
@pytest.mark.parametrize("scale", [1, 1e120, 1e-120])
def test_it_matches_lapack(backend, layout, shape, scale):
    X = decaying(*shape)
    _, values, vectors = np.linalg.svd(X, full_matrices=False)
    found = svd(layout(X * scale), 8)
    assert found.singular_values / scale == pytest.approx(values[:8], rel=1e-9)
    assert np.abs(found.components @ vectors[:8].T) == pytest.approx(np.eye(8), abs=1e-7)
    assert found.rows / scale == pytest.approx(X @ found.components.T, abs=1e-12)


@pytest.mark.parametrize("offset", [0, 1e4])
def test_rows_of_low_rank_keep_their_distances(layout, offset):
    random = np.random.default_rng(1)
    X = random.normal(size=(80, 3)) @ random.normal(size=(3, 100)) + offset
    found = svd(layout(X), 10)
    assert pdist(found.rows) == pytest.approx(pdist(X), rel=1e-6)
    assert found.components @ found.components.T == pytest.approx(np.eye(10), abs=1e-12)


def test_there_are_no_more_components_than_rows_or_columns_in_use():
    X = sp.csr_array(([1.0, 2, 3], [5, 900, 5], [0, 2, 3, 3]), shape=(3, 1000))
    found = svd(X, 100)
    assert (found.rows.shape, found.components.shape) == ((3, 2), (2, 1000))
    assert not found.rows[2].any()
    assert svd(np.ones((4, 50)), 100).rows.shape == (4, 4)
    assert not svd(np.zeros((40, 50)), 3).rows.any()


def test_new_rows_may_use_other_columns(layout):
    X = decaying(40, 30).astype(np.float32)
    X[:20, :5] = X[20:, 25:] = 0
    found = svd(layout(X[:20]), 4)
    assert found.rows.dtype == np.float32
    assert np.array_equal(found.transform(layout(X[:20])), found.rows)
    assert found.transform(layout(X[20:])) == pytest.approx(X[20:] @ found.components.T, abs=1e-6)
    with pytest.raises(InputError, match="29 features, but the projection is expecting 30"):
        found.transform(X[:, 1:])


def test_a_seed_fixes_the_bytes_at_any_thread_count():
    X = np.random.default_rng(2).normal(size=(900, 400))
    with threadpool_limits(1):
        alone = truncated_svd(X, 30, n_threads=1)
    assert np.array_equal(alone, svd(X, 30).components)
    assert not np.array_equal(alone, truncated_svd(X, 30, random_state=1))


@pytest.mark.parametrize(
    ("X", "count", "message"),
    [([[1, 2]], 0, "SVD components must be a whole number of 1"), ([[1, np.inf]], 1, "column 1 of X is infinity")],
)
def test_bad_input_is_named(X, count, message):
    with pytest.raises(InputError, match=message):
        svd(X, count)


@pytest.mark.parametrize("shift", [0, -0.5])
def test_under_cosine_it_is_the_plain_svd_of_unit_rows(backend, layout, shift):
    random = np.random.default_rng(3)
    X = (random.random((60, 15)) + shift) * 10 ** random.uniform(-3, 3, (60, 1))
    X[7] = 0
    _, values, vectors = np.linalg.svd(oracle.seen(X, "cosine"))
    found = svd(layout(X), 4, "cosine")
    assert found.singular_values == pytest.approx(values[:4])
    assert np.abs(found.components @ vectors[:4].T) == pytest.approx(np.eye(4), abs=1e-9)
    assert found.rows == pytest.approx(oracle.seen(X @ found.components.T, "cosine"))
    assert np.array_equal(found.transform(layout(X)), found.rows)


def test_rows_on_disk_give_the_same_components(tmp_path):
    X = np.repeat(decaying(300, 60), 70, axis=0)
    np.save(tmp_path / "rows.npy", X)
    streamed = svd(np.load(tmp_path / "rows.npy", mmap_mode="r"), 5, memory="4MB")
    assert streamed.rows == pytest.approx(svd(X, 5).rows, abs=1e-10)
