"""How the commands that work on rows begin: the device or cluster first, so that it fails early, then the files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kmbackend import io
from kmbackend.backends import devices
from kmbackend.cli.flags import Reading, Running
from kmbackend.cli.terminal import note, progress
from kmbackend.errors import InputError


@contextmanager
def open_resources(running: Running) -> Iterator[Callable[[Any], Any]]:
    """Yield a function that puts rows where they will be worked on."""
    if running.scheduler or running.workers:
        from kmbackend.sources.connection import connect

        with connect(running.scheduler, running.workers, running.threads) as spread:
            yield spread
        return
    if running.device not in ("auto", "cpu"):
        devices.choose(running.device, running.threads, 0).close()
    yield lambda rows: rows


def read_input(files: list[Path], reading: Reading, like: io.Reading | None = None) -> io.Dataset:
    with progress("Reading"):
        dataset = io.read([str(file) for file in files], like=like, **asdict(reading))
    note(dataset.description)
    return dataset


@contextmanager
def about(dataset: io.Dataset) -> Iterator[None]:
    """Name the file in errors from the engine, which knows only arrays."""
    try:
        yield
    except InputError as error:
        if dataset.name in str(error):
            raise
        raise InputError(f"{dataset.name}: {str(error).replace(' of X is', ' (counting from 0) is')}") from error
