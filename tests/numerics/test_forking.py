import os
import subprocess
import sys

import pytest

FIRST_FIT = """
import multiprocessing, sys, threading, time, numpy
from kmbackend import fit

def job():
    fit(numpy.random.default_rng(0).random((20_000, 32)), 20, n_init=1, max_iter=2, device="cpu")

other, child = threading.Thread(target=job), multiprocessing.get_context("fork").Process(target=job)
other.start()
while "numba" not in sys.modules and other.is_alive():
    time.sleep(0.001)
child.start()
other.join()
child.join(240)
child.kill()
print("numba" in sys.modules, child.exitcode)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_the_first_fit_imports_the_kernels_can_fit():
    done = subprocess.run([sys.executable, "-c", FIRST_FIT], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "0"]
    assert "Exception ignored" not in done.stderr
