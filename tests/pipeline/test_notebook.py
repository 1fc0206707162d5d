"""`cluster` and `apply_model` on data in memory. The oracle is the command line on a file of the same data."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import kmbackend as kmb
from kmbackend.cli.app import app

RNG = np.random.default_rng(0)
GROUPS = np.arange(90) % 3
VECTORS = 8 * np.eye(3, 6)[GROUPS] + RNG.normal(size=(90, 6))
INDEX = pd.Index(RNG.permutation(1000)[:90])
PEOPLE = pd.DataFrame(
    {
        "age": 25 + 20 * GROUPS + RNG.normal(size=90),
        "income": RNG.normal(50, 2, 90) + 20 * (GROUPS == 1),
        "rating": 1 + GROUPS + RNG.normal(0, 0.1, 90),
        "city": RNG.choice(["Oslo", "Lima"], 90),
    },
    INDEX,
)
TOPICS = [
    "refund invoice payment charge billing",
    "password login account locked reset",
    "parcel courier late box lost",
]
TEXTS = [f"please help with the {' '.join(RNG.permutation(TOPICS[group].split())[:4])} today" for group in GROUPS]
QUICK = {"restarts": 3, "refine": False}

INPUTS = {
    "mixed frame": PEOPLE,
    "frame of texts": pd.DataFrame({"body": TEXTS}, INDEX),
    "frame of vectors": pd.DataFrame({"word": [f"w{i}" for i in range(90)], "embedding": list(VECTORS)}, INDEX),
    "unnamed columns": pd.DataFrame(VECTORS),
    "repeated index": PEOPLE.set_axis(["a"] * 90),
    "two-level index": PEOPLE.set_index("city", append=True),
    "dates as index": PEOPLE.set_axis(pd.date_range("2020", periods=90)),
    "series of texts": pd.Series(TEXTS, INDEX),
    "series of vectors": pd.Series(list(VECTORS), INDEX),
    "series of numbers": PEOPLE["age"],
    "polars frame": pl.from_pandas(PEOPLE),
    "polars vectors": pl.DataFrame({"embedding": VECTORS}),
    "polars texts": pl.Series(TEXTS),
    "list of texts": TEXTS,
    "array of texts": np.array(TEXTS),
    "pandas array of texts": pd.array(TEXTS),
    "list of vectors": list(VECTORS),
    "matrix": VECTORS,
    "sparse matrix": sp.csr_array(VECTORS),
}


@pytest.mark.parametrize("data", INPUTS.values(), ids=INPUTS)
def test_each_input_gives_its_groups_in_its_own_form(data, tmp_path):
    result = kmb.cluster(data, 3, **QUICK)
    assert adjusted_rand_score(GROUPS, result.labels) == 1
    kmb.io.save_model(result.model, tmp_path / "model.kmb")
    assignment = kmb.apply_model(tmp_path / "model.kmb", data)
    for labels in (result.labels, result.predict(data), assignment.labels):
        np.testing.assert_array_equal(labels, result.labels)
        if isinstance(data, pd.DataFrame | pd.Series):
            assert labels.index.equals(data.index)
        else:
            assert isinstance(labels, pl.Series if isinstance(data, pl.DataFrame | pl.Series) else np.ndarray)
    pd.testing.assert_frame_equal(result.rows.reset_index(drop=True), assignment.table().reset_index(drop=True))
    assert result.clusters["size"].tolist() == [30] * 3


@pytest.mark.parametrize(
    ("frame", "arguments", "options"),
    [
        (PEOPLE, "", {}),
        (
            PEOPLE,
            "--k 2:4 --columns age,rating -m manhattan",
            {"k": range(2, 5), "columns": ["age", "rating"], "metric": "manhattan"},
        ),
        (
            PEOPLE,
            "--k 4 --normalize yes --seed 5 --scale",
            {"k": 4, "normalize": True, "seed": np.int64(5), "scale": True},
        ),
        (pd.read_csv(kmb.io.sample_path("tickets.csv")), "--k 4,5 --svd 6", {"k": "4,5", "svd": 6}),
    ],
)
def test_the_result_is_that_of_the_command_line(frame, arguments, options, tmp_path, monkeypatch):
    monkeypatch.setattr("kmbackend.report.folder.DPI", 20)
    frame.to_parquet(tmp_path / "frame.parquet", index=False)
    command = ["sweep", str(tmp_path / "frame.parquet"), "--json", "--restarts", "3", "--no-refine", *arguments.split()]
    expected = json.loads(CliRunner().invoke(app, command).stdout)
    for data in (frame, tmp_path / "frame.parquet"):
        result = kmb.cluster(data, **options, **QUICK)
        assert result.best_k == expected["best_k"]
        assert result.scores["objective"].tolist() == [run["objective"] for run in expected["runs"]]
        assert result.clusters["size"].tolist() == [cluster["size"] for cluster in expected["clusters"]]


def test_a_new_frame_is_prepared_by_column_name():
    result = kmb.cluster(PEOPLE, 3, scale=True, **QUICK)
    later = PEOPLE[["rating", "income", "age"]].assign(extra=RNG.random(90)).iloc[::-7]
    pd.testing.assert_series_equal(kmb.apply_model(result.model, later).labels, result.labels.iloc[::-7])
    with pytest.raises(kmb.InputError, match="rating"):
        kmb.apply_model(result.model, later.drop(columns="rating"))


def test_a_frame_without_column_names_meets_a_model_by_position(tmp_path):
    frame = pd.DataFrame(VECTORS + 100)
    frame.to_csv(tmp_path / "bare.csv", header=False, index=False)
    for trained_on in (tmp_path / "bare.csv", frame.add_prefix("x"), pd.Series(list(VECTORS + 100))):
        result = kmb.cluster(trained_on, 3, scale=True, **QUICK)
        np.testing.assert_array_equal(kmb.apply_model(result.model, frame).labels, result.labels)


def test_a_model_of_a_matrix_takes_no_column_of_a_frame_for_ids():
    rows = np.column_stack([np.arange(90), 100 * VECTORS]).round().astype(int)
    result = kmb.cluster(rows, 3, **QUICK)
    for frame in (pd.DataFrame(rows), pl.DataFrame(rows)):
        np.testing.assert_array_equal(result.predict(frame), result.labels)


@pytest.mark.parametrize("form", [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas])
def test_units_gaps_and_categories_need_no_option(form):
    frame = PEOPLE.assign(income=1000 * PEOPLE["income"], city=np.where(GROUPS == 2, "Oslo", "Lima"))
    frame.iloc[4, 0] = np.nan
    frame.iloc[7, :3] = np.nan
    result = kmb.cluster(form(frame), **QUICK)
    labels = np.asarray(result.labels)
    assert labels[7] == -1
    assert adjusted_rand_score(np.delete(GROUPS, 7), np.delete(labels, 7)) == 1
    assert result.rows["gaps"].iloc[[0, 4, 7]].tolist() == [0, 1, 3]
    assert "Oslo" in result.clusters["also"][labels[2]]
    np.testing.assert_array_equal(result.predict(form(frame[4:8])), labels[4:8])


def test_the_labels_of_a_transposed_frame_go_by_its_column_names():
    frame = pd.DataFrame(VECTORS.T).add_prefix("sample ")
    result = kmb.cluster(frame, 3, transpose=True, labels=pd.Series(GROUPS), **QUICK)
    assert result.labels.index.tolist() == frame.columns.tolist()
    assert result.scores["f1"].tolist() == [1]
    pd.testing.assert_series_equal(result.predict(frame), result.labels)


def test_a_matrix_is_never_taken_for_prepared_by_a_guess():
    result = kmb.cluster(VECTORS + 100, 3, scale=True, **QUICK)
    with pytest.raises(kmb.InputError, match="prepared=False"):
        kmb.apply_model(result.model, VECTORS + 100)
    for rows, prepared in ((VECTORS + 100, False), (result.findings.prepared.rows, True)):
        np.testing.assert_array_equal(kmb.apply_model(result.model, rows, prepared=prepared).labels, result.labels)


@pytest.mark.parametrize(("data", "options"), [(VECTORS, {"svd": 3}), (TEXTS, {})])
def test_its_width_can_tell_that_a_matrix_is_prepared(data, options):
    result = kmb.cluster(data, 3, **options, **QUICK)
    for rows in (data, result.findings.prepared.rows):
        np.testing.assert_array_equal(kmb.apply_model(result.model, rows).labels, result.labels)


def test_values_stand_in_for_files(tmp_path, monkeypatch):
    monkeypatch.setattr("kmbackend.report.folder.DPI", 20)
    names = {"ids": [f"p{i}" for i in range(90)], "terms": list("uvwxyz")}
    result = kmb.cluster(VECTORS, 3, labels=GROUPS, init=VECTORS[:3], out=tmp_path, **names)
    np.testing.assert_array_equal(result.labels, GROUPS)
    assert result.scores["f1"].tolist() == [1]
    assert result.clusters["class"].tolist() == ["0", "1", "2"]
    assert result.clusters["name"][0].startswith("high u")
    assert pd.read_csv(tmp_path / "labels.csv")["id"].tolist() == result.rows.index.tolist() == names["ids"]
    assert "refund" not in kmb.cluster(TEXTS, 3, stop_words={"refund"}, **QUICK).model.preprocessing.names
    np.testing.assert_array_equal(kmb.cluster(PEOPLE, 3, init=PEOPLE[:3], scale=True).labels, GROUPS)


def test_a_result_shows_as_tables_and_pictures_and_text_stays_text():
    frame = PEOPLE.rename(columns={"age": "<script>$\\age_$"}).set_axis([f"<script>{i}" for i in range(90)])
    result = pickle.loads(pickle.dumps(kmb.cluster(frame, [2, 3], **QUICK)))
    html = result._repr_html_()
    assert (html.count("<table"), html.count("<img")) == (2, 2)
    assert "<script" not in html
    assert "&lt;script" in html
    assert repr(result).startswith("90 rows in ")
    for part in (result.sweep, result.sweep[3], kmb.apply_model(result.model, frame)):
        assert "<table" in part._repr_html_()
    assert result.plot_map()._repr_png_().startswith(b"\x89PNG")


def test_the_callers_frame_and_the_result_do_not_share_changes():
    frame = PEOPLE.copy()
    result = kmb.cluster(frame, 3, scale=True, **QUICK)
    pd.testing.assert_frame_equal(frame, PEOPLE)
    result.labels.iloc[:] = 9
    assert result.rows["cluster"].max() == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must"),
        ({"k": 2.5}, "k must"),
        ({"k": []}, "no k"),
        ({"k": range(1, 10**12)}, "limit"),
        ({"k": 91}, "90 rows"),
        ({"metric": "l3"}, "metric must"),
        ({"normalize": "maybe"}, "normalize must"),
        ({"scale": "no"}, "True or False"),
        ({"svd": 0}, "svd must"),
        ({"delimiter": ";"}, "only for files"),
        ({"labels": GROUPS[1:]}, "89 entries"),
        ({"labels": "city"}, "label_column"),
        ({"labels": pd.Series(GROUPS)}, "different indexes"),
        ({"labels": [None] * 90}, "no value"),
        ({"columns": ["height"]}, "height"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(kmb.InputError, match=message):
        kmb.cluster(PEOPLE, **options)


def test_an_option_of_the_estimator_is_pointed_to_its_name_here():
    with pytest.raises(TypeError, match="here it is seed"):
        kmb.cluster(PEOPLE, random_state=0)


def test_lazy_data_is_refused():
    with pytest.raises(kmb.InputError, match="collect"):
        kmb.cluster(pl.from_pandas(PEOPLE).lazy())


def test_a_dask_frame_never_meets_named_columns_by_position():
    lazy = pytest.importorskip("dask.dataframe").from_pandas(PEOPLE[["rating", "income", "age"]])
    with pytest.raises(kmb.InputError, match="compute"):
        kmb.apply_model(kmb.cluster(PEOPLE, 3, scale=False, **QUICK).model, lazy)


def test_a_list_of_records_is_refused_with_what_to_do():
    with pytest.raises(kmb.InputError, match="pass a data frame"):
        kmb.cluster([{"a": 1.0}, {"a": 2.0}], 2)


def test_a_lone_text_is_not_just_a_missing_file():
    result = kmb.cluster(["red apples", "green apples", "fast cars", "slow cars"], k=2)
    with pytest.raises(kmb.InputError, match="for one text, pass a list"):
        result.predict("sweet apples")
