"""The README's jobs and sweeps of public data, each in a process of its own, give the CPU's labels on a card."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.backends.cuda.test_state import blobs

TICKETS = Path(__file__).parents[3] / "data/tickets.csv"
SMALL_CARD = 4_000_000  # bytes

pytestmark = pytest.mark.usefixtures("cupy")


def kmb(*arguments, **environment):
    """What the command says on stderr."""
    command = [sys.executable, "-m", "kmbackend", *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.fixture
def sweep_on_both(tmp_path):
    """Sweeps into the folders `card` and `cpu`, and compares their labels. Returns what the first said on stderr."""

    def sweep(*arguments, device="gpu", **environment):
        said = kmb("sweep", *arguments, "--device", device, "--out", tmp_path / "card", **environment)
        assert "Seconds on cuda:" in said
        kmb("sweep", *arguments, "--device", "cpu", "--out", tmp_path / "cpu")
        assert (tmp_path / "card/labels.csv").read_text() == (tmp_path / "cpu/labels.csv").read_text()
        return said

    return sweep


@pytest.fixture
def embeddings(tmp_path):
    np.save(tmp_path / "embeddings.npy", blobs(600, 48))
    return tmp_path / "embeddings.npy"


def test_embeddings_and_next_weeks_rows(sweep_on_both, embeddings, tmp_path):
    sweep_on_both(embeddings, "--k", "4:6", "--restarts", 2, "--metric", "cosine")
    np.save(tmp_path / "next.npy", blobs(300, 48, seed=1))
    for folder, device in (("card", "gpu"), ("cpu", "cpu")):
        model = tmp_path / folder / "model.kmb"
        kmb("predict", model, tmp_path / "next.npy", "--device", device, "--out", tmp_path / f"{folder}.csv")
    assert (tmp_path / "card.csv").read_text() == (tmp_path / "cpu.csv").read_text()


def test_raw_text(sweep_on_both):
    sweep_on_both(TICKETS, "--text-column", "text", "--k", "2:5", "--restarts", 2)


def test_the_second_card(sweep_on_both, embeddings, two_cards):
    assert "Seconds on cuda:1" in sweep_on_both(embeddings, "--k", "4:5", "--restarts", 1, device="cuda:1")


def test_a_card_smaller_than_the_embeddings(sweep_on_both, tmp_path):
    X = blobs(18_000, 64)
    assert X.nbytes > SMALL_CARD
    np.save(tmp_path / "large.npy", X)
    options = ["--k", "4", "--restarts", 1, "--max-iter", 3, "--no-refine", "--metric", "cosine"]
    assert "streamed" in sweep_on_both(tmp_path / "large.npy", *options, CUPY_GPU_MEMORY_LIMIT=str(SMALL_CARD))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_the_public_words(sweep_on_both, datasets, metric):
    sweep_on_both(*sorted((datasets / "words").iterdir()), "--metric", metric, "--k", "3:4", "--restarts", 2)


def test_a_public_collection_of_documents(sweep_on_both, datasets):
    sweep_on_both(datasets / "cluto/tr23.mat", "--metric", "cosine", "--k", "5:6", "--restarts", 2)
