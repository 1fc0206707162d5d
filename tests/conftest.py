import os
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from kmbackend.backends import devices


@pytest.fixture(scope="session")
def datasets():
    """The folder of public data sets."""
    if "KMB_DATASETS" not in os.environ:
        pytest.skip("KMB_DATASETS does not name the folder of public data sets")
    return Path(os.environ["KMB_DATASETS"])


def _reference():
    from kmbackend.backends.array_api import ArrayBackend

    return ArrayBackend()


def _cpu():
    from kmbackend.backends.cpu import CpuBackend

    return CpuBackend(2)


def _cuda():
    from kmbackend.backends.cuda.opening import open_backend

    return open_backend(None)


BACKENDS = {"reference": _reference, "cpu": _cpu, "cuda": _cuda}
# A back end that is named here must work: a missing one fails, and cannot pass as a skip.
UNDER_TEST = os.environ.get("KMB_TEST_BACKENDS", "reference,cpu").split(",")
ON_THE_STAND_IN = "STAND_IN_PACKAGES" in os.environ  # set by tests/cupy_on_cpu/run


@pytest.fixture(scope="session", autouse=True)
def warm_process():
    """Even the first small job gets the tuned CPU back end, so that no test depends on those before it."""
    with devices.using(devices.Policy(warm=True)):
        yield


@pytest.fixture
def use_backend():
    """Sends every public call to the back end that `make()` returns."""
    with ExitStack() as stack:
        yield lambda make: stack.enter_context(devices.using(devices.Policy(fixed=make, warm=True)))


@pytest.fixture(params=UNDER_TEST)
def backend(request, use_backend):
    """Each back end under test. Public calls use it too, whatever their size."""
    make = BACKENDS[request.param]
    use_backend(make)
    with closing(make()) as backend:
        yield backend


@pytest.fixture(params=["dense", "sparse"])
def layout(request):
    """Turns a dense array into the layout under test."""
    return np.asarray if request.param == "dense" else lambda X: sp.csr_array(np.asarray(X))


@pytest.fixture
def cupy():
    """CuPy, on a card or on the stand-in."""
    if "cuda" not in UNDER_TEST:
        pytest.skip("KMB_TEST_BACKENDS does not name cuda")
    import cupy

    return cupy


@pytest.fixture
def kernels(cupy):
    """The CUDA back end."""
    with _cuda() as backend:
        yield backend


@pytest.fixture
def many():
    """How many times more rows a test takes on a card, where races need blocks that run at once."""
    return 1 if ON_THE_STAND_IN else 20


@pytest.fixture
def two_cards(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs a second card")


@pytest.fixture
def stand_in(cupy):
    """The stand-in driver: its `counters`, and `card_bytes.value`, which a test may set."""
    if not ON_THE_STAND_IN:
        pytest.skip("needs the stand-in driver of tests/cupy_on_cpu")
    from stand_in import driver

    before = driver.card_bytes.value
    yield driver
    driver.card_bytes.value = before
