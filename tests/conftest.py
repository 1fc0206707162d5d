import os
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp


@pytest.fixture(scope="session")
def datasets():
    """The folder of public data sets."""
    if "KMB_DATASETS" not in os.environ:
        pytest.skip("KMB_DATASETS does not name the folder of public data sets")
    return Path(os.environ["KMB_DATASETS"])


def _reference():
    from kmbackend.backends.reference import ReferenceBackend

    return ReferenceBackend()


def _cpu():
    from kmbackend.backends.cpu import CpuBackend

    return CpuBackend(2)


def _emulated():
    from tests.backends.cuda.emulation import emulated_backend

    return emulated_backend()


def _cuda():
    from kmbackend.backends.cuda import open_backend

    return open_backend(None)


BACKENDS = {"reference": _reference, "cpu": _cpu, "emulated": _emulated, "cuda": _cuda}
# A back end that is named here must work: a missing one fails, and cannot pass as a skip.
UNDER_TEST = os.environ.get("KMB_TEST_BACKENDS", "reference,cpu").split(",")


@pytest.fixture(params=UNDER_TEST)
def backend(request, monkeypatch):
    """Each back end under test. Public calls use it too, whatever their size."""
    make = BACKENDS[request.param]
    monkeypatch.setattr("kmbackend.backends.devices.choose", lambda *args, **kwargs: make())
    with closing(make()) as backend:
        yield backend


@pytest.fixture(params=["dense", "sparse"])
def layout(request):
    """Turns a dense array into the layout under test."""
    return np.asarray if request.param == "dense" else lambda X: sp.csr_array(np.asarray(X))
