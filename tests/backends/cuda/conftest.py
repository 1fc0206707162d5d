import os

import pytest

ON_A_CARD = "cuda" in os.environ.get("KMB_TEST_BACKENDS", "").split(",")


@pytest.fixture
def kernels():
    """The CUDA back end: on the card if KMB_TEST_BACKENDS names it, and otherwise emulated."""
    from kmbackend.backends.cuda import open_backend
    from tests.backends.cuda.emulation import emulated_backend

    with open_backend(None) if ON_A_CARD else emulated_backend() as backend:
        yield backend


@pytest.fixture
def many():
    """How many times more rows a test takes on a card, where races need blocks that run at once."""
    return 20 if ON_A_CARD else 1


@pytest.fixture
def cupy():
    if not ON_A_CARD:
        pytest.skip("needs a card; KMB_TEST_BACKENDS does not name cuda")
    import cupy

    return cupy
