import csv
import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from kmbackend.cli.app import app


class Kmb:
    """Runs `kmb` in this process, in an empty folder."""

    def run(self, *arguments, status=0, **options):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
        assert result.exit_code == status, result.stderr
        return result

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout, parse_constant=pytest.fail)

    def error(self, *arguments):
        result = self.run(*arguments, status=2)
        assert result.stdout == ""
        return result.stderr.splitlines()[-1]

    def csv(self, path):
        with open(path, newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))


@pytest.fixture
def kmb(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kmbackend.report.folder.DPI", 20)
    return Kmb()


@pytest.fixture
def blobs(kmb):
    """x.npy, with three clear groups, and their classes in y.txt."""
    y = np.arange(60) % 3
    X = 6 * np.eye(3, 4)[y] + np.random.default_rng(0).normal(size=(60, 4))
    np.save("x.npy", X)
    Path("y.txt").write_text("".join(f"{'abc'[label]}\n" for label in y))
    return X, y
