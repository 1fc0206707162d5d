"""Replace output files all together or not at all."""

import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from kmbackend.errors import InputError

STOPS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
IN_USE = "if it is open in another program, such as Excel, close it"

_unfinished: dict[Path, list[Path]] = {}  # each scratch folder, with the folders that were made to hold it
_moving: set[Path] = set()  # those whose files are on their way


@contextmanager
def atomic(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty staging folder, whose files move into `folder` when the block ends well.

    After an error, Ctrl-C or SIGTERM, `folder` holds what it held before::

        with atomic("out") as stage:
            table.to_csv(stage / "scores.csv")
            figure.savefig(stage / "sweep.png")
    """
    folder = Path(folder)
    fatal = [number for number in STOPS if signal.getsignal(number) == signal.SIG_DFL]
    try:
        with _deferred(fatal, unwind=True), _scratch(folder) as scratch:
            stage = scratch / "new"
            stage.mkdir()
            yield stage
            moves = {file: folder / file.name for file in sorted(stage.iterdir())}
            for file, target in moves.items():
                _make_ready(file, target)
            # The last move needs no way back.
            earlier = {target: _back_up(target, scratch / "old") for target in list(moves.values())[:-1]}
            with _deferred(STOPS):
                _move_all(moves, earlier, scratch)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}") from error


def discard_unfinished() -> bool:
    """Remove what is staged, for a process that must end without unwinding. False if files are moving: ask again."""
    if _moving:
        return False
    for scratch in list(_unfinished):
        _discard(scratch)
    return True


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    missing = list(takewhile(lambda path: not path.exists(), (folder, *folder.parents)))
    scratch = folder / f".kmb-{uuid.uuid4().hex[:12]}"
    try:
        _unfinished[scratch] = missing
        scratch.mkdir(0o700, parents=True)
        yield scratch
    finally:
        with _deferred(STOPS):
            _discard(scratch)


def _discard(scratch: Path) -> None:
    if (made := _unfinished.get(scratch)) is not None:
        shutil.rmtree(scratch, ignore_errors=True)
        with suppress(OSError):
            for folder in made:
                folder.rmdir()  # only if no file arrived
        _unfinished.pop(scratch, None)


def _make_ready(file: Path, target: Path) -> None:
    """Do all that can fail before the first file moves. A private file stays private when it is replaced."""
    if target.is_dir():
        raise InputError(f"cannot write {target}: a folder has that name")
    with file.open("rb+") as written:
        os.fsync(written.fileno())
    if target.exists():
        shutil.copymode(target, file)


def _back_up(target: Path, folder: Path) -> Path | None:
    """A second name for an earlier file, or else a copy. Windows cannot remove any name of a file that is open."""
    if not os.path.lexists(target):
        return None
    folder.mkdir(exist_ok=True)
    backup = folder / target.name
    if os.name != "nt":
        with suppress(OSError, NotImplementedError):
            os.link(target, backup, follow_symlinks=False)
            return backup
    shutil.copy2(target, backup, follow_symlinks=False)
    return backup


def _move_all(moves: dict[Path, Path], earlier: dict[Path, Path | None], scratch: Path) -> None:
    """If one file cannot be replaced, as on Windows while it is open, put back those that were."""
    replaced = []
    _moving.add(scratch)
    try:
        for file, target in moves.items():
            file.replace(target)
            replaced.append(target)
    except OSError as error:
        _restore({done: earlier[done] for done in replaced}, scratch)
        advice = f"; {IN_USE}" if isinstance(error, PermissionError) else ""
        raise InputError(f"cannot replace {target}, so nothing was written: {error.strerror}{advice}") from error
    finally:
        _moving.discard(scratch)


def _restore(earlier: dict[Path, Path | None], scratch: Path) -> None:
    try:
        for target, backup in earlier.items():
            if backup is None:
                target.unlink()
            else:
                backup.replace(target)
    except OSError as error:
        del _unfinished[scratch]
        kept = scratch / "old"
        raise InputError(f"cannot restore {target}: {error.strerror}; the earlier files are in {kept}") from error


@contextmanager
def _deferred(signals: Iterable[int], unwind: bool = False) -> Iterator[None]:
    """Hold signals back until the block ends, which with `unwind` is at once. Only the main thread hears them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []

    def hold(number: int, frame: Any) -> None:
        caught.append(number)
        if unwind and len(caught) == 1:
            raise SystemExit(128 + number)

    # A handler that Python did not install could not be put back.
    previous = {number: signal.signal(number, hold) for number in signals if signal.getsignal(number) is not None}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for number in caught:
            signal.raise_signal(number)
