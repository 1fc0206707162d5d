import csv
from pathlib import Path

import numpy as np
import pytest

from kmbackend.io import sample_path

QUICK = ("--restarts", 1, "--no-refine", "--out", "out")


@pytest.fixture(autouse=True)
def no_picture(monkeypatch):
    monkeypatch.setattr("kmbackend.report.folder._draw", lambda findings, path: path.touch())


@pytest.fixture
def people(kmb):
    Path("people.csv").write_text("id,age,income\n007,20,1000\nbob,22,3000\ncy,60,90000\ndi,64,70000\n")
    kmb.run("fit", "people.csv", "--k", 2, "--scale", *QUICK)
    return {row["id"]: int(row["cluster"]) for row in kmb.csv("out/labels.csv")}


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("x.npy", "--metric manhattan --normalize yes"),
        ("x.npy", "--metric cosine-similarity --scale --svd 2"),
        (sample_path("tickets.csv"), "--ngrams 2 --no-sublinear-tf"),
        (sample_path("tickets.csv"), "--svd 8"),
    ],
)
def test_the_training_file_gets_the_same_labels_file(kmb, blobs, file, options):
    kmb.run("fit", file, "--k", 4, *options.split(), *QUICK)
    assert kmb.run("predict", "out/model.kmb", file).stdout == Path("out/labels.csv").read_text("utf-8")


def test_columns_are_matched_by_name(kmb, people):
    Path("new.csv").write_text("Income;extra;id;AGE\n85000;1;old;61\n1500;2;008;21\n")
    found = kmb.json("predict", "out", "new.csv")
    assert (found["ids"], found["labels"]) == (["old", "008"], [people["cy"], people["007"]])
    assert (found["device"], found["n_samples"], found["k"]) == ("cpu", 2, 2)


def test_labels_go_to_a_folder_or_a_file_but_never_over_the_training_labels(kmb, people):
    earlier = Path("out/labels.csv").read_text()
    for out, written in (("new", "new/labels.csv"), ("out/predicted.csv", "out/predicted.csv")):
        assert kmb.run("predict", "out", "people.csv", "--out", out).stdout == ""
        assert Path(written).read_text() == earlier
    assert "training rows" in kmb.error("predict", "out", "people.csv", "--out", "out")
    assert "would replace input" in kmb.error("predict", "out", "people.csv", "--out", "people.csv")


def test_a_document_of_unknown_words_keeps_its_row(kmb):
    kmb.run("fit", sample_path("tickets.csv"), "--k", 3, *QUICK)
    Path("new.csv").write_text("id,text\na,zzyzx qwxv\nb,I forgot my password\n")
    result = kmb.run("predict", "out", "new.csv")
    unknown, known = csv.DictReader(result.stdout.splitlines())
    assert (unknown["cluster"], unknown["distance"]) == ("-1", "")
    assert int(known["cluster"]) >= 0
    assert "1 of 2 rows" in result.stderr


def test_a_damaged_or_mismatched_model_gets_a_message(kmb, people):
    Path("lacking.csv").write_text("id,age\na,1\n")
    np.save("wide.npy", np.ones((2, 5)))
    Path("cut.kmb").write_bytes(Path("out/model.kmb").read_bytes()[:200])
    assert "income" in kmb.error("predict", "out", "lacking.csv")
    assert "wide.npy has 5 columns" in kmb.error("predict", "out", "wide.npy")
    assert "cut.kmb" in kmb.error("predict", "cut.kmb", "people.csv")
    assert "people.csv" in kmb.error("predict", "people.csv", "out/model.kmb")
