"""The back ends under test: those that KMB_TEST_BACKENDS names, of reference, cpu, cuda and the plug-ins."""

import os
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

from kmbackend.backends import devices
from kmbackend.contract.opening import open_backend

# A back end that is named here must work: a missing one fails, and cannot pass as a skip.
UNDER_TEST = os.environ.get("KMB_TEST_BACKENDS", "reference,cpu").split(",")


@pytest.fixture
def use_backend():
    """Sends every public call to the back end that `make()` returns."""
    with ExitStack() as stack:
        yield lambda make: stack.enter_context(devices.using(devices.Policy(fixed=make, warm=True)))


@pytest.fixture(params=UNDER_TEST)
def backend(request, use_backend):
    """Each back end under test. Public calls use it too, whatever their size."""
    make = partial(open_backend, request.param)
    use_backend(make)
    with closing(make()) as backend:
        yield backend


@pytest.fixture
def sparse_backend(backend):
    if not backend.takes_sparse:
        pytest.skip(f"{backend.name} takes no sparse rows")
    return backend


@pytest.fixture(params=["dense", "sparse"])
def layout(request):
    """Turns a dense array into the layout under test."""
    if request.param == "dense":
        return np.asarray
    if "backend" in request.fixturenames:
        request.getfixturevalue("sparse_backend")
    return lambda X: sp.csr_array(np.asarray(X))
