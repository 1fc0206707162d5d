import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.options import parse_size
from kmbackend.sources.budget import format_size


@pytest.mark.parametrize(
    ("size", "count"),
    [
        ("2GB", 2e9),
        ("512mb", 512e6),
        (" 1.5 GiB ", 1.5 * 2**30),
        ("4g", 4e9),
        (".5T", 5e11),
        ("8000", 8000),
        (1e9, 1e9),
    ],
)
def test_sizes(size, count):
    assert parse_size(size) == count


@pytest.mark.parametrize("size", ["2", 512, "", "lots", "-1GB", "1,5GB", "2PB", True, float("nan"), float("inf"), [1]])
def test_a_bad_size_is_refused_whatever_the_input(size):
    with pytest.raises(kmb.InputError, match="such as 512MB"):
        kmb.KMeans(1, memory=size).fit(np.ones((2, 2)))


def test_sizes_in_messages():
    assert [format_size(size) for size in (0, 1500, 999_999, 512e6, 3e15)] == [
        "0 bytes",
        "1.5 kB",
        "1 MB",
        "512 MB",
        "3,000 TB",
    ]


def test_large_input_is_streamed_by_default(monkeypatch):
    monkeypatch.setattr("kmbackend.sources.budget.SMALL", 1 << 20)
    monkeypatch.setattr("kmbackend.sources.budget.free_memory", lambda: 8_000_000)
    notes = kmb.KMeans(1).fit(np.ones((10_000, 40))).run_.notes
    assert notes == ("the rows were streamed in 4 blocks, within 4 MB",)


def test_centers_beyond_memory_are_refused(monkeypatch):
    monkeypatch.setattr("kmbackend.sources.budget.free_memory", lambda: 10**8)
    with pytest.raises(kmb.InputError, match="k=500 on 10000 columns needs about 160 MB of memory, and 100 MB is free"):
        kmb.KMeans(500).fit(np.ones((500, 10_000), np.uint8))
