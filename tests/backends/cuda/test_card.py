"""Arrays on their way to and from a card."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import kmbackend as kmb
from kmbackend.backends.cuda import opening
from kmbackend.options import Options
from kmbackend.sources import open_source
from tests.backends.cuda.test_jobs import to_rounding
from tests.backends.cuda.test_state import blobs

STORES = ["C", "F", "strided", "csr", "coo"]


def on_card(X, store):
    """X on the current card. Its last step is left in the queue, as in a program that has just computed it."""
    import cupy
    from cupyx.scipy import sparse

    if store in ("csr", "coo"):
        rows = sparse.csr_matrix(sp.csr_matrix(-X)).asformat(store)
        rows.data = -rows.data
        return rows
    if store == "strided":
        return (-cupy.asarray(-np.repeat(X, 2, axis=1)))[:, ::2]
    return -cupy.asarray(-X, order=store)


def test_the_card_is_described(cupy):
    described = opening.describe()
    assert (described["cupy"], described["problem"]) == (cupy.__version__, None)
    assert 0 < described["cards"][0]["free"] <= described["cards"][0]["memory"]


@pytest.mark.parametrize("store", STORES)
def test_cupy_in_cupy_out(cupy, many, store):
    X = blobs(300 * many, 12)
    X[:, 4] = 0
    given = on_card(X, store)
    on_host = sp.csr_array(X) if store in ("csr", "coo") else X
    found, expected = (
        kmb.KMeans(6, random_state=0, device=device).fit(rows) for rows, device in ((given, "auto"), (on_host, "cpu"))
    )
    assert found.run_.device.startswith("cuda")
    pairs = [(found.labels_, expected.labels_), (found.cluster_centers_, expected.cluster_centers_)]
    for result, wanted in [*pairs, (found.predict(given), expected.labels_)]:
        assert isinstance(result, cupy.ndarray)
        np.testing.assert_array_equal(result.get(), wanted)
    np.testing.assert_allclose(found.transform(given).get(), expected.transform(on_host), rtol=1e-4)


@pytest.mark.parametrize("store", ["dense", "csr"])
def test_a_sweep_and_an_svd_of_rows_on_the_card(cupy, many, store):
    from cupyx.scipy import sparse

    n = 300 * many
    X, classes, weights = blobs(n, 12), np.arange(n) % 4, np.arange(n) % 3 + 0.5
    on_host = X if store == "dense" else sp.csr_matrix(X)
    given = cupy.asarray(X) if store == "dense" else sparse.csr_matrix(on_host)
    found = kmb.sweep(given, [2, 5], cupy.asarray(classes), n_init=2, sample_weight=cupy.asarray(weights))
    expected = kmb.sweep(on_host, [2, 5], classes, n_init=2, sample_weight=weights, device="cpu")
    np.testing.assert_array_equal(found[5].labels.get(), expected[5].labels)
    assert found[5].scores == to_rounding(expected[5].scores)
    np.testing.assert_allclose(kmb.svd(given, 3).rows.get(), kmb.svd(on_host, 3, device="cpu").rows, atol=1e-4)


def test_the_command_line(cupy, many, tmp_path):
    np.save(tmp_path / "rows.npy", blobs(200 * many, 12))
    command = [
        sys.executable,
        "-m",
        "kmbackend",
        "sweep",
        tmp_path / "rows.npy",
        "--device",
        "gpu",
        "--k",
        "1:3",
        "--restarts",
        "2",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "Seconds on cuda:" in result.stderr


def test_host_input_comes_back_on_the_host(cupy):
    run = kmb.fit(blobs(200, 3), 3, n_init=1, device="gpu")
    assert run.device.startswith("cuda")
    assert isinstance(run.labels, np.ndarray)
    assert isinstance(run.centers, np.ndarray)


def test_another_librarys_array_is_read_in_place(cupy):
    X = cupy.asarray(blobs(300, 16))

    class Tensor:
        shape = X.shape

        def __dlpack__(self, **options):
            return X.__dlpack__(**options)

        def __dlpack_device__(self):
            return X.__dlpack_device__()

    with open_source(Tensor(), Options()) as source:
        assert source.rows.floats.data.ptr == X.data.ptr
    assert kmb.fit(Tensor(), 5, n_init=1, refine=False).labels.shape == (300,)


def test_a_large_upload_arrives_whole(cupy, kernels):
    X = np.random.default_rng(0).integers(0, 2**16, (3001, 17_001), np.uint16)
    X.flags.writeable = False
    for send in (kernels.asarray, kernels.stage):
        np.testing.assert_array_equal(send(X).get(), X)
    np.testing.assert_array_equal(kernels.asarray(X[:600], np.float32).get(), X[:600])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_the_reference_on_cupy_agrees(cupy, layout, many, metric, use_backend):
    X = layout(blobs(150 * many, 8))
    expected = kmb.fit(X, 4, metric=metric, n_init=2, refine=False, device="gpu")
    use_backend(lambda: opening.open_reference(None))
    np.testing.assert_array_equal(kmb.fit(X, 4, metric=metric, n_init=2, refine=False).labels, expected.labels)


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize(("home", "device"), [(0, "cuda:1"), (1, "cuda:0"), (1, "gpu"), (1, "cpu")])
def test_rows_on_any_card_for_any_device(cupy, two_cards, home, device, store):
    X, weights = blobs(200, 6), np.arange(200) % 3 + 1.0
    expected = kmb.KMeans(4, init=X[:4], device="cpu").fit(X, sample_weight=weights)
    with cupy.cuda.Device(home):
        given, start, weights = on_card(X, store), on_card(X[:4], "F"), on_card(weights, "C")
    found = kmb.KMeans(4, init=start, device=device).fit(given, sample_weight=weights)
    assert found.run_.device == (f"cuda:{home}" if device == "gpu" else device)
    for labels in (found.labels_, found.predict(given)):
        assert labels.device.id == home
        np.testing.assert_array_equal(labels.get(), expected.labels_)
    assert cupy.cuda.runtime.getDevice() == 0


def chunked(chunks, meta):
    dask = pytest.importorskip("dask")
    import dask.array as da

    lazy = (dask.delayed(chunk, name=f"chunk-{id(chunk)}", traverse=False) for chunk in chunks)
    return da.concatenate(
        [da.from_delayed(*pair, meta=meta) for pair in zip(lazy, (c.shape for c in chunks), strict=True)]
    )


@pytest.mark.parametrize("store", ["C", "F"])
@pytest.mark.parametrize("device", ["cuda:0", "cuda:1", "cpu"])
@pytest.mark.parametrize("pieces", [1, 2])
def test_chunks_on_another_card(cupy, two_cards, device, store, pieces):
    X = blobs(200, 6)
    with cupy.cuda.Device(1):
        given = chunked([on_card(part, store) for part in np.split(X, pieces)], X[:0])
    found, expected = (
        kmb.fit(rows, 3, n_init=1, refine=False, device=on) for rows, on in ((given, device), (X, "cpu"))
    )
    np.testing.assert_array_equal(found.labels.compute(), expected.labels)


@pytest.mark.parametrize("memory", [None, "1MB"], ids=["computed first", "computed while streamed"])
def test_chunks_that_other_threads_compute_reach_the_callers_stream(cupy, memory):
    X = blobs(2000, 128)
    options = {"init": X[:3], "max_iter": 1, "memory": memory}
    expected = kmb.KMeans(3, device="gpu", **options).fit(X)  # first, as a process's first job waits for the card
    stored = [cupy.asarray(-part) for part in np.split(X, 1 if memory is None else 4)]
    given = chunked(stored, X[:0]).map_blocks(cupy.negative, meta=X[:0])
    with cupy.cuda.Stream(non_blocking=True):
        found = kmb.KMeans(3, device="gpu", **options).fit(given)
    np.testing.assert_array_equal(cupy.asnumpy(found.cluster_centers_), expected.cluster_centers_)


@pytest.mark.parametrize("declared", ["cupy", "numpy"])
@pytest.mark.parametrize("method", ["predict", "transform"])
def test_lazy_predictions_are_the_chunks_that_they_declare(cupy, declared, method):
    X, xp = blobs(200, 6), cupy if declared == "cupy" else np
    model = kmb.KMeans(3, random_state=0, device="cpu").fit(X).set_params(device="auto")
    lazy = getattr(model, method)(chunked([cupy.asarray(X[:120]), cupy.asarray(X[120:])], xp.asarray(X[:0])))
    chunks = [chunk.compute(scheduler="synchronous") for chunk in lazy.to_delayed().ravel()]
    assert {type(each) for each in (lazy._meta, *chunks)} == {xp.ndarray}
    np.testing.assert_allclose(cupy.asnumpy(lazy.compute()), getattr(model, method)(X), rtol=1e-4)
