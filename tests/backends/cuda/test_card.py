"""What only a real card can show. These run when KMB_TEST_BACKENDS names cuda."""

import gc
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import kmbackend as kmb
from kmbackend.backends import cuda
from tests.backends.cuda.test_jobs import to_rounding
from tests.backends.cuda.test_tracker import blobs


@pytest.fixture
def pool(cupy):
    gc.collect()  # or CuPy would, on reaching a limit, and so find room in earlier tests' arrays
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    yield pool
    pool.set_limit(size=0)


def test_the_card_is_described(cupy):
    described = cuda.describe()
    assert (described["cupy"], described["problem"]) == (cupy.__version__, None)
    assert 0 < described["cards"][0]["free"] <= described["cards"][0]["memory"]


@pytest.mark.parametrize("store", ["C", "F", "csr", "coo"])
def test_cupy_in_cupy_out(cupy, store):
    from cupyx.scipy import sparse

    X = blobs(3000, 12)
    X[:, 4] = 0
    given = cupy.asarray(X, order=store) if store in "CF" else sparse.csr_matrix(sp.csr_matrix(X)).asformat(store)
    on_host = X if store in "CF" else sp.csr_array(X)
    found, expected = (
        kmb.KMeans(6, random_state=0, device=device).fit(rows) for rows, device in ((given, "auto"), (on_host, "cpu"))
    )
    assert found.run_.device.startswith("cuda")
    pairs = [(found.labels_, expected.labels_), (found.cluster_centers_, expected.cluster_centers_)]
    for on_card, wanted in [*pairs, (found.predict(given), expected.labels_)]:
        assert isinstance(on_card, cupy.ndarray)
        np.testing.assert_array_equal(on_card.get(), wanted)
    np.testing.assert_allclose(found.transform(given).get(), expected.transform(on_host), rtol=1e-4)


@pytest.mark.parametrize("store", ["dense", "csr"])
def test_a_sweep_and_an_svd_of_rows_on_the_card(cupy, store):
    from cupyx.scipy import sparse

    X, classes, weights = blobs(3000, 12), np.arange(3000) % 4, np.arange(3000) % 3 + 0.5
    on_host = X if store == "dense" else sp.csr_matrix(X)
    given = cupy.asarray(X) if store == "dense" else sparse.csr_matrix(on_host)
    found = kmb.sweep(given, [2, 5], cupy.asarray(classes), n_init=2, sample_weight=cupy.asarray(weights))
    expected = kmb.sweep(on_host, [2, 5], classes, n_init=2, sample_weight=weights, device="cpu")
    np.testing.assert_array_equal(found[5].labels.get(), expected[5].labels)
    assert found[5].scores == to_rounding(expected[5].scores)
    np.testing.assert_allclose(kmb.svd(given, 3).rows.get(), kmb.svd(on_host, 3, device="cpu").rows, atol=1e-4)


def test_the_command_line(cupy, tmp_path):
    np.save(tmp_path / "rows.npy", blobs(3000, 12))
    command = [sys.executable, "-m", "kmbackend", "sweep", tmp_path / "rows.npy", "--device", "gpu"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "Seconds on cuda:" in result.stderr


def test_host_input_comes_back_on_the_host(cupy):
    run = kmb.fit(blobs(500, 3), 3, device="gpu")
    assert run.device.startswith("cuda")
    assert isinstance(run.labels, np.ndarray)
    assert isinstance(run.centers, np.ndarray)


def test_another_librarys_array_is_read_in_place(cupy, pool):
    X = cupy.asarray(blobs(200_000, 256))

    class Tensor:
        shape = X.shape

        def __dlpack__(self, **options):
            return X.__dlpack__(**options)

        def __dlpack_device__(self):
            return X.__dlpack_device__()

    assert cuda.adopt(Tensor()).data.ptr == X.data.ptr
    pool.set_limit(size=pool.total_bytes() + X.nbytes // 2)
    assert kmb.fit(Tensor(), 5, n_init=1, refine=False).labels.shape == (200_000,)


def test_a_large_upload_arrives_whole(cupy, kernels):
    X = np.random.default_rng(0).integers(0, 2**16, (3001, 17_001), np.uint16)
    X.flags.writeable = False
    for send in (kernels.asarray, kernels.stage):
        np.testing.assert_array_equal(send(X).get(), X)


def test_running_out_of_memory_is_explained(cupy, pool):
    X = cupy.asarray(blobs(2_000_000, 2))
    pool.set_limit(size=pool.total_bytes() + (1 << 20))
    with pytest.raises(kmb.DeviceError, match="ran out of memory"):
        kmb.fit(X, 3)


@pytest.mark.parametrize("spare", [160e6, 400e6], ids=["streamed", "in waves"])
def test_little_memory_changes_no_result(cupy, pool, spare):
    X = blobs(400_000, 64)
    expected = kmb.sweep(X, [3, 4], n_init=20, max_iter=5, refine=False, device="gpu")
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + int(spare))
    found = kmb.sweep(X, [3, 4], n_init=20, max_iter=5, refine=False, device="gpu")
    for k in (3, 4):
        np.testing.assert_array_equal(found[k].centers, expected[k].centers)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_the_reference_on_cupy_agrees(cupy, layout, metric, monkeypatch):
    X = layout(blobs(2000, 8))
    expected = kmb.fit(X, 4, metric=metric, n_init=2, refine=False, device="gpu")
    monkeypatch.setattr("kmbackend.backends.devices.choose", lambda *args, **kwargs: cuda.open_reference(None))
    np.testing.assert_array_equal(kmb.fit(X, 4, metric=metric, n_init=2, refine=False).labels, expected.labels)
