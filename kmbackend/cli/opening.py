"""How the commands that work on rows begin: the device or cluster first, so that it fails early, then the files."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kmbackend import io
from kmbackend.backends import devices
from kmbackend.cli.flags import Reading, Running
from kmbackend.cli.terminal import note, progress
from kmbackend.errors import InputError
from kmbackend.numerics.cores import usable_cores
from kmbackend.options import Options
from kmbackend.sources.dask.connection import connect

THREADS = "OMP_NUM_THREADS"


def open_resources(running: Running) -> AbstractContextManager[Callable[[Any], Any]]:
    """A context that yields a function that puts rows where they will be worked on."""
    Options(**running.resources)
    if running.device not in ("auto", "cpu") and not running.scheduler:  # a cluster's cards are on its workers
        devices.choose(running.device, running.threads, 0).close()
    return connect(running.scheduler, running.workers, running.threads)


def read_input(files: list[Path], reading: Reading, running: Running, like: io.Reading | None = None) -> io.Dataset:
    with progress("Reading"), _parsing_on(running.threads or usable_cores()):
        dataset = io.read([str(file) for file in files], like=like, memory=running.memory, **asdict(reading))
    note(dataset.description)
    return dataset


@contextmanager
def _parsing_on(threads: int) -> Iterator[None]:
    """pyarrow, if a file needs it, takes its number of threads from the environment."""
    before = os.environ.get(THREADS)
    os.environ[THREADS] = str(threads)
    try:
        yield
    finally:
        os.environ.pop(THREADS, None)
        os.environ.update({} if before is None else {THREADS: before})


@contextmanager
def about(dataset: io.Dataset) -> Iterator[None]:
    """Name the file in errors from the engine, which knows only arrays."""
    try:
        yield
    except InputError as error:
        if dataset.name in str(error):
            raise
        raise InputError(f"{dataset.name}: {str(error).replace(' of X is', ' (counting from 0) is')}") from error
