"""A card that fails its check, or runs out of memory: `auto` finishes on the CPU and says so, and `gpu` fails."""

import json
import subprocess
import sys

import numpy as np
import pytest

import kmbackend as kmb
from kmbackend import prediction
from kmbackend.backends.cuda.module import SHARED_RUNS
from kmbackend.backends.cuda.screen import Screen
from kmbackend.options import Options
from tests.backends.cuda.test_state import GEOMETRIES, blobs

X = blobs(300, 6)
CENTERS = X[:3].astype(np.float64)


@pytest.fixture(autouse=True)
def every_job_is_large(monkeypatch):
    monkeypatch.setattr("kmbackend.backends.devices.GPU_WORK", 0)


@pytest.fixture
def spoil(cupy, monkeypatch):
    """Makes a card that has yet to be checked, and on which one kernel does nothing, or gives a result a little off.

    Given a `place`, the kernel fills that argument with `nonsense` instead.
    """
    from kmbackend.backends.cuda import backend

    compiled = backend._function
    monkeypatch.setattr(backend, "_proved", set())

    def spoil_kernel(spoilt, place=None, nonsense=None):
        def function(variant, name, index):
            def launch(grid, block, arguments):
                if place is not None:
                    compiled(variant, name, index)(grid, block, arguments)
                    arguments[place].fill(nonsense)
                elif name not in ("move_rows", "choose_moves"):  # these leave no memory unwritten that is then used
                    compiled(variant, name, index)(grid, block, arguments)
                    result = arguments[{"step_centers": -3, "place_centers": 0}.get(name, -1)]
                    result += 1e-9 * result if result.dtype.kind == "f" else -(result > 0).astype(result.dtype)

            return launch if name == spoilt else compiled(variant, name, index)

        monkeypatch.setattr(backend, "_function", function)

    return spoil_kernel


@pytest.fixture(params=["failed its check", "ran out of memory"])
def cause(request, spoil, leave):
    """What is wrong with the card."""
    if request.param == "failed its check":
        spoil("place_centers")
    else:
        leave(2000)
    return request.param


def model(device):
    return kmb.KMeans(3, init=CENTERS, device="cpu").fit(X).set_params(device=device)


def labelled(result):
    return result.labels, result


WITH_NOTES = {
    "sweep": lambda on: labelled(kmb.sweep(X, iter([2, 3]), random_state=np.random.default_rng(1), device=on)[3]),
    "fit": lambda on: labelled(kmb.fit(X, 3, device=on)),
    "KMeans": lambda on: labelled(kmb.KMeans(9, random_state=np.random.RandomState(1), device=on).fit(X).run_),
    "partial_fit": lambda on: labelled(kmb.KMeans(3, random_state=0, device=on).partial_fit(X).run_),
    "assign": lambda on: labelled(prediction.assign(X, CENTERS, Options(device=on))),
}
WITH_A_WARNING = {
    "predict": lambda on: prediction.predict(X, CENTERS, Options(device=on)),
    "transform": lambda on: model(on).transform(X),
    "score": lambda on: model(on).score(X),
    "svd": lambda on: kmb.svd(X, 2, device=on).rows,
    "project": lambda on: kmb.svd(X, 2, device="cpu").transform(X, device=on),
    "scores": lambda on: kmb.evaluation.internal_scores(X, np.arange(300) % 3, device=on)["silhouette"],
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("call", WITH_NOTES)
def test_a_result_has_a_note(cause, call):
    labels, result = WITH_NOTES[call]("auto")
    assert result.device == "cpu"
    assert any(cause in note and note.endswith("so the job ran on the CPU") for note in result.notes)
    np.testing.assert_array_equal(labels, WITH_NOTES[call]("cpu")[0])


@pytest.mark.parametrize("call", WITH_A_WARNING)
def test_a_bare_result_comes_with_a_warning(cause, call):
    with pytest.warns(RuntimeWarning, match=f"cuda:0 {cause}.*ran on the CPU"):
        found = WITH_A_WARNING[call]("auto")
    np.testing.assert_allclose(found, WITH_A_WARNING[call]("cpu"), rtol=1e-4)


@pytest.mark.parametrize("call", WITH_NOTES | WITH_A_WARNING)
@pytest.mark.parametrize("device", ["gpu", "cuda:0"])
def test_a_card_that_was_asked_for_fails_with_the_cause(cause, call, device):
    from kmbackend.backends.cuda import memory

    with pytest.raises(kmb.DeviceError, match=f"cuda:0 {cause}") as caught:
        (WITH_NOTES | WITH_A_WARNING)[call](device)
    assert caught.value.advice
    assert memory._pool.total_bytes() == 0  # though the error is still held


@pytest.mark.parametrize(
    ("metric", "kernel"),
    [
        ("euclidean", "step_centers"),
        ("euclidean", "add_lines"),
        ("euclidean", "sum_by_label"),
        ("cosine", "settle_listed"),
        ("cosine", "side_labels"),
        ("cosine", "own_labels"),
        ("euclidean", "batch_rows"),
        ("euclidean", "blend_centers"),
        ("euclidean", "choose_moves"),
        ("euclidean", "make_moves"),
        ("euclidean", "seed_step"),
        ("cosine", "place_centers"),
        ("manhattan", "median_centers"),
        ("euclidean", "move_rows"),
        ("manhattan", "pair_costs"),
    ],
)
def test_the_check_covers_each_step(spoil, layout, metric, kernel):
    spoil(kernel)
    with pytest.raises(kmb.DeviceError, match="failed its check"):
        kmb.fit(layout(X), 3, metric=metric, device="gpu")


@pytest.mark.parametrize(
    "fault",
    [
        ("seed_step", -2, 10**6),
        ("add_lines", -1, np.nan),
        ("scan_columns", -2, np.inf),
        ("gauge_rows", -2, 0),
        ("gauge_rows", -1, 7),
    ],
    ids=str,
)
def test_nonsense_from_a_kernel_ends_on_the_cpu(spoil, fault):
    spoil(*fault)
    found = kmb.fit(X, 3, n_init=1, refine=False)
    assert found.device == "cpu"
    assert "failed its check" in found.notes[0]


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=lambda geometry: geometry.metric)
def test_the_check_has_runs_that_share_a_pass_and_runs_scored_alone(kernels, layout, geometry, monkeypatch):
    follow, lines = Screen.follow, []
    monkeypatch.setattr("kmbackend.backends.cuda.backend._proved", set())
    monkeypatch.setattr(
        Screen, "follow", lambda screen, *rest: follow(screen, *rest) or lines.append(screen.counts.get())
    )
    kernels.load(layout(X), None, geometry)
    assert any(0 < counts[SHARED_RUNS] < counts[0] for counts in lines)


