"""Rows that still lead over the slow centers meet only the fast ones, and what is kept about them stays true.

Ragged shapes are in test_edges.py and test_tensor.py, which also run under the sanitizers.
"""

import numpy as np
import pytest

from kmbackend.backends.cuda import proof, tensor
from kmbackend.backends.cuda.module import FEW_TO_PART
from kmbackend.backends.cuda.screen import Screen
from kmbackend.backends.protocol import Geometry
from kmbackend.contract import oracle
from tests.backends.cuda.test_screen import DISTORTIONS
from tests.backends.cuda.test_state import GEOMETRIES, Twins, blobs

EUCLIDEAN = Geometry()


@pytest.fixture
def with_tensor_cores(cupy, monkeypatch):
    monkeypatch.setattr("kmbackend.backends.cuda.rows.trusted", lambda rows: True)
    monkeypatch.setattr(tensor, "FEWEST_PRODUCTS", 0)


def scores(twins):
    """In the latest pass: the pairs of a row and a center that were scored, and those that stale rows have in all."""
    screen = twins.state.screen
    in_full, partial = twins.host(screen.stale_rows), twins.host(screen.partial_rows)
    fast, ks = twins.host(screen.run_plans).view(np.int32)[:, -1], np.diff(twins.centers.offsets)
    return np.array([in_full @ ks + partial @ fast, (in_full + partial) @ ks])


def assert_bounds_hold(twins):
    state, (reference, centers) = twins.state, twins.sides[1]
    screen, metric, scale = state.screen, state.geometry.metric, state.rows.frame.scale
    for run, labels in enumerate(reference.labels):
        costs = reference.rows.distances(centers.of(run))
        lengths = costs if metric == "manhattan" else np.sqrt(np.maximum(costs, 0) * (2 if metric == "cosine" else 1))
        own, second = np.sort(lengths)[:, :2].T
        leads = twins.host(screen.leads(run, state.labels[run]))
        known = (leads > 0) & (labels >= 0)
        assert known.mean() > 0.5
        assert np.all(leads[known] <= (second - own)[known])
        if costs.shape[1] > FEW_TO_PART:
            reaches = twins.host(screen.runners_up[run]).view(np.float32)[known] / scale
            assert np.all(reaches + centers.drift[labels[known]] >= own[known])


def move(twins, run, shares):
    """Takes each center of a run so much of the way to another."""
    values = twins.sides[1][1].of(run)
    moved = values + shares[:, None] * (np.roll(values, 1, axis=0) - values)
    moved = np.where(shares[:, None] > 0, oracle.seen(moved, twins.state.geometry.metric), values)
    for state, centers in twins.sides:
        state.place(centers, int(centers.offsets[run]), state.backend.asarray(moved))


def assert_right_as_a_few_centers_jump(twins, run):
    """The others stand still, or creep. Some that jump land on another center, so that rows tie."""
    screen, rng, k = twins.state.screen, np.random.default_rng(0), len(twins.centers.of(run))
    twins.step()
    twins.step(update=False)
    for creep, jump in [(0, 1), (0.004, 0.04), (0, 0.1), (0.01, 0.1), (0, 0.999)]:
        before = twins.host(twins.state.labels)[run]
        move(twins, run, np.where(rng.permutation(k) < 11, jump, creep))
        twins.step(update=False)
        assert_bounds_hold(twins)
        scored, stale = scores(twins)
        assert scored < stale
        partial = twins.host(screen.stale)[run, screen.count - twins.host(screen.partial_rows)[run] :]
        if jump > 0.5:
            assert np.any(twins.host(twins.state.labels)[run, partial] != before[partial])


def uniform(n, d, rank=3):
    """Rows that fill a few dimensions, so that any step of a center takes some."""
    rng = np.random.default_rng(d)
    return (rng.uniform(-1, 1, (n, rank)) @ rng.normal(size=(rank, d))).astype(np.float32)


@pytest.mark.parametrize("copies", [1, 2, 3])
@pytest.mark.parametrize("d", [3, 16], ids=["float32", "float16"])
def test_fast_centers_too_close_to_tell_apart(kernels, with_tensor_cores, d, copies, many):
    """They land all but on a center that stands still, and then all but on each other."""
    rng = np.random.default_rng(copies)
    twins = Twins(kernels, uniform(300 * many, d), EUCLIDEAN, [66])
    twins.step(update=False)
    still = twins.sides[1][1].values[20:28].copy()
    for spots in (still, still * 0.9):
        values = spots.repeat(copies, axis=0) + rng.normal(size=(8 * copies, d)) * 1e-9
        for state, centers in twins.sides:
            state.place(centers, 30, state.backend.asarray(values))
        twins.step(update=False)
        assert_bounds_hold(twins)


@pytest.mark.parametrize("distortion", DISTORTIONS)
@pytest.mark.parametrize("d", [3, 16], ids=["float32", "float16"])
def test_awkward_magnitudes(kernels, with_tensor_cores, distortion, d, many):
    dtype, distort = DISTORTIONS[distortion]
    twins = Twins(kernels, distort(uniform(128 * many, d).astype(float) / 2).astype(dtype), EUCLIDEAN, [66])
    twins.step(update=False)
    for jump in (0.4, 1):
        move(twins, 0, np.where(np.arange(66) % 9, 0, jump))
        twins.step(update=False)


def test_a_run_to_convergence_is_spared_a_third_of_its_scores(kernels, many):
    twins = Twins(kernels, blobs(1000 * many, 8, count=40), EUCLIDEAN, [128 * many])
    totals = np.zeros(2)
    for _ in range(12):
        twins.step()
        totals += scores(twins)
    assert totals[0] <= 2 / 3 * totals[1]


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=lambda geometry: geometry.metric)
def test_the_check_at_first_use_has_partial_rows(kernels, geometry, monkeypatch):
    kernels.load(blobs(5, 2), None, geometry)  # so that only the check below is watched
    follow, passes = Screen.follow, []

    def watching(screen, *arguments):
        follow(screen, *arguments)
        fast = screen.run_plans.get().view(np.int32)[:, -1]
        passes.append(screen.partial_rows.get()[fast < proof.KS].sum())

    monkeypatch.setattr(Screen, "follow", watching)
    proof.prove(kernels.load, kernels.name, np.dtype(np.float32), False, geometry)
    assert max(passes) > proof.ROWS / 10
