"""Cutting work into pieces of bounded size."""

from collections.abc import Iterator


def spans(count: int, width: int, tile: int) -> Iterator[slice]:
    """Slices of `count` items of `width` elements each, about `tile` elements at a time. Never none."""
    step = max(1, tile // max(width, 1))
    return (slice(first, min(first + step, count)) for first in range(0, max(count, 1), step))
