import re

import pytest

from kmbackend.cli import display, terminal

SWEEP = ("sweep", "x.npy", "--labels", "y.txt", "--restarts", 2, "--no-refine")


def narrow(monkeypatch, columns):
    for module in (display, terminal):
        monkeypatch.setattr(module, "width", lambda: columns)


def test_piped_output_is_plain_and_whole(kmb, blobs):
    result = kmb.run(*SWEEP, "--k", "1:4")
    assert re.search(r"^k +Objective +Precision +Recall +F1 .* Stability +Imbalance$", result.stdout, re.MULTILINE)
    assert re.search(r"^3\* +[\d.]+ +1\.000 +1\.000 +1\.000 ", result.stdout, re.MULTILINE)
    assert re.search(r"^a +(0 +)*20\b", result.stdout, re.MULTILINE)
    assert "Best k: 3" in result.stdout
    assert not re.search(r"\x1b| $", result.stdout, re.MULTILINE)
    assert result.stderr.startswith("Read x.npy")


@pytest.mark.parametrize("columns", [60, 80])
def test_nothing_overflows_a_terminal(kmb, blobs, monkeypatch, columns):
    narrow(monkeypatch, columns)
    shown = kmb.run(*SWEEP, "--k", "35", "--metric", "cosine-similarity", "--normalize", "both").stdout
    assert max(map(len, shown.splitlines())) <= columns
    assert "and 5 smaller clusters" in shown
    numbers = [number for line in shown.splitlines() if line.startswith("Class ") for number in line.split()[1:]]
    assert numbers == list(map(str, range(35)))


def test_wide_characters_keep_columns_aligned(capsys):
    terminal.table([["Class", "日本語", "a"], ["0", "10", "5"]])
    assert capsys.readouterr().out.splitlines() == ["Class    0", "日本語  10", "a        5"]
