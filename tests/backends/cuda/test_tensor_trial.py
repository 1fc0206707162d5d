"""A faulty tensor screen is caught: at its first use on a card, or else by the job that it lets down."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.backends.cuda import tensor
from kmbackend.backends.cuda.module import TensorVariant
from kmbackend.backends.protocol import Geometry
from tests.backends.cuda.test_state import blobs
from tests.conftest import ON_THE_STAND_IN

# Each replaces a piece of the kernels' source.
SWAPPED_FRAGMENT = ("[pair % 2 * 2 + row % 2]", "[pair % 2 * 2 + 1 - row % 2]")
TIGHT_BOUND = ("(float)(sqrt(squared) * 1.001 + 0x1p-60)", "(float)(sqrt(squared) / 64)")
WRONG_STRIP = ("plans[run].first_strip, (met + 7) / 8", "0, (met + 7) / 8")  # of a run that is scored alone
LOST_REACH = ("__int_as_float(runners_up[at]) + drifts[own].path", "drifts[own].path")  # of a partial row
MISSING_BARRIER = ("finish_copies();\n        __syncthreads();", "finish_copies();")


@pytest.fixture
def trial(cupy, monkeypatch):
    """The module, with nothing tried yet, and with jobs of any size asking for tensor cores."""
    from kmbackend.backends.cuda import tensor_trial

    monkeypatch.setattr(tensor_trial, "_passed", set())
    monkeypatch.setattr(tensor_trial, "_barred_until", {})
    monkeypatch.setattr(tensor_trial, "_faulty", set())
    monkeypatch.setattr(tensor, "FEWEST_PRODUCTS", 0)
    # Timings mean nothing on the stand-in, or on a card that other tests share.
    monkeypatch.setattr(tensor_trial, "_seconds", lambda launch: launch() or "32" in launch.__name__)
    if ON_THE_STAND_IN:  # where the trial must be small
        monkeypatch.setattr(tensor_trial, "MOST_ROWS", 300)
        monkeypatch.setattr(tensor_trial, "CENTER_VALUES", 0)
    return tensor_trial


@pytest.fixture
def plant(cupy, monkeypatch):
    from kmbackend.backends.cuda import backend

    def plant(fault):
        source = TensorVariant.source
        assert fault[0] in source(TensorVariant.for_width("float", 32))
        monkeypatch.setattr(TensorVariant, "source", lambda self: source(self).replace(*fault))
        backend._function.cache_clear()

    yield plant
    backend._function.cache_clear()


def passes(trial, kernels, d=32):
    return trial.trusted(kernels.load(blobs(10, d), None, Geometry()))


@pytest.mark.parametrize("d", [16, 96, 400])
def test_the_screen_passes_its_trial(trial, kernels, d):
    assert passes(trial, kernels, d)


@pytest.mark.parametrize(
    "fault",
    [SWAPPED_FRAGMENT, TIGHT_BOUND, WRONG_STRIP, LOST_REACH],
    ids=["swapped fragment", "tight bound", "wrong strip", "lost reach"],
)
def test_a_planted_fault_fails_the_trial(trial, kernels, plant, fault):
    plant(fault)
    assert not passes(trial, kernels)


def test_a_missing_barrier_fails_the_trial(trial, kernels, plant, stand_in):
    plant(MISSING_BARRIER)
    assert not passes(trial, kernels)


def test_a_slower_screen_is_not_used_until_it_wins_a_later_trial(trial, kernels, monkeypatch):
    with monkeypatch.context() as busy:
        busy.setattr(trial, "_seconds", lambda launch: "16" in launch.__name__)
        assert not passes(trial, kernels)
    assert not passes(trial, kernels)
    later = time.monotonic() + trial.RETRY_SECONDS
    monkeypatch.setattr(trial, "time", SimpleNamespace(monotonic=lambda: later))
    assert passes(trial, kernels)


def test_a_verdict_on_wide_rows_holds_only_for_their_width(trial, kernels, monkeypatch):
    monkeypatch.setattr(trial, "_trial", lambda backend, variant, dtype, n, d: (None, None, d < 500))
    monkeypatch.setattr(trial, "_is_quicker", lambda screen, tensor: True)
    assert [passes(trial, kernels, d) for d in (400, 800, 410, 450)] == [True, False, True, True]


def test_a_trial_that_finds_no_room_is_held_later(trial, kernels):
    kernels.memory.allow(1000)
    assert not passes(trial, kernels)
    kernels.memory.allow(np.inf)
    assert passes(trial, kernels)


@pytest.mark.parametrize("faulty", [False, True])
def test_a_job_rechecks_proofs_and_starts_again_without_a_faulty_screen(trial, kernels, plant, faulty, many):
    assert passes(trial, kernels)
    if faulty:
        plant(SWAPPED_FRAGMENT)
    X = blobs(500 * many, 32)
    on_card, on_cpu = (kmb.KMeans(5, init=X[:5], max_iter=4, device=device).fit(X) for device in ("gpu", "cpu"))
    np.testing.assert_array_equal(on_card.labels_, on_cpu.labels_)
    assert on_card.cluster_centers_.tobytes() == on_cpu.cluster_centers_.tobytes()
    assert on_card.run_.device == kernels.name
    assert passes(trial, kernels) is not faulty
