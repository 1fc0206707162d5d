"""Results to stdout, notes and progress to stderr. Users' text is never markup, and never a control sequence."""

import json
import math
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import typer
from rich.cells import cell_len

from kmbackend.report.wording import printable

GAP = 2


def width() -> float:
    """The terminal's columns. Piped output has no limit, so that nothing is wrapped or left out."""
    return max(40, shutil.get_terminal_size().columns) if sys.stdout.isatty() else math.inf


def say(text: str = "", first: str = "", **style: Any) -> None:
    """A paragraph. `first` starts its first line, and later lines are indented as far."""
    text = printable(text)
    room = width() - len(first)
    lines = [text] if cell_len(text) <= room else textwrap.wrap(text, int(room), break_on_hyphens=False)
    body = ("\n" + " " * len(first)).join(lines)
    typer.echo((typer.style(first, dim=True) if first else "") + (typer.style(body, **style) if style else body))


def note(text: str, **style: Any) -> None:
    text = "\n".join(map(printable, text.split("\n")))
    with suppress(OSError):  # a job need not fail for a note that has nowhere to go
        typer.echo(typer.style(text, **style or {"dim": True}), err=True)


def print_json(record: Any) -> None:
    """Strict JSON, which has no NaN or infinity: they become null."""
    typer.echo(json.dumps(_finite(record), allow_nan=False))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def span(columns: Sequence[Sequence[str]]) -> int:
    """How wide a table of these columns is."""
    return sum(max(map(cell_len, column)) + GAP for column in columns) - GAP


def table(columns: Sequence[Sequence[str]], marked: Collection[int] = ()) -> None:
    """Columns of printable cells, each under its heading. Those that do not fit follow below, after the first again."""
    names, *rest = columns
    while True:
        fitting = 1
        while fitting < len(rest) and span([names, *rest[: fitting + 1]]) <= width():
            fitting += 1
        aligned = [_aligned(names, left=True), *map(_aligned, rest[:fitting])]
        for line, cells in enumerate(zip(*aligned, strict=True), -1):
            style: dict[str, Any] = {}
            if line < 0:
                style = {"dim": True}
            elif line in marked:
                style = {"bold": True, "fg": "green"}
            typer.secho((" " * GAP).join(cells).rstrip(), **style)
        rest = rest[fitting:]
        if not rest:
            return
        say()


def _aligned(cells: Sequence[str], left: bool = False) -> list[str]:
    size = span([cells])
    return [cell + " " * (size - cell_len(cell)) if left else " " * (size - cell_len(cell)) + cell for cell in cells]


@contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None] | None]:
    """A bar on stderr, if that is a terminal, which pulses until it is told `(finished, total)`."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = TextColumn(title, markup=False), BarColumn(30), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, refresh_per_second=5, redirect_stdout=False) as bar:
        console.show_cursor()  # a process that is killed cannot bring it back
        task = bar.add_task(title, total=None)
        # One step is always left, since scoring follows the last run and a full bar would stop its clock.
        yield lambda finished, total: bar.update(task, completed=finished, total=total + 1)
