"""How work on rows begins: the device or cluster comes first, so that it fails early."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from kmbackend import io
from kmbackend.backends import devices
from kmbackend.errors import InputError
from kmbackend.options import Options
from kmbackend.pipeline.flags import Running
from kmbackend.sources.dask.connection import connect


def open_resources(running: Running) -> AbstractContextManager[Callable[[Any], Any]]:
    """A context that yields a function that puts rows where they will be worked on."""
    Options(**running.resources)
    if running.device not in ("auto", "cpu") and not running.scheduler:  # a cluster's cards are on its workers
        devices.choose(running.device, running.threads, 0).close()
    return connect(running.scheduler, running.workers, running.threads)


@contextmanager
def about(dataset: io.Dataset) -> Iterator[None]:
    """Name the file in errors from the engine, which knows only arrays."""
    try:
        yield
    except InputError as error:
        if dataset.name in str(error):
            raise
        raise InputError(f"{dataset.name}: {str(error).replace(' of X is', ' (counting from 0) is')}") from error
