import gc

import pytest


@pytest.fixture
def leave(cupy):
    """Makes the card small: `leave(size)` leaves that many bytes under the limit of CuPy's pool."""
    pool = cupy.get_default_memory_pool()

    def set_limit(size):
        gc.collect()  # or CuPy would, on reaching the limit, and so find room in earlier tests' arrays
        pool.free_all_blocks()
        pool.set_limit(size=pool.used_bytes() + int(size))

    yield set_limit
    pool.set_limit(size=0)


@pytest.fixture
def screens_at_any_size(monkeypatch):
    monkeypatch.setattr("kmbackend.backends.cuda.kernel_rows.KernelBackend.unscreened_products", 0)
