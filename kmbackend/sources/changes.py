"""Noticing that a job's rows were rewritten while it ran, after which its labels and sums mean nothing."""

import os
import time
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self

import numpy as np

from kmbackend.errors import InputError
from kmbackend.sources.shards import Shards

SAMPLE_ROWS = 32
LOOK_SECONDS = 2.0


def changed_error(name: str = "X") -> InputError:
    return InputError(f"{name} changed while it was being clustered; run again once nothing writes to it, or on a copy")


class ChangeDetector:
    """Ends a job with an error if one of its files was written to, or if a sample of an array's rows changed.

    A file's time says nothing of an array that is only a part of it, or of a writable map, whose earlier writes may
    reach it late. And writes through a map may leave the time as it was.
    """

    def __init__(self, X: Any):
        self._files: dict[str, _Stamp] = {}
        self._arrays: list[tuple[str, np.ndarray, bytes]] = []
        self._due = time.monotonic() + LOOK_SECONDS
        if not isinstance(X, Shards):
            self._hold(X)
            return
        for shard in X.parts:
            if shard.storage == "held":
                self._hold(shard.read())
            else:  # a shard from a file goes by the file's name
                self._stamp(shard.path or shard.name)

    def _hold(self, rows: Any) -> None:
        if not isinstance(rows, np.ndarray) or rows.ndim != 2 or rows.dtype.hasobject:
            return
        base: Any = rows
        while isinstance(base, np.ndarray) and not isinstance(base, np.memmap):
            base = base.base
        name = "X"
        if isinstance(base, np.memmap) and base.filename:
            name = os.fspath(base.filename)
            stat = _stat(name) if base.mode == "r" else None
            if stat and base.offset + rows.nbytes == stat.st_size:
                self._files.setdefault(name, _Stamp(stat, reopened=False))
        self._arrays.append((name, rows, _sample(rows)))

    def _stamp(self, path: str) -> None:
        path = os.path.abspath(path)
        stat = None if path in self._files else _stat(path)
        if stat:
            self._files[path] = _Stamp(stat, reopened=True)

    def check(self) -> None:
        for path, stamp in self._files.items():  # first, as reading a map past its file's end is a crash
            if stamp.outdated(_stat(path)):
                raise changed_error(path)
        for name, rows, sample in self._arrays:
            if _sample(rows) != sample:
                raise changed_error(name)

    def check_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.check()
            self._due = time.monotonic() + LOOK_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None or (isinstance(error, Exception) and not isinstance(error, InputError)):
            self.check()


@dataclass(frozen=True)
class _Stamp:
    stat: os.stat_result
    reopened: bool  # by its name; an open map keeps its rows if the name is removed or given to another file

    def outdated(self, now: os.stat_result | None) -> bool:
        if now is None:
            return False
        if not os.path.samestat(self.stat, now):
            return self.reopened
        if now.st_size > self.stat.st_size and not self.reopened:  # it may only have been appended to
            return False
        return (now.st_size, now.st_mtime_ns) != (self.stat.st_size, self.stat.st_mtime_ns)


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _sample(rows: np.ndarray) -> bytes:
    return np.asarray(rows)[:: -(-len(rows) // SAMPLE_ROWS) or 1].tobytes()
