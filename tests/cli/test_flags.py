import re
from itertools import chain
from pathlib import Path

import pytest
import typer.main

from kmbackend import InputError, cluster, io, options
from kmbackend.cli.app import app
from kmbackend.pipeline import flags


@pytest.mark.parametrize(
    ("text", "ks"),
    [("7", [7]), ("1:3", [1, 2, 3]), ("3:9:2", [3, 5, 7, 9]), ("2,4,8", [2, 4, 8]), (" 2, 5:6 ", [2, 5, 6])],
)
def test_ks(text, ks):
    assert list(chain(*flags.parse_ks(text))) == ks


@pytest.mark.parametrize("text", ["", "0", "-1", "5:2", "1:5:0", "1:", "2.5", "1:2:3:4", "two", "2,,3", "9" * 5000])
def test_bad_ks(text):
    with pytest.raises(InputError, match="--k"):
        flags.parse_ks(text)


def test_the_help_knows_every_metric_and_format(kmb):
    assert flags.METRICS == options.METRICS
    shown = re.sub(r"-\n +", "-", kmb.run("sweep", "--help").stdout)
    assert set(io.FORMATS) <= set(re.findall(r"[\w-]+", shown))
    assert re.findall(r"^(\w+):$", shown, re.MULTILINE)[:3] == ["Arguments", "Clustering", "Output"]


def test_the_manual_lists_every_option():
    manual = (Path(__file__).parents[2] / "docs" / "cli.md").read_text("utf-8")
    commands = typer.main.get_command(app).commands.values()
    offered = {name for command in commands for p in command.params for name in p.opts if name.startswith("--")}
    assert offered <= set(re.findall(r"--[\w-]+", manual))


def test_options_that_are_recorded_as_auto_can_be_given_so(kmb, blobs):
    found = kmb.json("fit", "x.npy", "--k", 3, "--restarts", "auto", "--passes", "auto")
    assert found == kmb.json("fit", "x.npy", "--k", 3)
    assert cluster("x.npy", 3, restarts="auto", passes="auto").findings.options == found["options"]


@pytest.mark.parametrize(("flag", "value"), [("--restarts", "0"), ("--restarts", "1.5"), ("--passes", "many")])
def test_other_words_are_no_numbers(kmb, blobs, flag, value):
    assert "is neither auto nor a" in kmb.error("fit", "x.npy", "--k", 3, flag, value)
