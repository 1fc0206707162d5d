"""Arrays kept in a temporary file, where the system can page them out."""

import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from kmbackend.backends.protocol import Matrix
from kmbackend.errors import DeviceError

ALIGNMENT = 64


class SpillFile:
    """A file with no name, which vanishes with the last array on it, however the process ends."""

    def __init__(self, folder: str, size: int):
        self.folder = folder
        self._end = 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (see close)
        weakref.finalize(self, _close, self._file)
        self._file.truncate(size)
        self._map = mmap.mmap(self._file.fileno(), size)

    @classmethod
    def open(cls, size: int) -> "SpillFile | None":
        """A file for this many bytes, if a temporary folder is on a disk with twice that free."""
        for folder in (tempfile.gettempdir(), "/var/tmp"):
            if os.access(folder, os.W_OK) and _on_disk(folder) and shutil.disk_usage(folder).free > 2 * size:
                return cls(folder, size + ALIGNMENT)
        return None

    @property
    def free(self) -> int:
        return len(self._map) - self._end

    def put(self, matrix: Matrix) -> Matrix:
        """A C-ordered array or a CSR matrix, copied to the file."""
        if not isinstance(matrix, np.ndarray):
            parts = tuple(self.put(part) for part in (matrix.data, matrix.indices, matrix.indptr))
            copy = type(matrix)(matrix.shape, dtype=matrix.dtype)
            copy.data, copy.indices, copy.indptr = parts  # the constructor would copy views of a larger buffer
            return copy
        fits = ALIGNMENT + matrix.nbytes <= self.free
        return self.join([matrix], matrix.shape, matrix.dtype) if fits else matrix

    def join(self, parts: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """C-ordered arrays, copied to the file one after another, as one array."""
        start = self._file.seek(-(-self._end // ALIGNMENT) * ALIGNMENT)
        for part in parts:
            try:
                # Through the file, where a full disk is an error. Through the map it would be a crash.
                self._file.write(part.data)
                self._file.flush()
            except OSError as error:
                raise DeviceError(
                    f"cannot write to {self.folder} ({error.strerror}); set TMPDIR to a disk with room"
                ) from None
        self._end = self._file.tell()
        return np.ndarray(shape, dtype, self._map, start)

    def blank(self, size: int) -> np.ndarray | None:
        """That many bytes to fill in place, if there is room."""
        start = -(-self._end // ALIGNMENT) * ALIGNMENT
        if start + size > len(self._map):
            return None
        if hasattr(os, "posix_fallocate"):
            try:
                os.posix_fallocate(self._file.fileno(), start, size)
            except OSError:
                return None
        self._end = start + size
        return np.ndarray(size, np.uint8, self._map, start)

    def close(self) -> None:
        """Take no more arrays. Those already there stay valid."""
        _close(self._file)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # of a write that has already been reported
        file.close()


def _on_disk(folder: str) -> bool:
    import psutil

    path = Path(folder).resolve()
    mounts = {part.mountpoint: part.fstype for part in psutil.disk_partitions(all=True)}
    kind = next((mounts[str(above)] for above in (path, *path.parents) if str(above) in mounts), None)
    return kind not in ("tmpfs", "ramfs")
