import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.cpu import CpuBackend
from kmbackend.backends.memory import BlockBytes, MemoryModel
from kmbackend.backends.protocol import Geometry
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.options import Options
from kmbackend.sources import open_source
from tests.sources.cases import assert_same_run, blobs


class OwnMemory(MemoryModel):
    """A device of 1 MB that keeps so many copies of its rows."""

    def __init__(self, copies):
        self.copies = copies

    def free(self):
        return 1_000_000

    def block(self, table, medians=False):
        return BlockBytes(rows=0, copies=self.copies * table.nbytes)


@pytest.mark.parametrize(("copies", "streamed"), [(0, False), (3, False), (5, True)])
def test_the_back_end_s_answers_decide_whether_rows_are_streamed(use_backend, copies, streamed):
    X = blobs(500, 50)  # 100 kB, and rows get half of the device
    options = {"init": X[:3], "max_iter": 2}
    expected = kmb.fit(X, 3, **options)
    backend = ArrayBackend()
    backend.memory = OwnMemory(copies)
    use_backend(lambda: backend)
    found = kmb.fit(X, 3, **options)
    assert any("streamed" in note for note in found.notes) == streamed
    assert_same_run(found, expected)


def test_optional_copies_get_what_the_rows_leave_of_their_half(use_backend):
    backend = ArrayBackend()
    backend.memory = OwnMemory(2)
    use_backend(lambda: backend)
    with open_source(blobs(500, 50), Options()):
        assert backend.memory.allowance == 200_000


@pytest.mark.parametrize("d", [25, 63, 64, 65, 300])
def test_the_cpu_back_end_asks_for_all_that_its_screening_copy_takes(d):
    X = blobs(9000, d).astype(np.float64)
    with CpuBackend(1) as backend:
        asked = backend.memory.block(X).optional
        sizes = []
        backend.memory.allow(0, sizes.append)
        rows = backend.load(X, None, Geometry())
        rows.track(np.array([0, 20]), ExactSum.covering(rows.summary(), None, wide=True))
    if sum(sizes) >= 4 * X.size:
        pytest.skip("this CPU screens in float32")
    assert 2 * X.size <= sum(sizes) <= asked
