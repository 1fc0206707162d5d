import numpy as np
import pytest
import scipy.sparse as sp

from kmbackend.sources.columns import kept_columns, narrow, used_columns


@pytest.mark.parametrize("width", [9, 10**12])
def test_blocks_are_narrowed_to_the_columns_that_any_uses_or_keeps(width):
    blocks = [
        sp.csr_array(([1.0, 2.0, 3.0], [1, 7, width - 1], [0, 2, 3]), shape=(2, width)),
        sp.csr_array(([4.0], [3], [0, 1]), shape=(1, width)),
    ]
    columns = kept_columns(map(used_columns, blocks), width, np.array([5, width]))
    assert columns.tolist() == [1, 3, 5, 7, width - 1]
    assert narrow(blocks[0], columns).toarray().tolist() == [[1, 0, 0, 2, 0], [0, 0, 0, 0, 3]]


def test_all_columns_and_no_column():
    assert kept_columns([np.array([0]), np.array([1])], 2, None) is None
    assert kept_columns([used_columns(sp.csr_array((2, 5)))], 5, None).tolist() == [0]
