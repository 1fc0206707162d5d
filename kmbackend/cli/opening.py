"""Reading a command's files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from kmbackend import io
from kmbackend.cli.terminal import note, progress
from kmbackend.numerics.cores import usable_cores
from kmbackend.pipeline.flags import Reading, Running

THREADS = "OMP_NUM_THREADS"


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
