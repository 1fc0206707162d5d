"""The standard streams, which may be redirected, full or closed."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from kmbackend.errors import InputError


class _Results(io.TextIOWrapper):
    """Standard output, whose failures are messages."""

    def write(self, text: str) -> int:
        with _failures_named():
            return super().write(text)

    def flush(self) -> None:
        with _failures_named():
            super().flush()


@contextmanager
def _failures_named() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # a reader such as `head` has seen enough, and Typer ends quietly
        raise
    except OSError as error:
        raise InputError(f"cannot write to standard output: {error.strerror or error}") from None


def open_streams() -> None:
    """Stand in for closed streams, so that no file takes their numbers. Redirected results are UTF-8 everywhere."""
    if sys.stdin is None:
        sys.stdin = os.fdopen(os.open(os.devnull, os.O_RDONLY))
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")  # on which a write fails
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    if not isinstance(sys.stdout, io.TextIOWrapper):
        return
    if sys.stdout.isatty():
        sys.stdout.reconfigure(errors="backslashreplace")
    else:
        results = _Results(sys.stdout.detach(), "utf-8", "backslashreplace", newline="\n")
        sys.stdout = sys.__stdout__ = results  # type: ignore[misc]


def drop_unwritten() -> None:
    """Spare the interpreter another failure over text that a stream has refused."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (OSError, InputError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
