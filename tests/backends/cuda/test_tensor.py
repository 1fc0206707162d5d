"""With the float16 screen ahead, labels are still those of float64, and that screen proves most of them."""

from pathlib import Path

import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.cuda import tensor
from kmbackend.backends.cuda.module import Kernels
from kmbackend.backends.protocol import Geometry
from kmbackend.contract import oracle
from tests.backends.cuda.test_partial_rows import assert_right_as_a_few_centers_jump, uniform
from tests.backends.cuda.test_screen import DISTORTIONS
from tests.backends.cuda.test_state import Twins, assert_scored_alone_and_shared, blobs, launches_an_iteration

WORDS = Path(__file__).parents[3] / "data/words"
EUCLIDEAN, COSINE = Geometry("euclidean"), Geometry("cosine", unit=True)
by_metric = pytest.mark.parametrize("geometry", [EUCLIDEAN, COSINE], ids=lambda geometry: geometry.metric)


@pytest.fixture(autouse=True)
def _at_any_size(cupy, monkeypatch, screens_at_any_size):
    from kmbackend.backends.cuda import rows as rows_module
    from kmbackend.backends.cuda import tensor_trial

    monkeypatch.setattr(tensor_trial, "_faulty", set())
    monkeypatch.setattr(rows_module, "trusted", lambda rows: not tensor_trial._faulty)
    monkeypatch.setattr(tensor, "FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(tensor, "FEWEST_ONE_PASS_CENTERS", 0)


def float16_verdicts(rows, centers):
    """A row that the float16 screen could not prove is left with a label below -1."""
    launch = Kernels.blocks
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Kernels, "blocks", lambda self, name, *rest: name in ("screen", "settle") or launch(self, name, *rest)
        )
        return rows.backend.to_host(rows.nearest(centers))


def assert_exact(backend, X, centers, geometry):
    """Also before the later stages, which could hide a wrong proof. Returns the share of rows proved in float16."""
    rows = backend.load(X, None, geometry)
    reference = ArrayBackend().load(X, None, geometry)
    expected = np.where(reference.nearest(centers) < 0, -1, reference.distances(centers).argmin(axis=1))
    np.testing.assert_array_equal(backend.to_host(rows.nearest(centers)), expected)
    assert vars(rows)["halves"] is not None
    verdicts = float16_verdicts(rows, centers)
    proved = verdicts >= -1
    np.testing.assert_array_equal(verdicts[proved], expected[proved])
    return proved.mean()


@by_metric
@pytest.mark.parametrize(("d", "k"), [(16, 1), (17, 2), (32, 9), (29, 515), (31, 1030), (96, 83), (300, 19), (449, 67)])
def test_ragged_shapes_are_right_and_mostly_proved(kernels, geometry, d, k, many):
    rng = np.random.default_rng(k)
    X = rng.normal(size=(67 * many, d)).astype(np.float32)
    X[3] = 0
    centers = oracle.seen(rng.normal(size=(k, d)), geometry.metric)
    assert assert_exact(kernels, X, centers, geometry) > 0.85


@by_metric
@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_awkward_magnitudes(kernels, geometry, distortion, many):
    dtype, distort = DISTORTIONS[distortion]
    X = distort(np.random.default_rng(0).normal(size=(70 * many, 20))).astype(dtype)
    centers = ArrayBackend().load(X, None, geometry).take(np.linspace(0, len(X) - 1, 6).astype(int))
    assert_exact(kernels, X, centers, geometry)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-25), (1e4, 1), (0, 1e20)])
def test_offsets_and_values_beyond_float16_are_still_proved(kernels, offset, scale, many):
    X = ((np.random.default_rng(1).normal(size=(128 * many, 24)) + offset) * scale).astype(np.float32)
    assert assert_exact(kernels, X, X[:24].astype(float).reshape(2, 12, 24).mean(axis=0), EUCLIDEAN) > 0.9


@by_metric
@pytest.mark.parametrize("length", [0, 1e-3, 0.7, 3, 1e30, 1e100])
def test_centers_of_any_length(kernels, geometry, length, many):
    rng = np.random.default_rng(1)
    centers = oracle.seen(rng.normal(size=(7, 19)), "cosine")
    centers[::2] *= length
    assert_exact(kernels, rng.normal(size=(50 * many, 19)).astype(np.float32), centers, geometry)


@pytest.mark.parametrize("radius", [0.01, 1, 30])
@pytest.mark.parametrize("d", [16, 449])
def test_rows_at_every_distance_from_a_border(kernels, d, radius, many):
    """Rounding flips the nearest ones. Short centers test the rows' error, and long ones their own."""
    rng = np.random.default_rng(d)
    centers = rng.normal(size=(2, d)) * radius
    across = (centers[0] - centers[1]) / np.linalg.norm(centers[0] - centers[1])
    X = rng.normal(size=(192 * many, d))
    X += (centers.mean(axis=0) @ across - X @ across + rng.choice([-1, 1], len(X)) * np.logspace(-7, 1, len(X)))[
        :, None
    ] * across
    assert 0 < assert_exact(kernels, X.astype(np.float32), centers, EUCLIDEAN) < 0.8


