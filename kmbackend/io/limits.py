"""The longest line that is read, and the most that compressed content may expand to."""

import gzip
import io
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kmbackend.sources.budget import SMALL, format_size, free_memory

LONGEST_LINE = 64_000_000  # bytes
ANY_EXPANSION = 4_000_000_000  # bytes up to which the ratio does not matter
MOST_EXPANSION = 100  # ratio
STREAMED = "plain .npy files, and Parquet in small row groups, can be larger than memory"

DEFLATE_RATIO = 1032  # no gzip expands faster
CHUNK = 1 << 20
JUDGED_BYTES = 256_000_000  # a gzip's rate is trusted after so much content,
JUDGED_STORED_BYTES = 16_000_000  # or so much of the file


class PastLimit(Exception):
    """Content is too large. `File.open` puts the file's name in front."""


@dataclass(frozen=True)
class SizeLimit:
    """The most that content may take when it is decompressed."""

    bytes: float
    reason: str

    @classmethod
    def now(cls, stored: float = math.inf) -> "SizeLimit":
        """The free memory, or less if that is out of all proportion to the `stored` bytes."""
        import psutil

        free = free_memory()
        if hasattr(psutil, "RLIMIT_AS"):
            process = psutil.Process()
            if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
                free = min(free, cap - process.memory_info().vms)
        in_proportion = max(ANY_EXPANSION, MOST_EXPANSION * stored)
        if in_proportion < free:
            return cls(in_proportion, f"the larger of {format_size(ANY_EXPANSION)} and {MOST_EXPANSION} times the file")
        return cls(max(free, SMALL), "the memory that is free")

    def check(self, size: float, what: str, advice: str = STREAMED) -> None:
        if size > self.bytes:
            raise PastLimit(
                f"{what} {format_size(size)} when decompressed, past the limit of {format_size(self.bytes)} "
                f"({self.reason}); {advice}"
            )


def check_size(size: float, stored: float = math.inf, what: str = "its content is") -> None:
    """Refuse content of a known size, before it is decompressed."""
    if size > SMALL:
        SizeLimit.now(stored).check(size, what)


def gzip_limit(stored: int) -> SizeLimit:
    """Ask before reading, or the content counts against its own room. A tiny file is not worth the look."""
    return SizeLimit.now(stored) if stored * DEFLATE_RATIO > SMALL else SizeLimit(math.inf, "")


def measure_gzip(packed: Any, stored: int, limit: SizeLimit) -> None:
    """Refuse a gzip that expands past the limit, or is on course to. It states no size, so it is unpacked to see.

    The course is that of all the content so far, so a run of zeros in the middle does not stand for the rest.
    """
    advice = f"decompress it first, since {STREAMED}"
    content = gzip.GzipFile(fileobj=packed)
    size = 0
    judged = 0
    while chunk := content.read1(CHUNK):
        size += len(chunk)
        limit.check(size, "its content is over", advice)
        stretches = max(size // JUDGED_BYTES, packed.tell() // JUDGED_STORED_BYTES)
        if stretches > judged:
            judged = stretches
            limit.check(size * stored / packed.tell(), "its content would be about", advice)


class _Filter(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def readall(self) -> bytes:
        """The inherited one reads 8 kB at a time."""
        whole = io.BytesIO()
        shutil.copyfileobj(self, whole, CHUNK)
        return whole.getvalue()


class WatchedGzip(_Filter):
    """A gzip's content. `measure` is called when it may be too large, so an ordinary file is unpacked only once."""

    def __init__(self, packed: Any, stored: int, limit: SizeLimit, measure: Callable[[], None]):
        self._packed = packed
        self._content = gzip.GzipFile(fileobj=packed)
        self._stored = stored
        self._limit = limit
        self._measure = measure
        self._size = 0  # of the content, at the last look
        self._used = 0  # of the file

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._content.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._measure()
        return self._content.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        count = self._content.readinto(memoryview(buffer)[:CHUNK])
        if self.tell() - self._size >= 4 * CHUNK and self._look_ahead() > self._limit.bytes:
            self._measure()
        return count

    def _look_ahead(self) -> float:
        """The whole content's size, if the rest expands as fast as the part since the last look."""
        ratio = (self.tell() - self._size) / max(self._packed.tell() - self._used, 1)
        self._size = self.tell()
        self._used = self._packed.tell()
        return self._size + ratio * (self._stored - self._used)


class ShortLines(_Filter):
    """A stream of text, which fails as soon as a line is longer than the limit."""

    def __init__(self, stream: Any, codec: str):
        self._stream = stream
        self._ends = [end.encode(codec).rstrip(b"\0")[-1:] for end in "\n\r"]
        self._position = 0
        self._line_start = 0

    def readinto(self, buffer: Any) -> int:
        chunk = self._stream.read(min(len(buffer), LONGEST_LINE))
        first_end = min((at for at in map(chunk.find, self._ends) if at >= 0), default=len(chunk))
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
