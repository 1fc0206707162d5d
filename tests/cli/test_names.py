"""Names, `--names`, `--init MODEL`, outliers and shares, as a user meets them."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kmbackend
from kmbackend.io import load_model, sample_path

RELEASED = Path(__file__).parents[1] / "released"
MEANS = np.array([[25, 20_000], [45, 90_000], [70, 30_000]])
NAMES = ['Jüngere, "neu"', "=top", "007"]
FIT = ("fit", "a.csv", "--k", 3, "--restarts", 3)


def customers(sizes, seed):
    groups = np.repeat(np.arange(3), sizes)
    values = MEANS[groups] + np.random.default_rng(seed).normal(size=(len(groups), 2)) * [2, 2000]
    return pd.DataFrame(values, columns=["age", "income"])


@pytest.fixture(autouse=True)
def no_picture(monkeypatch):
    monkeypatch.setattr("kmbackend.report.folder._draw", lambda findings, path: path.touch())


@pytest.fixture
def edited(kmb):
    """The clusters.csv of a fit in `out`, with `NAMES`."""
    customers([60, 50, 40], 0).to_csv("a.csv", index=False)
    kmb.run(*FIT, "--out", "out")
    return pd.read_csv("out/clusters.csv").assign(name=NAMES)


def test_a_table_is_named_by_its_columns_everywhere(kmb, edited):
    clusters = kmb.csv("out/clusters.csv")
    assert list(clusters[0])[:3] == ["cluster", "name", "size"]
    by_size = {row["size"]: row["name"] for row in clusters}
    assert by_size == {"60": "low age, low income", "50": "high income", "40": "high age, low income"}
    names = [row["name"] for row in clusters]
    assert all(row["name"] == names[int(row["cluster"])] for row in kmb.csv("out/labels.csv"))
    assert [cluster["name"] for cluster in kmb.json(*FIT, "--top-terms", 0, "--examples", 0)["clusters"]] == names


SAVED = {
    "plain.csv": lambda frame, path: frame.to_csv(path, index=False),
    "excel.csv": lambda frame, path: frame.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n"),
    "german.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "unicode.txt": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "sorted.csv": lambda frame, path: frame[::-1][["name", "cluster"]].rename(columns=str.title).to_csv(path),
    "floats.csv": lambda frame, path: frame.astype({"cluster": float, "size": float}).to_csv(path, index=False),
    "padded.csv": lambda frame, path: frame.reindex(range(5)).assign(note="").to_csv(path, index=False),
    "guarded.csv": lambda frame, path: frame.replace("=top", "'=top").to_csv(path, index=False),
    "book.xlsx": lambda frame, path: frame.replace("=top", "'=top").to_excel(path, index=False),
}


@pytest.mark.parametrize("path", SAVED)
def test_names_are_read_as_spreadsheets_save_them(kmb, edited, path):
    SAVED[path](edited, path)
    assert [cluster["name"] for cluster in kmb.json(*FIT, "--names", path)["clusters"]] == NAMES


def test_names_edited_in_place_reach_every_output(kmb, edited):
    edited.to_csv("out/clusters.csv", index=False)
    assert "names that the model lacks" in kmb.run("predict", "out", "a.csv").stderr
    assert "kept as" not in kmb.run(*FIT, "--out", "out", "--names", "out/clusters.csv").stderr
    assert list(load_model("out/model.kmb").names) == NAMES
    assert [row["name"] for row in kmb.csv("out/clusters.csv")] == [NAMES[0], "'=top", "007"]
    assert "Jüngere, &#34;neu&#34;" in Path("out/report.html").read_text("utf-8")
    predicted = kmb.run("predict", "out", "a.csv")
    assert predicted.stdout == Path("out/labels.csv").read_text("utf-8")
    assert "lacks" not in predicted.stderr


EDITS = {
    "names": lambda frame: frame.to_csv(index=False),
    "a column": lambda frame: pd.read_csv("out/clusters.csv").assign(owner="me").to_csv(index=False),
    "unreadable": lambda frame: "cluster,name\n0,lost, stolen\n",
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_file_is_kept_when_it_is_replaced(kmb, edited, edit):
    content = EDITS[edit](edited).encode()
    Path("names.csv").write_text("cluster,name\n0,other\n")
    kmb.run("predict", "out", "a.csv", "--out", "new")
    writers = {
        "out/clusters.edited.csv": lambda: kmb.run(*FIT, "--out", "out").stderr,
        "out/clusters.edited-2.csv": lambda: kmb.run(*FIT, "--out", "out", "--names", "names.csv").stderr,
        "out/clusters.edited-3.csv": lambda: str(kmbackend.cluster("a.csv", 3).save("out")),
        "new/clusters.edited.csv": lambda: kmb.run("predict", "out", "a.csv", "--out", "new").stderr,
    }
    for copy, write in writers.items():
        Path(copy).with_name("clusters.csv").write_bytes(content)
        assert f"kept as {Path(copy).name}" in write()
    assert [Path(copy).read_bytes() for copy in writers] == [content] * 4
    assert "names of a model" in kmb.error("predict", "out", "a.csv", "--out", "out/clusters.csv")


def test_names_that_reached_the_model_are_kept_too_and_automatic_ones_are_not(kmb, edited):
    kmb.run("fit", "a.csv", "--k", 4, "--out", "out")
    kmb.run(*FIT, "--out", "out")
    for _ in range(2):
        kmb.run("predict", "out", "a.csv", "--out", "new")
    assert not list(Path().glob("*/clusters.edited*"))
    edited.to_csv("out/clusters.csv", index=False)
    kmb.run(*FIT, "--out", "out", "--names", "out/clusters.csv")
    kmb.run("fit", "a.csv", "--init", "out", "--out", "next")
    for folder in ("out", "next"):
        kmb.run(*FIT, "--out", folder)
        assert kmb.csv(f"{folder}/clusters.edited.csv")[0]["name"] == NAMES[0]


def test_a_name_cannot_turn_the_text_after_it_around(kmb, edited):
    Path("names.csv").write_text("cluster,name\n0,a\u202eb\n", "utf-8")
    kmb.run(*FIT, "--names", "names.csv", "--out", "out")
    assert "\u202e" not in Path("out/report.html").read_text("utf-8")


def test_clusters_without_a_name_keep_theirs(kmb, edited):
    Path("names.csv").write_text("cluster,name\n2,mine\n0,\n")
    names = [row["name"] for row in kmb.csv("out/clusters.csv")]
    assert [c["name"] for c in kmb.json(*FIT, "--names", "names.csv")["clusters"]] == [*names[:2], "mine"]
    assert kmb.json("predict", "out", "a.csv", "--names", "names.csv")["clusters"][2]["name"] == "mine"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"cluster,name\n3,a\n", "names cluster 3, but the clusters are 0 to 2"),
        (b"cluster,name\n1,a\n1,b\n", "two names"),
        (b"cluster,name\nx,a\n", "'x' is not a cluster's number"),
        (b"cluster,title\n0,a\n", "needs the columns"),
        (b"cluster,name,size\n0,a,7\n", "for another clustering"),
        (b"cluster,name\n0,R\xfcck\n", "CSV UTF-8"),
        (b"cluster,name\n0," + b"x" * 501, "limit of 500"),
    ],
)
def test_bad_names_get_a_message(kmb, edited, content, cause):
    Path("names.csv").write_bytes(content)
    assert cause in kmb.error(*FIT, "--names", "names.csv")


def test_a_refit_keeps_numbers_names_and_scaling(kmb, edited):
    edited.to_csv("names.csv", index=False)
    kmb.run(*FIT, "--names", "names.csv", "--out", "named")
    new = customers([10, 30, 200], 1) + np.array([3, 0])
    new[["income", "age"]].to_csv("b.csv", index=False)
    assert "has changed" not in kmb.run("fit", "b.csv", "--init", "named/model.kmb", "--out", "next").stderr
    before, after = load_model("named/model.kmb"), load_model("next/model.kmb")
    assert list(after.names) == NAMES
    numbers = pd.read_csv("out/labels.csv").cluster[[0, 60, 110]].to_numpy()
    labels = pd.read_csv("next/labels.csv").cluster
    assert labels.tolist() == np.repeat(numbers, [10, 30, 200]).tolist()
    (scale,) = before.preprocessing.later
    np.testing.assert_allclose(after.centers * scale.deviation + scale.mean, new.groupby(labels).mean())
    assert pd.read_csv("next/clusters.csv").training_share.tolist() == pytest.approx(before.sizes / 150)
    assert [c["name"] for c in kmb.json("sweep", "b.csv", "--init", "named")["clusters"]] == NAMES


def test_a_cluster_that_is_gone_does_not_lend_its_name(kmb, edited):
    customers([50, 0, 50], 1).to_csv("b.csv", index=False)
    found = kmb.json("fit", "b.csv", "--init", "out")
    assert "high income" not in [cluster["name"] for cluster in found["clusters"]]
    assert any("('high income') has changed" in note for note in found["notes"])


def test_options_that_contradict_the_model_are_refused(kmb, edited):
    for option in ("--k 4", "--metric cosine", "--no-scale", "--svd 1", "--refine"):
        assert option.split()[0] in kmb.error("fit", "a.csv", "--init", "out", *option.split())
    kmb.run("fit", "a.csv", "--init", "out", "--k", 3, "--scale", "--metric", "euclidean")
    assert "would replace input" in kmb.error("fit", "a.csv", "--init", "out", "--out", "out")
    customers([1, 1, 0], 1).to_csv("two.csv", index=False)
    assert "k=3 of --init's model is more" in kmb.error("fit", "two.csv", "--init", "out")
    assert "needs --k" in kmb.error("fit", "a.csv")


def test_a_released_model_predicts_without_names_and_gains_them_in_a_refit(kmb):
    tickets = sample_path("tickets.csv")
    old = list(csv.DictReader(io.StringIO(kmb.run("predict", RELEASED / "tickets.kmb", tickets).stdout)))
    assert list(old[0]) == ["id", "cluster", "distance", "runner_up", "margin", "class", "text"]
    for _ in range(2):
        assert "kept as" not in kmb.run("predict", RELEASED / "tickets.kmb", tickets, "--out", "new").stderr
    kmb.run("fit", tickets, "--init", RELEASED / "tickets.kmb", "--out", "out")
    assert [row["cluster"] for row in kmb.csv("out/labels.csv")] == [row["cluster"] for row in old]
    assert len(set(load_model("out/model.kmb").names)) == 5


def test_predict_marks_outliers_and_compares_shares(kmb, edited):
    new = customers([240, 200, 20], 1)
    new.loc[0] = [45, 50_000]
    new.to_csv("b.csv", index=False)
    stderr = kmb.run("predict", "out", "b.csv", "--out", "new").stderr
    rows = pd.read_csv("new/labels.csv")
    assert (rows.outlier[0], rows.cluster.min()) == (1, 0)
    assert rows.outlier.mean() < 0.08
    shares = pd.read_csv("new/clusters.csv").set_index("size")
    assert shares.loc[20, ["share", "training_share", "shifted"]].tolist() == pytest.approx([20 / 460, 40 / 150, 1])
    assert shares.outliers.sum() == rows.outlier.sum()
    assert "26.7%    4.3%  down   high age, low income" in stderr


def test_the_library_does_the_same():
    first = kmbackend.cluster(customers([60, 50, 40], 0), 3, names={1: "mine"})
    assert first.names[1] == first.clusters.name[1] == "mine"
    assert first.rename(first.clusters.assign(name=NAMES)).model.names == first.rename(NAMES).names == tuple(NAMES)
    new = customers([20, 20, 20], 1).set_axis(range(100, 160))
    new.loc[100] = [200, 0]
    found = kmbackend.apply_model(first.model, new)
    assert found.outlier[100]
    assert found.name.tolist() == [first.names[label] for label in found.labels]
    assert found.clusters["size"].sum() == 60
    second = kmbackend.cluster(new[1:], init=first)
    assert second.names == first.names
    assert second.labels.equals(found.labels[1:])


def test_ending_at_the_budget_is_told_plainly(kmb):
    np.save("x.npy", np.random.default_rng(0).normal(size=(3000, 4)))
    arguments = ("fit", "x.npy", "--k", 25, "--passes", 1)
    result = kmb.run(*arguments)
    assert "ended at its budget, as is normal" in result.stdout
    assert "budget" not in result.stderr
    assert kmb.json(*arguments)["stop"] == "passes"


def test_a_refit_on_the_other_half_of_bbc_keeps_all_five_numbers(datasets):
    news = pd.read_json(datasets / "text/bbc.jsonl", lines=True)
    first = kmbackend.cluster(news[::2], 5)
    second = kmbackend.cluster(news[1::2], init=first)
    assert first.clusters["class"].nunique() == 5
    assert second.clusters[["name", "class"]].equals(first.clusters[["name", "class"]])
