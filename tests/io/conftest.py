import pytest

from kmbackend.io import arrow


@pytest.fixture
def write(tmp_path):
    """Write text or bytes, exactly, to a file of the given name, and return its path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(params=["plain", "pyarrow"])
def parser(request, monkeypatch):
    """Read small files as they are read, and as if they were large."""
    if request.param == "pyarrow":
        monkeypatch.setattr(arrow, "LEAST_BYTES", 0)
