"""How the pipeline tells its caller what it is doing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass


@dataclass(frozen=True)
class Observer:
    """By default, nothing is shown."""

    note: Callable[[str], None] = lambda line: None
    progress: Callable[[str], AbstractContextManager[Callable[[int, int], None] | None]] = lambda title: nullcontext()
    """A context around the step of this title. It may yield a function that is told `(finished, total)`."""
