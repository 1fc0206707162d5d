from itertools import pairwise

import numpy as np
import pytest

from kmbackend.sources.batch import Batch


def one_pass(stride, seed=0):
    batch = Batch.first(stride, np.random.default_rng(seed))
    for _ in range(stride):
        yield batch
        batch = batch.following()


@pytest.mark.parametrize("seed", range(20))
def test_a_pass_takes_each_row_once_however_the_rows_are_cut(seed):
    rng = np.random.default_rng(seed)
    n, stride = int(rng.integers(1, 20_000)), int(rng.integers(1, 40))
    cuts = [0, *np.sort(rng.integers(n, size=5)).tolist(), n]
    taken = []
    for batch in one_pass(stride, seed):
        taken.append(batch.ids(0, n))
        by_block = [start + batch.ids(start, stop - start) for start, stop in pairwise(cuts)]
        np.testing.assert_array_equal(np.concatenate(by_block), taken[-1])
    np.testing.assert_array_equal(np.sort(np.concatenate(taken)), np.arange(n))


@pytest.mark.parametrize("classes", [np.arange(48_000) // 6000, np.arange(48_000) % 8], ids=["sorted", "periodic"])
def test_each_batch_has_its_share_of_every_class(classes):
    for batch in one_pass(16):
        np.testing.assert_allclose(np.bincount(classes[batch.ids(0, 48_000)]), 375, rtol=0.25)
