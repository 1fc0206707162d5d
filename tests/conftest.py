import os
from pathlib import Path

import pytest

from kmbackend.backends import devices
from kmbackend.contract.conftest import UNDER_TEST, backend, layout, sparse_backend, use_backend
from kmbackend.contract.opening import open_backend

__all__ = ["backend", "layout", "sparse_backend", "use_backend"]  # fixtures shared with the contract tests


@pytest.fixture(scope="session")
def datasets():
    """The folder of public data sets."""
    if "KMB_DATASETS" not in os.environ:
        pytest.skip("KMB_DATASETS does not name the folder of public data sets")
    return Path(os.environ["KMB_DATASETS"])


ON_THE_STAND_IN = "STAND_IN_PACKAGES" in os.environ  # set by tests/cupy_on_cpu/run


@pytest.fixture(scope="session", autouse=True)
def warm_process():
    """Even the first small job gets the tuned CPU back end, so that no test depends on those before it."""
    with devices.using(devices.Policy(warm=True)):
        yield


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
    with open_backend("cuda") as backend:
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
