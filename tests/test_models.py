"""Models that version 0.2.0 (commit ea5aa06) wrote, each with two columns of the labels.csv from the same command:

kmb fit data/tickets.csv --k 5
kmb fit data/tickets.csv --k 5 --svd 8
kmb fit data/words/* --k 4 --metric manhattan --scale
kmb fit data/words/* --k 4 --metric cosine --svd 3
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import kmbackend as kmb

RELEASED = Path(__file__).with_name("released")
DATA = Path(__file__).parents[1] / "data"
TICKETS = [DATA / "tickets.csv"]
WORDS = sorted((DATA / "words").iterdir())


@pytest.mark.parametrize(
    ("name", "files"), [("tickets", TICKETS), ("tickets-svd", TICKETS), ("words", WORDS), ("words-svd", WORDS)]
)
def test_a_released_model_predicts_what_it_did(name, files):
    model = kmb.io.load_model(RELEASED / f"{name}.kmb")
    labels, distances = np.loadtxt(RELEASED / f"{name}.csv", delimiter=",", skiprows=1, unpack=True)
    found = kmb.apply_model(model, kmb.io.read(files, like=model.reading))
    np.testing.assert_array_equal(found.labels, labels)
    np.testing.assert_allclose(found.distance, distances, rtol=1e-5, atol=1e-7)


def test_a_released_projection_keeps_its_doubled_first_component():
    components = kmb.io.load_model(RELEASED / "tickets-svd.kmb").preprocessing.components
    assert np.linalg.norm(components, axis=1) == pytest.approx([2] + [1] * 7)


def members(path):
    """The zip's own headers differ between patch releases of Python."""
    with zipfile.ZipFile(path) as archive:
        return [(name, archive.read(name)) for name in archive.namelist()]


@pytest.mark.parametrize("name", ["tickets", "tickets-svd", "words", "words-svd"])
def test_a_released_model_is_saved_again_whole(tmp_path, name):
    kmb.io.save_model(kmb.io.load_model(RELEASED / f"{name}.kmb"), tmp_path / "again.kmb")
    (_, new_header), *new_arrays = members(tmp_path / "again.kmb")
    (_, old_header), *old_arrays = members(RELEASED / f"{name}.kmb")
    assert new_arrays == old_arrays
    new = json.loads(new_header)
    old = json.loads(old_header)
    assert (old.pop("version"), new.pop("version")) == (1, 2)
    assert old.pop("reading").items() <= new.pop("reading").items()
    assert new["preprocessing"].pop("embedder") is None
    assert not new["preprocessing"]["text"] or new["preprocessing"]["text"].pop("clean") is False
    assert new == old
