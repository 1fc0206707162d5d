"""Replace output files all together or not at all."""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kmbackend.errors import InputError


@contextmanager
def atomic(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty staging folder, whose files move into `folder` when the block ends well.

    After an error or Ctrl-C, `folder` holds what it held before::

        with atomic("out") as stage:
            table.to_csv(stage / "scores.csv")
            figure.savefig(stage / "sweep.png")
    """
    folder = Path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".kmb-", dir=folder) as stage:
            yield Path(stage)
            moves = {file: folder / file.name for file in sorted(Path(stage).iterdir())}
            for file, target in moves.items():
                _make_ready(file, target)
            with _interrupt_deferred():
                for file, target in moves.items():
                    file.replace(target)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}") from error


def _make_ready(file: Path, target: Path) -> None:
    """Do all that can fail before the first file moves. A private file stays private when it is replaced."""
    if target.is_dir():
        raise InputError(f"cannot write {target}: a folder has that name")
    with file.open("rb+") as written:
        os.fsync(written.fileno())
    if target.exists():
        shutil.copymode(target, file)


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. Only the main thread is ever interrupted."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if caught:
            signal.raise_signal(signal.SIGINT)
