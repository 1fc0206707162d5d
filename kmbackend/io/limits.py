"""The longest line that is read, and the most that compressed content may expand to."""

import gzip
import io
import math
from collections.abc import Callable
from typing import Any

from kmbackend.sources.budget import SMALL, format_size, free_memory

LONGEST_LINE = 64_000_000  # bytes
ANY_EXPANSION = 4_000_000_000  # bytes up to which the ratio does not matter
MOST_EXPANSION = 100  # ratio

CHUNK = 1 << 20
JUDGED_BYTES = 256_000_000  # a gzip's rate is trusted after so much content,
JUDGED_STORED_BYTES = 16_000_000  # or so much of the file


class PastLimit(Exception):
    """Content is too large. `File.open` puts the file's name in front."""


def check_size(size: float, stored: float = math.inf, what: str = "its content is") -> None:
    """Refuse decompressed content beyond the free memory, or out of all proportion to its `stored` bytes."""
    if size <= SMALL:
        return
    limit, reason = _size_limit(stored)
    if size > limit:
        raise PastLimit(
            f"{what} {format_size(size)} when decompressed, past the limit of {format_size(limit)} ({reason}); "
            "plain .npy files, and Parquet in small row groups, can be larger than memory"
        )


def _size_limit(stored: float) -> tuple[float, str]:
    import psutil

    free = free_memory()
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free = min(free, cap - process.memory_info().vms)
    in_proportion = max(ANY_EXPANSION, MOST_EXPANSION * stored)
    if in_proportion < free:
        return in_proportion, f"the larger of {format_size(ANY_EXPANSION)} and {MOST_EXPANSION} times the file"
    return max(free, SMALL), "the memory that is free"


def measure_gzip(packed: Any, stored: int) -> None:
    """Refuse a gzip that expands past the limit, or is on course to. It states no size, so it is unpacked to see."""
    limit, _ = _size_limit(stored)
    content = gzip.GzipFile(fileobj=packed)
    rate = _Rate(stored)
    size = 0
    while chunk := content.read1(CHUNK):
        size += len(chunk)
        if size > limit:
            check_size(size, stored, "its content is over")
        if size - rate.size >= JUDGED_BYTES or packed.tell() - rate.used >= JUDGED_STORED_BYTES:
            check_size(rate.project(size, packed.tell()), stored, "its content would be about")


class _Rate:
    """How fast a gzip has expanded since it was last asked."""

    def __init__(self, stored: int):
        self.stored = stored
        self.size = 0
        self.used = 0

    def project(self, size: int, used: int) -> float:
        """The whole content's size if the rest goes on like this, now that `used` bytes have given `size`."""
        ratio = (size - self.size) / max(used - self.used, 1)
        self.size = size
        self.used = used
        return size + ratio * (self.stored - used)


class WatchedGzip(io.RawIOBase):
    """A gzip's content. `measure` is called when it may be too large, so an ordinary file is unpacked only once."""

    def __init__(self, packed: Any, stored: int, measure: Callable[[], None]):
        self._packed = packed
        self._content = gzip.GzipFile(fileobj=packed)
        self._rate = _Rate(stored)
        self._measure = measure
        self._limit: float | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._content.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._measure()
        return self._content.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        count = self._content.readinto(memoryview(buffer)[:CHUNK])
        if self.tell() - self._rate.size >= 4 * CHUNK:
            self._limit = self._limit or _size_limit(self._rate.stored)[0]
            if self._rate.project(self.tell(), self._packed.tell()) > self._limit:
                self._measure()
        return count


class ShortLines(io.RawIOBase):
    """A stream of text, which fails as soon as a line is longer than the limit."""

    def __init__(self, stream: Any, codec: str):
        self._stream = stream
        self._ends = [end.encode(codec).rstrip(b"\0")[-1:] for end in "\n\r"]
        self._position = 0
        self._line_start = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._stream.read(min(len(buffer), LONGEST_LINE))
        first_end = min((at for end in self._ends if (at := chunk.find(end)) >= 0), default=len(chunk))
        if self._position + first_end - self._line_start > LONGEST_LINE:
            raise PastLimit(
                f"the line that starts at byte {self._line_start:,} is longer than the limit of "
                f"{format_size(LONGEST_LINE)}; each row or document needs a line of its own"
            )
        if first_end < len(chunk):
            self._line_start = self._position + max(map(chunk.rfind, self._ends)) + 1
        self._position += len(chunk)
        buffer[: len(chunk)] = chunk
        return len(chunk)
