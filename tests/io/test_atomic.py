import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kmbackend.errors import InputError
from kmbackend.io import atomic


def write_both(folder, failure=None):
    with atomic(folder) as stage:
        (stage / "a").write_text("new")
        (stage / "b").write_text("new")
        if failure:
            raise failure


def contents(folder):
    return {path.name: path.is_dir() or path.read_text() for path in folder.iterdir()}


def test_files_are_replaced_and_keep_their_mode(tmp_path, write):
    write("a", "old").chmod(0o600)
    write("mine", "old")
    write_both(tmp_path)
    assert contents(tmp_path) == {"a": "new", "b": "new", "mine": "old"}
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError("full"), InputError)]
)
def test_a_failure_changes_nothing(tmp_path, write, failure, raised):
    write("a", "old")
    with pytest.raises(raised):
        write_both(tmp_path, failure)
    assert contents(tmp_path) == {"a": "old"}


def test_a_folder_in_the_way_changes_nothing(tmp_path, write):
    write("a", "old")
    write("b/inside", "old")
    with pytest.raises(InputError, match="a folder has that name"):
        write_both(tmp_path)
    assert contents(tmp_path) == {"a": "old", "b": True}


def test_ctrl_c_between_two_moves_waits_for_both(tmp_path, monkeypatch):
    move = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (move(*paths), signal.raise_signal(signal.SIGINT)))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        write_both(tmp_path)
    signal.signal(signal.SIGINT, previous)
    assert contents(tmp_path) == {"a": "new", "b": "new"}


def test_a_failure_leaves_no_new_folder(tmp_path):
    with pytest.raises(InputError):
        write_both(tmp_path / "new" / "out", OSError("full"))
    assert contents(tmp_path) == {}


def refuse(*args, **options):
    raise PermissionError(errno.EACCES, "Access is denied")


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("locked", ["b", "c", "d"])
def test_a_file_that_is_open_elsewhere_leaves_all_earlier_files(tmp_path, write, monkeypatch, locked, links):
    for name in "bcd":
        write(name, f"old {name}")
    move = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: refuse() if tmp_path / locked in paths else move(*paths))
    if not links:
        monkeypatch.setattr(os, "link", refuse)
    refusal = pytest.raises(InputError, match=f"cannot replace .*{locked}, so nothing was written.*Excel")
    with refusal, atomic(tmp_path) as stage:
        for name in "abcd":
            (stage / name).write_text("new")
    assert contents(tmp_path) == {name: f"old {name}" for name in "bcd"}


def test_earlier_files_that_cannot_be_put_back_are_kept(tmp_path, write, monkeypatch):
    write("a", "old")
    moves = iter([Path.replace])
    monkeypatch.setattr(Path, "replace", lambda *paths: next(moves, refuse)(*paths))
    with pytest.raises(InputError, match="the earlier files are in") as caught:
        write_both(tmp_path)
    assert Path(str(caught.value).partition(" are in ")[2], "a").read_text() == "old"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_sigterm_ends_a_program_with_no_handler_and_leaves_nothing(tmp_path, write):
    write("a", "old")
    script = (
        "import signal, sys, kmbackend.io\nwith kmbackend.io.atomic(sys.argv[1]) as stage:\n"
        "    (stage / 'a').write_text('new'); signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGTERM
    assert contents(tmp_path) == {"a": "old"}
