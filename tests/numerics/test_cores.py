import os
import subprocess
import sys

import pytest

from kmbackend.numerics.cores import usable_cores

SCRIPT = """
import os
import distributed
from kmbackend.numerics.cores import usable_cores
from kmbackend.sources.dask.connection import local_cluster

before = usable_cores()
with local_cluster(1):
    print(os.environ["OMP_NUM_THREADS"], before, usable_cores())
"""


@pytest.mark.parametrize("limit", [None, "1"])
def test_starting_a_dask_cluster_does_not_change_the_threads(limit):
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    env |= {"OMP_NUM_THREADS": limit} if limit else {}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=env, capture_output=True, text=True, check=True)
    left_by_dask, before, after = done.stdout.split()
    assert left_by_dask == "1"
    assert after == before == (limit or before)


def test_a_limit_set_by_the_program_holds(monkeypatch):
    import distributed  # noqa: F401

    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert usable_cores() == 1
