"""Input and settings at the edge of what floating point and Python allow."""

import os
import subprocess
import sys

import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.cpu import CpuBackend
from kmbackend.contract import oracle
from kmbackend.errors import InputError

X = np.random.default_rng(0).normal(size=(300, 2)) * [10, 1]
FIT = """
import threading, numpy, kmbackend
def fit():
    X = numpy.random.default_rng(0).random((60_000, 32))
    print(len(kmbackend.sweep(X, [2, 30], n_init=1, max_iter=2, n_threads=2).ks))
"""


def printed(script, **env):
    return subprocess.run([sys.executable, "-c", script], env=os.environ | env, capture_output=True, text=True).stdout


@pytest.mark.filterwarnings("ignore")
def test_weights_over_hundreds_of_magnitudes(backend):
    model = kmb.KMeans(30, random_state=0).fit(X, sample_weight=np.exp(-(X**2).sum(axis=1)))
    np.testing.assert_array_equal(model.labels_, oracle.nearest(X, model.cluster_centers_))


def test_weights_that_all_underflow_are_refused():
    with pytest.raises(InputError, match="scale sample_weight up"):
        kmb.KMeans(3).fit(X, sample_weight=np.full(300, 5e-324))


@pytest.mark.filterwarnings("ignore")
def test_seeding_ends_when_costs_underflow(backend):
    rows = np.random.default_rng(0).normal(size=(60, 2)) * 3e-162
    assert kmb.KMeans(40, random_state=0, refine=False).fit(rows).run_.stop == "few_distinct_rows"


@pytest.mark.parametrize("length", [1e-158, 1e-170])
def test_a_row_too_short_to_have_a_direction_is_refused_and_a_zero_row_is_not(backend, layout, length):
    rows = X.copy()
    rows[3], rows[4] = 0, 1e-150
    model = kmb.KMeans(3, "cosine", random_state=0).fit(layout(rows))
    assert model.labels_[3] == -1
    assert model.labels_[4] == model.predict(np.ones((1, 2)))[0]
    rows[7] = length
    for call in model.predict, model.transform, model.score, model.fit:
        with pytest.raises(InputError, match="row 7 of X is shorter"):
            call(layout(rows))


@pytest.mark.parametrize("seed", range(3))
def test_back_ends_draw_the_same_sample_of_nearly_parallel_rows(seed, use_backend):
    rows, centers = (np.random.default_rng(seed).normal(size=(20_000, 5)) + 1e6).astype(np.float32), []
    for make in ArrayBackend, CpuBackend:
        use_backend(make)
        centers.append(kmb.KMeans(4, "cosine", max_iter=1, random_state=seed).fit(rows).cluster_centers_)
    np.testing.assert_array_equal(*centers)


def test_a_fit_may_outlive_the_main_thread():
    late = "threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()"
    assert printed(f"{FIT}fit(); {late}").split() == ["2", "2"]


def test_fits_work_with_numba_switched_off():
    assert printed(f"{FIT}fit()", NUMBA_DISABLE_JIT="1").split() == ["2"]
