"""An input file: on disk or piped in, gzipped or not."""

import codecs
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any

from kmbackend.errors import InputError
from kmbackend.io import foreign, limits

PathLike = str | os.PathLike[str]

BLOCK_CHARACTERS = 1 << 20
"""Text is parsed in blocks of this size, which bounds both scratch memory and the wait after Ctrl-C."""

BUFFER_BYTES = 1 << 16
START_BYTES = 512


class NoRowsError(InputError):
    """A well-formed file has no rows, which is harmless in one shard of many."""


def unzipped(path: PurePath) -> PurePath:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


class Origin:
    """Where data comes from, as messages name it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def error(self, cause: str, line: int | None = None) -> InputError:
        """An error that names this place and, if given, the line."""
        return InputError(f"{self.name}: {cause}" if line is None else f"{self.name}, line {line}: {cause}")


class File(Origin):
    """A file that can be opened many times, so that its format can be judged before it is read."""

    def __init__(self, path: PathLike, encoding: str | None = None, content: bytes | None = None) -> None:
        """`content` is that of a file that is not on disk, such as one in an archive."""
        super().__init__("standard input" if path == "-" else str(path))
        self.path = Path(path)
        self.location = self.path.absolute()
        self.partition: dict[str, str] = {}  # the columns that its folders name
        self.encoding = encoding or "UTF-8"
        try:
            "".encode(self.encoding)
            self.codec = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
        except LookupError:
            raise InputError(f"--encoding {encoding} is not a known text encoding") from None
        self._gzipped = False
        self._measured = False
        with self._failures_named():
            if path == "-":
                content = sys.stdin.buffer.read()
            elif content is None and not self.path.is_file():
                content = self.path.read_bytes()
            self._piped = content
            self.stored_size = self.location.stat().st_size if content is None else len(content)
        self.start = self.bytes(START_BYTES)
        self._gzipped = self.start.startswith(b"\x1f\x8b\x08")
        if self._gzipped:
            self._limit = limits.gzip_limit(self.stored_size)
            self.start = self.bytes(START_BYTES)
        self.mappable = content is None and not self._gzipped  # whether the content lies on disk as it is
        self.stem = unzipped(self.path).stem
        self.suffix = unzipped(self.path).suffix.lower()

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The content as a binary stream."""
        with self._failures_named(), self._open_stored() as stream:
            if not self._gzipped:
                yield stream
                return
            try:
                content = limits.WatchedGzip(stream, self.stored_size, self._limit, self._measure)
                yield io.BufferedReader(content, BUFFER_BYTES)
            except MemoryError:
                self._measure()  # a header may have asked for room for it all
                raise

    @contextmanager
    def open_text(self, long_lines: bool = False) -> Iterator[IO[str]]:
        """The content as a text stream whose lines all end in a line feed. `long_lines` lifts the limit on them."""
        if len("aa".encode(self.codec)) - len("a".encode(self.codec)) == 1 and (cause := foreign.not_text(self.start)):
            raise self.error(cause)
        try:
            with self.open() as stream:
                if not long_lines and (self._gzipped or self.stored_size > limits.LONGEST_LINE):
                    stream = io.BufferedReader(limits.ShortLines(stream, self.codec), BUFFER_BYTES)
                yield io.TextIOWrapper(stream, self.codec)
        except UnicodeError as error:
            cause = (
                f"the text is not {self.encoding}; name its encoding, such as --encoding cp1252 or --encoding utf-16"
            )
            raise self.error(cause, self._first_undecodable_line()) from error

    def bytes(self, limit: int = -1) -> bytes:
        with self.open() as stream:
            return stream.read(limit)

    def text(self, long_lines: bool = False) -> str:
        with self.open_text(long_lines) as stream:
            return stream.read()

    def lines(self, limit: int | None = None) -> list[str]:
        with self.open_text() as stream:
            return list(islice(stream, limit))

    def blocks(self, skip: int = 0) -> Iterator[tuple[int, list[str]]]:
        """Runs of lines, each with the number of its first line."""
        with self.open_text() as stream:
            number = 1 + len(list(islice(stream, skip)))
            while lines := stream.readlines(BLOCK_CHARACTERS):
                yield number, lines
                number += len(lines)

    def _open_stored(self) -> IO[Any]:
        return self.location.open("rb") if self._piped is None else io.BytesIO(self._piped)

    def _measure(self) -> None:
        if not self._measured:
            with self._open_stored() as stream:
                limits.measure_gzip(stream, self.stored_size, self._limit)
            self._measured = True

    @contextmanager
    def _failures_named(self) -> Iterator[None]:
        try:
            yield
        except limits.PastLimit as error:
            raise self.error(str(error)) from None
        except (OSError, EOFError, zlib.error) as error:
            raise self.error(f"cannot be read: {getattr(error, 'strerror', None) or error}") from error

    def _first_undecodable_line(self) -> int:
        try:
            self.bytes().decode(self.codec)
        except UnicodeDecodeError as error:
            return error.object[: error.start].decode(self.codec, "replace").count("\n") + 1
        return 1


@contextmanager
def damage_named(file: File, expected: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into an error that names it."""
    try:
        yield
    except (InputError, limits.PastLimit):
        raise
    except MemoryError as error:
        raise file.error("damaged, or larger than the memory that is free") from error
    except Exception as error:
        raise file.error(f"damaged, or not {expected}: {error}") from error
