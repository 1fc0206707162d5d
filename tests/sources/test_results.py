import numpy as np
import scipy.sparse as sp

from kmbackend.sources.arrays import is_mapped
from kmbackend.sources.results import ResultStore


def test_results_go_to_a_file_once_the_room_is_taken():
    store = ResultStore(20_000)
    kept = [store.keep(np.full(1000, float(place))) for place in range(5)]
    assert [is_mapped(array) for array in kept] == [False, False, True, True, True]
    assert kept[2].base is kept[4].base
    del kept[0]
    assert not is_mapped(store.keep(np.zeros(1000)))
    del store
    np.testing.assert_array_equal(kept, np.repeat([[1], [2], [3], [4]], 1000, axis=1))


def test_sparse_results_fill_one_file_after_another(monkeypatch):
    monkeypatch.setattr("kmbackend.sources.results.FILE_BYTES", 5000)
    matrices = [sp.csr_array(np.eye(size)) for size in range(1, 400, 37)]
    for matrix, kept in zip(matrices, list(map(ResultStore(0).keep, matrices)), strict=True):
        assert all(map(is_mapped, (kept.data, kept.indices, kept.indptr)))
        np.testing.assert_array_equal(kept.toarray(), matrix.toarray())


def test_without_a_disk_results_stay_in_memory(no_spill):
    array = np.ones(5)
    assert ResultStore(0).keep(array) is array
