"""Ordinary tables, from the file to the outputs, with no options."""

import os
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import kmbackend
from kmbackend.io import read

GROUP = np.arange(60) % 3
ANSWERS = ["Neither agree nor disagree", "I agree with all of it", "I do not agree at all"]


@pytest.fixture
def frame(kmb):
    X = np.array([[10, 10, 10], [18, 10, 14], [10, 18, 18]])[GROUP] + np.random.default_rng(0).normal(0, 0.4, (60, 3))
    return pd.DataFrame(X.round(2), columns=["width", "depth", "height"])


def saved(frame, name="t.csv", **options):
    frame.to_csv(name, index=False, **options)
    return name


def labels(kmb, path="out/labels.csv"):
    return np.array([int(row["cluster"]) for row in kmb.csv(path)])


def public(name):
    if "KMB_DATASETS" not in os.environ:
        pytest.skip("KMB_DATASETS is not set")
    return Path(os.environ["KMB_DATASETS"], name)


def test_a_column_in_large_units_does_not_decide(kmb, frame):
    saved(frame.assign(income=np.random.default_rng(1).normal(50000, 8000, 60).round()))
    found = kmb.json("sweep", "t.csv", "--out", "out")
    assert (found["best_k"], found["scaled"], found["options"]["scale"]) == (3, True, True)
    assert adjusted_rand_score(GROUP, labels(kmb)) == 1
    assert "The columns were scaled" in Path("out/report.html").read_text("utf-8")
    assert "columns not scaled" in kmb.run("fit", "t.csv", "-k", 3, "--no-scale", "--out", "raw").stderr
    assert adjusted_rand_score(GROUP, labels(kmb, "raw/labels.csv")) < 0.2


@pytest.mark.parametrize("options", [[], ["-m", "manhattan"], ["-m", "cosine"], ["--svd", 3], ["--sample", 40]])
def test_rows_with_gaps_keep_their_place_and_predict_agrees(kmb, frame, options):
    frame = frame.astype(object)
    frame.iloc[4] = ["NA", "", "?"]
    frame.iloc[17, 1] = "n/a"
    frame.iloc[21, 0] = ""
    found = kmb.json("fit", saved(frame.assign(label=GROUP)), "-k", 3, "--out", "out", *options)
    assert (found["n_rows_with_gaps"], found["n_unclustered"]) == (3, 1)
    assert np.sum(found["contingency"]["counts"], axis=0).tolist() == [c["size"] for c in found["clusters"]]
    rows = kmb.csv("out/labels.csv")
    assert {i: row["gaps"] for i, row in enumerate(rows) if row["gaps"] != "0"} == {4: "3", 17: "1", 21: "1"}
    assert labels(kmb)[4] == -1
    assert adjusted_rand_score(np.delete(GROUP, 4), np.delete(labels(kmb), 4)) == 1
    kmb.run("predict", "out", "t.csv", "--out", "again.csv")
    assert kmb.csv("again.csv") == rows
    assert "2 rows had gaps" in Path("out/report.html").read_text("utf-8")


def test_rows_with_no_numbers_move_no_center(kmb, frame):
    blank = pd.DataFrame(np.nan, range(40), frame.columns)
    assert kmb.json("sweep", saved(pd.concat([frame, blank]), na_rep="NA"), "--out", "out")["best_k"] == 3
    means = frame.groupby(labels(kmb)[:60]).mean()
    np.testing.assert_allclose(kmbackend.io.load_model("out/model.kmb").centers, means)


def test_a_model_of_whole_rows_places_single_rows_with_gaps(kmb, frame):
    kmb.run("fit", saved(frame), "-k", 3, "--out", "out")
    for row, expected in {",18,": labels(kmb)[2], "18,?,?": labels(kmb)[1], "NA,NA,NA": -1}.items():
        Path("new.csv").write_text(f"width,depth,height\n{row}\n")
        assert kmb.json("predict", "out", "new.csv")["labels"] == [expected]


