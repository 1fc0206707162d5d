"""How a back end runs the independent parts of a job."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Executor:
    """Runs them one after another, in the calling thread."""

    def map(self, function: Callable[[Any], T], items: list[Any], most: int) -> list[T]:
        """`function` of each item. Up to `most` may run at once, on threads."""
        return [function(item) for item in items]

    def shares_passes(self, sparse: bool) -> bool:
        """Whether runs on such rows gain from being in one batch. If not, each k is best left to `map`."""
        return True
