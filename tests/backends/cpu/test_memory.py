"""Kernels that cannot get their working memory."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from kmbackend.backends.cpu import CpuBackend
from kmbackend.backends.protocol import Centers, Geometry
from kmbackend.contract import oracle
from kmbackend.numerics.exact_sums import ExactSum

X = np.random.default_rng(0).normal(size=(20_000, 8))
CAPPED = """
import resource, numpy, psutil
from kmbackend.backends.cpu import CpuBackend
from kmbackend.backends.protocol import Geometry

X = numpy.random.default_rng(0).random((1_500_000, 8), numpy.float32)
rows, ids = CpuBackend(1).load(X, None, Geometry("manhattan", "median")), numpy.arange(len(X))
expected, limits = rows.medians(ids), resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 20_000_000, limits[1]))
try:
    rows.medians(ids)
except MemoryError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_AS, limits)
assert (rows.medians(ids) == expected).all()
"""


def ask_too_much(rows):
    rows.struct = rows.struct.replace(buffer=1 << 54)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("count", [5, len(X)], ids=["called directly", "shared"])
def test_the_error_reaches_the_caller_and_the_threads_go_on(layout, threads, count):
    with closing(CpuBackend(threads)) as backend:
        greedy, modest = (backend.load(layout(X[:count]), None, Geometry()) for _ in range(2))
        ask_too_much(greedy)
        with pytest.raises(MemoryError, match="working memory"):
            greedy.distances(X[:3])
        np.testing.assert_allclose(modest.distances(X[:3]), oracle.costs(X[:count], X[:3]), atol=1e-12)


def test_the_error_ends_the_loop():
    with closing(CpuBackend(2)) as backend:
        rows, centers = backend.load(X, None, Geometry()), Centers.stack(backend, [X[:9]])
        state = rows.track(centers.offsets, ExactSum.covering(rows.summary(), None, wide=True))
        ask_too_much(rows)
        with pytest.raises(MemoryError, match="working memory"):
            state.fast_forward(centers, np.ones(1), 100, 0.0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_medians_with_little_address_space_left():
    done = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "a kernel could not get its working memory\n")
