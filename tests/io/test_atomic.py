import signal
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
