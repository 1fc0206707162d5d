from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

from kmbackend.sources.arrays import is_mapped
from kmbackend.sources.spill import SpillFile
from tests.sources.cases import blobs


def test_arrays_outlive_the_spool_and_leave_no_file(tmp_path):
    X = blobs()
    with closing(SpillFile(str(tmp_path), 3 * X.nbytes)) as spill:
        odd, dense, sparse = (spill.put(each) for each in (np.arange(3, dtype=np.uint8), X, sp.csr_array(X)))
        blank = spill.blank(100)
        blank[:] = 7
        assert spill.put(X) is X  # no room is left
        assert spill.blank(X.nbytes) is None
    assert not list(tmp_path.iterdir())
    assert all(is_mapped(each) and each.ctypes.data % 64 == 0 for each in (odd, dense, sparse.data, blank))
    assert odd.tolist() == [0, 1, 2]
    np.testing.assert_array_equal([dense, sparse.toarray()], [X, X])


@pytest.mark.parametrize(("kind", "size", "opens"), [("ext4", 10, True), ("tmpfs", 10, False), ("ext4", 10**18, False)])
def test_only_a_disk_with_room_is_used(monkeypatch, kind, size, opens):
    monkeypatch.setattr("psutil.disk_partitions", lambda all: [SimpleNamespace(mountpoint="/", fstype=kind)])
    spill = SpillFile.open(size)
    assert bool(spill) == opens
    if spill:
        spill.close()