def test_the_check_runs_once_and_only_for_the_jobs_own_kind(cupy, monkeypatch):
    from kmbackend.backends.cuda import backend

    checked, prove = [], backend.prove
    monkeypatch.setattr(backend, "_proved", set())
    monkeypatch.setattr(backend, "prove", lambda *args: checked.append(args[2:4]) or prove(*args))
    for rows in (X, X.astype(np.int16), X.astype(np.float64)):
        prediction.predict(rows, CENTERS, Options(device="gpu"))
    assert checked == [(np.float32, False), (np.float64, False)]


def test_the_check_loads_no_numba(cupy):
    program = """
import sys, numpy as np, kmbackend as kmb
assert kmb.fit(np.eye(8), 2, n_init=1, refine=False, device="gpu").device == "cuda:0"
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_memory_that_goes_in_the_middle_of_a_job(cupy, monkeypatch):
    from kmbackend.backends.cuda.state import CudaState

    monkeypatch.setattr(CudaState, "fast_forward", lambda *args: cupy.empty(1 << 45))
    found, expected = (
        kmb.fit(X, 9, random_state=np.random.default_rng(0), n_init=1, device=on) for on in ("auto", "cpu")
    )
    assert "ran out of memory" in found.notes[0]
    np.testing.assert_array_equal(found.centers, expected.centers)


def test_a_driver_error_in_the_middle_of_a_job(cupy, monkeypatch):
    from kmbackend.backends.cuda.state import CudaState

    def refuse(*args):
        raise cupy.cuda.runtime.CUDARuntimeError(719)

    monkeypatch.setattr(CudaState, "fast_forward", refuse)
    assert kmb.fit(X, 3).notes[0].startswith("cuda:0 failed (cudaErrorLaunchFailure")


@pytest.mark.parametrize("order", ["C", "F"])
def test_rows_on_the_card_finish_on_the_cpu_and_their_labels_go_back(cupy, leave, order):
    given = cupy.asarray(X, order=order)
    leave(4000)
    found = kmb.fit(given, 3)
    assert (found.device, type(found.labels)) == ("cpu", cupy.ndarray)
    assert "ran out of memory" in found.notes[0]
    np.testing.assert_array_equal(found.labels.get(), kmb.fit(X, 3, device="cpu").labels)
    assert len(kmb.explain(given, found).clusters) == 3


def test_a_result_that_the_card_cannot_hold_stays_on_the_host(cupy, leave):
    given, centers = cupy.asarray(X), blobs(2000, 6)
    leave(300 * 2000 * 4 - 1000)
    with pytest.raises(kmb.DeviceError, match="ran out of memory"):
        prediction.transform(given, centers, Options(device="gpu"))
    with pytest.warns(RuntimeWarning) as heard:
        found = prediction.transform(given, centers, Options())
    assert "stays on the host" in str(heard[0].message)
    np.testing.assert_allclose(found, np.linalg.norm(X[:, None] - centers, axis=2), atol=1e-3)


def test_a_workers_card_that_fails(cause):
    distributed = pytest.importorskip("distributed")
    import dask.array as da

    options = {"n_init": 1, "refine": False}
    with distributed.Client(processes=False, n_workers=1, host="127.0.0.1", protocol="tcp", dashboard_address=None):
        found = kmb.fit(da.from_array(X, chunks=(150, 6)), 3, **options)
        with pytest.raises(kmb.DeviceError, match=cause):
            kmb.fit(da.from_array(X, chunks=(150, 6)), 3, device="gpu", **options)
    assert found.device == "cpu"
    assert any(cause in note for note in found.notes)
    np.testing.assert_array_equal(found.centers, kmb.fit(X, 3, device="cpu", **options).centers)


def test_the_command_line_says_so(cupy, tmp_path, monkeypatch):
    def kmb_command(*arguments):
        program = (
            "from kmbackend import backends, cli; import kmbackend.backends.devices as d; d.GPU_WORK = 0; cli.main()"
        )
        return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=False)

    monkeypatch.setenv("CUPY_GPU_MEMORY_LIMIT", "2000")
    rows, folder = tmp_path / "rows.npy", tmp_path / "model"
    np.save(rows, X)
    for arguments in (["fit", rows, "--k", "2", "--out", folder], ["predict", folder, rows]):
        refused, finished = kmb_command(*arguments, "--device", "gpu"), kmb_command(*arguments, "--json")
        assert (refused.returncode, finished.returncode) == (2, 0), finished.stderr
        assert "ran out of memory" in refused.stderr
        assert "ran out of memory" in finished.stderr
        assert json.loads(finished.stdout)["device"] == "cpu"