@pytest.mark.parametrize("category", [np.arange(60) % 2, np.zeros(60, int), np.arange(60) == 0, np.arange(60) // 6])
def test_guessed_classes_that_match_nothing_do_not_choose_k(kmb, frame, category):
    found = kmb.json("sweep", saved(frame.assign(category=category)))
    assert (found["best_k"], found["options"]["choose_by"]) == (3, "auto")
    assert "f1" in kmb.json("sweep", "t.csv", "--label-column", "category")["reason"]


def test_guessed_classes_that_match_do(kmb, frame):
    found = kmb.json("sweep", saved(frame.assign(category=GROUP == 2)))
    assert (found["best_k"], found["options"]["choose_by"]) == (2, "f1")


@pytest.mark.parametrize(
    ("name", "values", "clustered"),
    [
        ("ID#", np.arange(60) * 37 % 61, False),
        ("id_customer", np.arange(60) * 37 % 61, False),
        ("Invoice Number", np.arange(60) * 37 % 61, False),
        ("case", np.arange(60), False),
        ("Subject", np.arange(60) // 4, False),
        ("days per patient", np.arange(60) // 4, True),
        ("zip", 10001 + GROUP, False),
        ("PostalCode", 10001 + GROUP, False),
        ("place", [f"0213{group}" for group in GROUP], False),
        ("year", 2007 + GROUP, False),
        ("day", 20240301 + GROUP, False),
        ("seen", 1700000000000 + GROUP * 10**9, False),
        ("revenue", 10**9 * (1 + GROUP), True),
        ("birth_year", 1970 + GROUP, True),
        ("lines_of_code", np.arange(60) * 37 % 61, True),
        ("cylinder number", 4 + GROUP, True),
        ("age", np.arange(20, 80), True),
    ],
)
def test_ids_and_codes_are_not_clustered(frame, name, values, clustered):
    frame.insert(0, name, values)
    data = read(saved(frame))
    assert (name in data.columns) == clustered
    assert repr(name) in data.description
    assert read("t.csv", columns=f"{name},width").columns == (name, "width")


def test_a_named_counter_is_left_out_behind_row_names_too(frame):
    frame.insert(0, "case", np.arange(1, 61))
    frame.to_csv("t.csv")
    assert read("t.csv").left_out == ("case",)


@pytest.mark.parametrize(
    ("names", "values"),
    [
        (["q1"], ANSWERS),
        (["q1", "q2", "q3"], ANSWERS),
        (["Title"], ["Mr", "Mrs", "Dr"]),
        (["Subject"], [f"S{i:02}" for i in range(30)]),
        (["children"], ["0", "1", "2", "3+"]),
        (["hours"], ["<1", "1", "2", "3", "4-5"]),
    ],
)
def test_set_answers_and_bins_are_categories(frame, names, values):
    data = read(saved(frame.assign(**dict.fromkeys(names, np.resize(values, 60)))))
    assert data.columns == tuple(frame)
    assert [attribute.name for attribute in data.described] == names


def test_set_answers_are_text_under_the_name_of_text_or_beside_one_number(frame):
    assert read(saved(frame.assign(text=np.resize(ANSWERS, 60)))).kind == "text"
    assert read(saved(frame[["width"]].assign(q1=np.resize(ANSWERS, 60)))).kind == "text"


def test_a_bound_among_measurements_does_not_cost_the_column_its_place(kmb, frame):
    assert "'<1' is not a finite number" in kmb.error("sweep", saved(frame.assign(lead=["<1", *frame.width[1:]])))


def test_a_counter_without_a_header_gives_the_ids(frame):
    frame.set_index(np.delete(np.arange(101, 162), 7)).to_csv("t.data", header=False)
    data = read("t.data")
    assert (data.rows.shape, data.ids[0]) == ((60, 3), "101")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$266.90", "$2,539.88", "-$5", "($1,200.50)", "$ -3"], [266.9, 2539.88, -5, -1200.5, -3]),
        (["1.234,50 €", "7,25 €", "-3,00€"], [1234.5, 7.25, -3]),
        (["10.2%", "48 %", "-0.5%"], [10.2, 48, -0.5]),
        (["True", "FALSE", "true", ""], [1, 0, 1, np.nan]),
    ],
)
@pytest.mark.parametrize("columns", [None, "size,value"])
def test_money_percentages_and_truth_values_are_numbers(kmb, cells, numbers, columns):
    data = read(saved(pd.DataFrame({"size": 7, "value": cells}), sep=";"), columns=columns)
    np.testing.assert_array_equal(data.rows[:, 1], numbers)


def test_yes_and_no_are_categories_unless_asked_for(frame):
    saved(frame.assign(smoker=["yes", "No"] * 30))
    assert read("t.csv").left_out == ("smoker",)
    assert read("t.csv", columns="width,smoker").rows[:2, 1].tolist() == [1, 0]


def test_flags_beside_prose_leave_it_text(kmb):
    notes = pd.DataFrame({"note": ["the parcel came far too late"] * 4, "read": True, "urgent": [True, False] * 2})
    assert read(saved(notes)).kind == "text"


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
def test_categories_and_dates_describe_each_cluster(kmb, frame, form):
    joined = pd.Timestamp("2020-01-01") + pd.to_timedelta(400 * GROUP + np.arange(60) // 3 * 10, "D")
    degree = np.where((GROUP == 1) & (np.arange(60) > 11), "<b>PhD", "none")
    both = frame.assign(id=range(60), degree=degree, joined=joined.strftime(form), secret=GROUP * 1000)
    arguments = ["fit", saved(both[:25], "a.csv"), saved(both[25:], "b.csv"), "-k", 3, "--exclude", "secret"]
    found = kmb.json(*arguments, "--out", "out")
    assert found["left_out"] == ["degree", "joined", "secret"]
    traits = {trait.pop("name"): trait for trait in found["clusters"][labels(kmb)[1]]["traits"]}
    span = " to ".join(joined[[7, 52]].strftime(form))
    assert traits == {
        "degree": {"value": "<b>PhD", "share": 0.8, "overall": 16 / 60},
        "joined": {"value": span, "share": 0.8, "overall": 16 / 60},
    }
    assert "degree: 80% <b>PhD, against 27% overall" in kmb.run(*arguments).stdout
    page = Path("out/report.html").read_text("utf-8")
    assert "80% &lt;b&gt;PhD, against 27% overall" in page
    assert "Left out of the clustering: degree, joined, secret." in page
    assert kmb.json("predict", "out", saved(frame))["labels"] == labels(kmb).tolist()


def test_unix_times_are_told_as_days(kmb, frame):
    seen = 1704067200 + 86400 * (np.arange(60) // 3 + 100 * (np.arange(60) % 3))
    clusters = kmb.json("fit", saved(frame.assign(seen=seen)), "-k", 3)["clusters"]
    assert "2024-01-03 to 2024-01-18" in [cluster["traits"][0]["value"] for cluster in clusters]


def test_a_category_that_is_about_as_common_everywhere_is_not_told(kmb, frame):
    plan = np.where(np.arange(60) < 47, "basic", "gold")
    assert [c["traits"] for c in kmb.json("fit", saved(frame.assign(plan=plan)), "-k", 3)["clusters"]] == [[]] * 3


def test_a_value_too_large_to_scale_is_refused(kmb, frame):
    assert "'huge' holds numbers that are too large" in kmb.error(
        "sweep", saved(frame.assign(huge=1e300 * GROUP)), "--scale"
    )


def test_exclude_names_what_it_cannot_do(kmb, frame):
    kmb.run("fit", saved(frame), "-k", 3, "--out", "out")
    assert "no column 'wdith' (--exclude)" in kmb.error("sweep", "t.csv", "--exclude", "wdith")
    assert "leaves none" in kmb.error("sweep", "t.csv", "--columns", "width", "--exclude", "1")
    assert "cannot leave out 'width'" in kmb.error("predict", "out", "t.csv", "--exclude", "width")


def test_two_unicode_forms_are_one_class(kmb, frame):
    names = [unicodedata.normalize("NFD" if i % 2 else "NFC", ["café", "b", "c"][i % 3]) for i in range(60)]
    (run,) = kmb.json("fit", saved(frame.assign(label=names)), "-k", 3)["runs"]
    assert run["f1"] == 1


def test_lines_of_numbers_count_their_columns_from_1(kmb, frame):
    np.savetxt("t.txt", frame)
    shown = kmb.run("fit", "t.txt", "-k", 3).stdout
    assert "column 3 =" in shown
    assert "column 0" not in shown
    features = kmb.json("fit", "t.txt", "-k", 3)["clusters"][0]["features"]
    assert {feature["name"] for feature in features} == {"column 1", "column 2", "column 3"}


def test_predict_makes_no_folder_with_the_name_of_a_file(kmb, frame):
    kmb.run("fit", saved(frame), "-k", 3, "--out", "out")
    assert "next.csv" in kmb.error("predict", "out", "t.csv", "--out", "next.xlsx")
    assert not Path("next.xlsx").exists()
    kmb.run("predict", "out", "t.csv", "--out", "run.v2")
    assert Path("run.v2/labels.csv").exists()


def test_explain_lists_a_frames_index(frame):
    frame.index = np.arange(60)[::-1] + 1000
    members = kmbackend.explain(frame, kmbackend.fit(frame, 3))[0].members
    assert [member.id for member in members] == [str(1059 - member.row) for member in members]


@pytest.mark.parametrize(("name", "score", "least"), [("wine.data", "f1", 0.9), ("penguins.csv", "ari", 0.75)])
def test_public_tables_give_their_classes(kmb, name, score, least):
    found = kmb.json("sweep", public(f"tables/{name}"))
    assert found["best_k"] == 3
    assert next(run for run in found["runs"] if run["k"] == 3)[score] > least


@pytest.mark.parametrize(
    ("name", "scaled"),
    [
        ("tables/marketing_campaign.csv", True),
        ("tables/USArrests.csv", True),
        ("tables/iris.data", False),
        ("uci/pendigits.csv", False),
        ("sipu/birch2.data.gz", False),
    ],
)
def test_public_tables_are_scaled_only_if_their_units_differ(name, scaled):
    assert kmbackend.io.prepare(read(public(name))).preprocessing.scaled == scaled
