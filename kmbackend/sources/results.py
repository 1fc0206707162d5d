"""Finished results, which pile up as a sweep goes on: in memory up to a limit, and then in temporary files."""

import threading
import weakref

import numpy as np

from kmbackend.backends.protocol import Matrix
from kmbackend.sources.spill import ALIGNMENT, SpillFile

FILE_BYTES = 64 << 20  # small results share a file, since each file takes a descriptor for as long as it is mapped


class ResultStore:
    """Holds host arrays and CSR matrices. What it returns outlives it."""

    def __init__(self, room: float):
        self._room = room
        self._held: dict[int, int] = {}  # the bytes of each result that is in memory and still in use
        self._spill: SpillFile | None = None
        self._lock = threading.Lock()

    def keep(self, matrix: Matrix, largest: float = np.inf) -> Matrix:
        """The matrix itself if there is room and it has at most `largest` bytes; else a copy in a file, if possible."""
        parts = [matrix] if isinstance(matrix, np.ndarray) else [matrix.data, matrix.indices, matrix.indptr]
        size = sum(part.nbytes + 2 * ALIGNMENT for part in parts)
        with self._lock:
            room = self._room - sum(self._held.copy().values())
            spill = None if size <= min(largest, room) else self._file(size)
            if spill is None:
                self._held[id(matrix)] = size
                weakref.finalize(matrix, self._held.pop, id(matrix), None)
                return matrix
            return spill.put(np.ascontiguousarray(matrix) if isinstance(matrix, np.ndarray) else matrix)

    def _file(self, size: int) -> SpillFile | None:
        if self._spill is None or self._spill.free < size:
            self._spill = SpillFile.open(max(size, FILE_BYTES))
        return self._spill