@pytest.mark.parametrize("rounded", ["rows", "centers"])
def test_rounding_that_all_points_one_way(kernels, rounded):
    """Every coordinate loses almost half a unit in its last place, which takes the error close to its bound."""
    ones, lost = np.ones(32), 2.0**-11 * 0.99
    if rounded == "rows":
        row, centers = ones + lost, np.stack([ones * 0.5, ones * (1.5 + 2.0**-10 * 0.8)])
        centers[1] = np.where(np.arange(32) < 26, 1.5 + 2.0**-10, 1.5)
    else:
        row, centers = ones * 0.25, np.stack([ones + lost, 0.5 - ones - 2.0**-11 * (np.arange(32) < 26)])
    X = np.stack([row, -row]).astype(np.float32)
    assert oracle.nearest(X[:1], centers) != oracle.nearest(
        X[:1].astype(np.float16), centers.astype(np.float16).astype(float)
    )
    assert_exact(kernels, X, centers, EUCLIDEAN)


def test_a_far_center_leaves_the_rows_of_the_others_proved(kernels, many):
    """As in a language model's table of tokens, where most centers are near the mean and a few are far from it."""
    rng = np.random.default_rng(4)
    X = (rng.normal(size=(160 * many, 200)) + 1).astype(np.float32)
    centers = np.vstack([1 + rng.normal(size=(2, 200)) / 12, -X[:1]])
    assert assert_exact(kernels, X, centers, EUCLIDEAN) >= 0.97


@by_metric
def test_word_embeddings_leave_few_rows_in_doubt(kernels, geometry):
    X = np.vstack([np.loadtxt(path, np.float32, usecols=range(1, 301)) for path in sorted(WORDS.iterdir())])
    centers = kmb.KMeans(8, geometry.metric, random_state=0, device="cpu").fit(X[::2]).cluster_centers_
    assert assert_exact(kernels, X, centers, geometry) >= 0.97


def test_equal_centers_go_to_the_lowest_index(kernels, many):
    rng = np.random.default_rng(2)
    X = rng.integers(-2, 3, (40 * many, 16)).astype(np.float32)
    assert assert_exact(kernels, X, np.tile(X[:20].astype(float), (30, 1)), EUCLIDEAN) == 0


def test_batches_together_repay_the_copy(kernels, monkeypatch):
    monkeypatch.setattr(tensor, "FEWEST_ONE_PASS_CENTERS", 4)
    X = blobs(100, 16)
    rows = kernels.load(X, None, EUCLIDEAN)
    copied = []
    for first in (0, 30, 60):
        rows.nearest(X[:5], np.arange(first, first + 30))
        copied.append("halves" in vars(rows))
    assert copied == [False, False, True]


def test_chosen_rows(kernels, many):
    X = blobs(300 * many, 20)
    ids = np.random.default_rng(3).integers(len(X), size=270 * many)
    labels = kernels.load(X, None, EUCLIDEAN).nearest(X[:11], ids)
    np.testing.assert_array_equal(kernels.to_host(labels), oracle.nearest(X[ids], X[:11].astype(float)))


@by_metric
@pytest.mark.parametrize("d", [18, 390])
def test_stacked_runs_stop_and_resume(kernels, geometry, d, monkeypatch, many):
    monkeypatch.setattr("kmbackend.backends.cuda.module.MOST_BLOCKS", many)  # so that every kernel has to loop
    twins = Twins(kernels, blobs(260 * many, d), geometry, [70, 1, 2, 8, 9, 3] if d > 100 else [250, *[1, 8, 9] * 3])
    assert twins.state.screen.tensor
    rng = np.random.default_rng(0)
    for share in (1, 0.3, 0, 0.6):
        twins.step(rng.random(len(twins.all)) < share)


@pytest.mark.parametrize("d", [18, 390])
def test_ragged_runs_that_are_scored_alone_behind_shared_ones(kernels, d, many):
    assert_scored_alone_and_shared(kernels, blobs(300 * many, d), EUCLIDEAN)


@pytest.mark.parametrize(("geometry", "d"), [(EUCLIDEAN, 18), (COSINE, 18), (EUCLIDEAN, 300), (EUCLIDEAN, 390)])
def test_ragged_partial_rows(kernels, geometry, d, many):
    twins = Twins(kernels, uniform(300 * many, d), geometry, [3, 75])
    assert twins.state.screen.tensor
    assert_right_as_a_few_centers_jump(twins, 1)


def test_an_iteration_is_at_most_ten_launches(kernels, stand_in):
    twins = Twins(kernels, blobs(50, 16), EUCLIDEAN, [2, 3])
    assert twins.state.screen.tensor
    assert launches_an_iteration(twins, stand_in) <= 10


def test_leads_from_float16_let_rows_be_skipped(kernels, many):
    twins = Twins(kernels, blobs(300 * many, 16), EUCLIDEAN, [40, 5])
    for _ in range(6):
        twins.step(np.array([False, True]))
    assert twins.screened < 200 * many


def test_rows_that_defeat_float16_go_to_float32(kernels, many):
    X = blobs(100 * many, 16)
    X[0] *= 1e5
    twins = Twins(kernels, X, EUCLIDEAN, [len(X) // many])
    twins.state.place(twins.centers, 0, X[:1])
    twins.state.assign(twins.centers, kernels.asarray(twins.all))
    assert twins.host(twins.state.screen.doubtful_rows)[0] > len(X) / 2
    np.testing.assert_array_equal(
        twins.host(twins.state.labels)[0], oracle.nearest(X, twins.host(twins.centers.values))
    )


@pytest.mark.parametrize("obstacle", ["switched off", "no room"])
def test_without_the_copy(kernels, obstacle, monkeypatch):
    if obstacle == "no room":
        kernels.memory.allow(1000)
    else:
        monkeypatch.setenv("KMB_TENSOR_CORES", "0")
    twins = Twins(kernels, blobs(50, 16), EUCLIDEAN, [3])
    assert twins.state.screen.tensor is None
    twins.step()
