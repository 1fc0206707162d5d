import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmbackend.io import Dataset, Model, Numbered
from kmbackend.models import Prediction
from kmbackend.prediction import Assignment
from kmbackend.report import spreadsheets
from kmbackend.report.spreadsheets import guard, guard_id, unguard_id, write_labels, write_labels_parquet


def predicted(labels, distance, metric="euclidean", names=None):
    model = Model(np.zeros((len(labels), 1)), metric, "mean", False, None, names=names)
    return Prediction.of(Assignment(labels, distance, labels, distance), model)


def labelled(ids, metric="euclidean"):
    n = len(ids)
    dataset = Dataset(list(ids), "text", ids, classes=np.array(ids, object))
    distance = np.where(np.arange(n) == 1, np.nan, np.arange(n) / 3)
    return dataset, predicted(np.arange(n, dtype=np.int32), distance, metric, tuple(ids))


def read_back(ids, metric="euclidean"):
    file = io.StringIO(newline="")
    guarded = write_labels(*labelled(ids, metric), file)
    return list(csv.DictReader(io.StringIO(file.getvalue(), newline=""))), guarded


def test_ids_are_written_as_they_came(monkeypatch):
    monkeypatch.setattr(spreadsheets, "BATCH", 4)
    ids = [
        "007",
        "9007199254740993",
        "null",
        '"',
        "a,b",
        "-5",
        "+1e3",
        "-",
        "=",
        "-Xk3_a",
        "@anna",
        "'tis",
        "a\rb",
        " x",
    ]
    rows, guarded = read_back(ids)
    assert [row["id"] for row in rows] == ids
    assert guarded == 0
    assert list(rows[0]) == ["id", "cluster", "distance", "runner_up", "margin", "name", "class", "text"]
    assert [row["cluster"] for row in rows] == list(map(str, range(len(ids))))
    assert [row["distance"] for row in rows[:3]] == ["0", "", "0.666666667"]


@pytest.mark.parametrize("formula", ["=1+1", "+1+1", "-2+3", "@SUM(A1)", "=A1", " =1+1", "\t=1+1", "-cmd|' /c x'!A0"])
def test_a_formula_stays_text_in_every_column(formula):
    (row,), guarded = read_back([formula])
    assert (row["id"], row["class"], row["text"], guarded) == ("'" + formula, "'" + formula, "'" + formula.strip(), 1)
    assert row["name"] == "'" + formula


def test_only_ids_are_spared_for_the_sake_of_joins():
    assert (guard_id("-abc"), guard("-abc"), guard("-1")) == ("-abc", "'-abc", "-1")


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.text("=+-@'\"(,a1 \t\r\n", max_size=5), min_size=1, max_size=4))
def test_any_id_can_be_recovered(ids):
    rows, _ = read_back(ids)
    assert [unguard_id(row["id"]) for row in rows] == ids


def test_similarities_are_not_called_distances():
    rows, _ = read_back(["a"], "cosine-similarity")
    assert list(rows[0])[:3] == ["id", "cluster", "similarity"]


def test_parquet_keeps_every_id_exact(tmp_path, monkeypatch):
    parquet = pytest.importorskip("pyarrow.parquet")
    monkeypatch.setattr(spreadsheets, "BATCH", 2)
    write_labels_parquet(*labelled(["007", "=1+1", "9007199254740993"]), tmp_path / "labels.parquet")
    table = parquet.read_table(tmp_path / "labels.parquet").to_pydict()
    assert table["id"] == table["name"] == ["007", "=1+1", "9007199254740993"]
    assert table["distance"] == [0, None, 2 / 3]


def test_numbered_rows_are_written_as_the_csv_module_would(tmp_path, monkeypatch):
    monkeypatch.setattr(spreadsheets, "BATCH", 3)
    classes = ["100%", "%s", 'a "b"', "c,\nd", "e"]
    distance = np.array([0, 1e-7, 1 / 3, 2e12, np.nan])
    labels = np.array([0, 1, 2, 0, -1], np.int32)
    given = (
        Dataset(None, "vectors", Numbered(range(5)), np.array(classes)),
        predicted(labels, distance),
    )
    found = io.StringIO()
    write_labels(*given, found)
    numbers = ["0", "1e-07", "0.333333333", "2e+12", ""]
    rows = zip(range(5), labels, numbers, labels, numbers, classes, strict=True)
    wanted = io.StringIO()
    csv.writer(wanted, lineterminator="\n").writerows(rows)
    assert found.getvalue() == "id,cluster,distance,runner_up,margin,class\n" + wanted.getvalue()
    path = tmp_path / "labels.parquet"
    write_labels_parquet(*given, path)
    assert pytest.importorskip("pyarrow.parquet").read_table(path)["id"].to_pylist() == list("01234")
