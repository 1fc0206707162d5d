import math
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import issparse, save_npz
from sklearn.metrics import normalized_mutual_info_score

import kmbackend
from kmbackend.evaluation import EXTERNAL_SCORES, INTERNAL_SCORES
from kmbackend.io import sample_path

QUICK = ("--restarts", 2, "--no-refine")


def test_json_holds_what_the_library_gives(kmb, blobs):
    X, y = blobs
    found = kmb.json("sweep", "x.npy", "--labels", "y.txt", "--k", "1:4", "--seed", 5, "--init", "random", *QUICK)
    expected = kmbackend.sweep(X, range(1, 5), y, n_init=2, random_state=5, init="random", refine=False)
    assert found["runs"] == expected.rows()
    assert [found[key] for key in ("device", "n_samples", "n_features", "best_k")] == ["cpu", 60, 4, 3]
    assert {"k", "metric", "normalize", "objective", "n_iter", "converged", "stop"} < set(found["runs"][0])
    assert {*EXTERNAL_SCORES, *INTERNAL_SCORES} < set(found["runs"][0])
    assert found["runs"][0]["silhouette"] is None
    assert found["contingency"]["counts"] == expected[3].contingency.tolist()
    assert [cluster["size"] for cluster in found["clusters"]] == [20, 20, 20]


def test_an_infinite_score_leaves_valid_json_and_the_default_ks_fit_few_rows(kmb):
    runs = kmb.json("sweep", "-", *QUICK, input="0\n0\n9\n9\n")["runs"]
    assert [run["k"] for run in runs] == [1, 2, 3, 4]
    assert runs[1]["calinski_harabasz"] is None
    kmb.run("fit", "-", "--k", 2, "--out", "out", *QUICK, input="0\n0\n9\n9\n")
    assert float(kmb.csv("out/scores.csv")[0]["calinski_harabasz"]) == math.inf


def test_the_files_agree_with_each_other(kmb, blobs):
    X, y = blobs
    found = kmb.json("sweep", "x.npy", "--labels", "y.txt", "--k", "2:4", "--out", "a/b", "--parquet", *QUICK)
    labels = kmb.csv("a/b/labels.csv")
    run = kmbackend.fit(X, 3, n_init=2, refine=False)
    near, far = np.sort(np.linalg.norm(X[:, None] - run.centers, axis=2), axis=1)[:, :2].T
    assert [(row["id"], int(row["cluster"]), row["class"]) for row in labels] == [
        (str(row), run.labels[row], "abc"[y[row]]) for row in range(60)
    ]
    np.testing.assert_allclose([float(row["distance"]) for row in labels], near, rtol=1e-8)
    np.testing.assert_allclose([float(row["margin"]) for row in labels], far - near, rtol=1e-8)
    assert [float(row["objective"]) for row in kmb.csv("a/b/scores.csv")] == [r["objective"] for r in found["runs"]]
    assert Path("a/b/sweep.png").read_bytes().startswith(b"\x89PNG")
    assert Path("a/b/labels.parquet").read_bytes().startswith(b"PAR1")


def test_metrics_are_compared_and_the_best_match_is_chosen(kmb):
    lengths = np.tile([1, 2, 50, 60], 2)[:, None]
    np.save("x.npy", np.repeat([[1, 0.1], [0.1, 1]], 4, axis=0) * lengths)
    Path("y.txt").write_text("a\n" * 4 + "b\n" * 4)
    command = ["sweep", "x.npy", "--labels", "y.txt", "--k", "1:2", "--normalize", "both", "--center", "median", *QUICK]
    found = kmb.json(*command, "--metric", "manhattan", "--metric", "cosine")
    runs = {(run.pop("metric"), run.pop("normalize"), run["k"]): run for run in found["runs"]}
    assert list(runs) == [(m, unit, k) for m in ("manhattan", "cosine") for unit in (False, True) for k in (1, 2)]
    assert runs["cosine", False, 2] == runs["cosine", True, 2]
    assert runs["manhattan", False, 2]["f1"] < runs["manhattan", True, 2]["f1"] == 1
    assert found["chosen"] == {"k": 2, "metric": "manhattan", "normalize": True}
    assert any("same by construction" in note for note in found["notes"])


def test_k_can_be_chosen_by_one_score(kmb, blobs):
    found = kmb.json("sweep", "x.npy", "--labels", "y.txt", "--k", "2:5", "--choose-by", "Davies-Bouldin", *QUICK)
    assert found["best_k"] == min(found["runs"], key=lambda run: run["davies_bouldin"])["k"]
    assert "davies" in found["reason"].lower()
    assert found["sweeps"][0]["best_k_by"]["silhouette"] == max(found["runs"], key=lambda run: run["silhouette"])["k"]


def test_no_clear_k_is_said_and_still_gives_a_clustering(kmb):
    np.save("noise.npy", np.random.default_rng(0).normal(size=(300, 5)))
    found = kmb.json("sweep", "noise.npy", "--k", "1:6", "--no-refine")
    assert found["best_k"] is None
    assert found["reason"].startswith("no clear k")
    assert len(found["clusters"]) == found["chosen"]["k"] > 1
    assert "No clear k" in kmb.run("sweep", "noise.npy", "--k", "1:6", "--no-refine").stdout


@pytest.mark.parametrize(
    ("options", "said"),
    [(["--select", "f1"], "classes were used"), (["--sample", 30], "sample")],
)
def test_what_changes_the_meaning_of_a_result_is_said(kmb, blobs, options, said):
    result = kmb.run("fit", "x.npy", "--labels", "y.txt", "--k", 3, *options, *QUICK)
    assert said in result.stderr
    assert result.stdout.count(": 20 rows") == 3


def test_starting_rows_come_from_a_file(kmb):
    Path("x.txt").write_text("0.0\n1.0\n10.0\n11.0\n")
    Path("start.txt").write_text("10.0\n0.0\n")
    clusters = kmb.json("fit", "x.txt", "--k", 2, "--init", "start.txt")["clusters"]
    assert [[member["row"] for member in cluster["members"]] for cluster in clusters] == [[2, 3], [0, 1]]


def test_scaled_columns_are_explained_in_their_own_units(kmb):
    Path("people.csv").write_text("id,age,income\nann,20,1000\nbob,22,3000\ncy,60,90000\ndi,64,70000\n")
    clusters = kmb.json("fit", "people.csv", "--k", 2, "--scale", *QUICK)["clusters"]
    means = [{feature["name"]: feature["mean"] for feature in cluster["features"]} for cluster in clusters]
    assert sorted(means, key=lambda mean: mean["age"]) == [{"age": 21, "income": 2000}, {"age": 62, "income": 80000}]


@pytest.mark.parametrize("options", [[], ["--svd", 3]])
def test_text_gets_its_telling_terms_also_after_an_svd(kmb, options):
    topics = ["printer paper jam", "invoice refund charge", "password login reset"]
    Path("t.csv").write_text("body\n" + "".join(f"please help, the {topic}\n".replace(",", "") for topic in topics * 3))
    found = kmb.json("fit", "t.csv", "--text-column", "body", "--k", 3, "--restarts", 2, *options)
    assert found["runs"][0]["metric"] == "cosine"
    terms = {frozenset(feature["name"] for feature in cluster["features"]) for cluster in found["clusters"]}
    assert terms == {frozenset(topic.split()) for topic in topics}


def test_the_bundled_tickets_fall_into_their_topics(kmb):
    tickets = kmb.csv(sample_path("tickets.csv"))
    classes = [ticket["label"] for ticket in tickets]
    kmb.run("fit", sample_path("tickets.csv"), "--k", len(set(classes)), "--out", "out")
    labels = kmb.csv("out/labels.csv")
    assert [row["id"] for row in labels] == [ticket["id"] for ticket in tickets]
    assert normalized_mutual_info_score(classes, [row["cluster"] for row in labels]) > 0.6


def test_users_text_stays_text(kmb):
    texts = ["=1+1", "<script>", "[red]", "$x$", "\x1b[2Jwipe"]
    ids = ["007", "9007199254740993", "[bold]", "=2+2", "e"]
    rows = (
        f"{id_},{text} and {'apples' if n % 2 else 'pears'}\n"
        for n, (id_, text) in enumerate(zip(ids, texts, strict=True))
    )
    Path("$t_$.csv").write_text("id,text\n" + "".join(rows))
    result = kmb.run("fit", "$t_$.csv", "--text-column", "text", "--k", 2, "--out", "out", *QUICK)
    assert all(text in result.stdout for text in [*texts[:4], r"\x1b[2Jwipe", *ids])
    assert "\x1b" not in result.output
    assert "1 id would run as a formula" in result.stderr
    labels = kmb.csv("out/labels.csv")
    assert [row["id"] for row in labels] == ["007", "9007199254740993", "[bold]", "'=2+2", "e"]
    assert [row["text"].split()[0] for row in labels[:4]] == ["'=1+1", "<script>", "[red]", "$x$"]
    page = Path("out/report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep missing.npy", "missing.npy"),
        ("sweep nan.npy", "nan.npy"),
        ("sweep x.npy --k 1:9999", "60 rows of x.npy"),
        ("sweep x.npy --metric chebyshev", "--metric"),
        ("sweep x.npy --restarts 0", "--restarts"),
        ("sweep x.npy --tol nan", "tol"),
        ("sweep x.npy --center median", "manhattan"),
        ("sweep x.npy --select f1", "--labels"),
        ("sweep x.npy --choose-by nmi", "--labels"),
        ("sweep x.npy --choose-by luck", "silhouette"),
        ("sweep x.npy --init kmeans++", "k-means++, random or a file"),
        ("sweep x.npy --ngrams 2", "--ngrams is for raw text"),
        ("sweep x.npy --labels short.txt", "2 labels, but x.npy has 60"),
        ("sweep missing.npy --device tpu", "tpu"),
        ("sweep missing.npy --memory lots", "2GB"),
        ("sweep x.npy --labels out/labels.csv", "would replace input from out/labels.csv"),
        ("sweep out", "would replace input from out"),
        ("fit x.npy --k 2:4", "kmb sweep --k 2:4"),
        ("fit x.npy", "--k"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_leaves_earlier_outputs(kmb, blobs, arguments, message):
    np.save("nan.npy", [[1.0, 2], [3, np.nan]])
    Path("short.txt").write_text("a\nb\n")
    Path("out").mkdir()
    Path("out/labels.csv").write_text("earlier")
    assert message in kmb.error(*arguments.split(), "--out", "out", "--json")
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"labels.csv": "earlier"}


def test_shards_are_streamed_and_explained(kmb, blobs, layout):
    X, _ = blobs
    Path("parts").mkdir()
    for number, part in enumerate(map(layout, np.array_split(np.tile(X, (2000, 1)), 3))):
        (save_npz if issparse(part) else np.save)(f"parts/{number}", part)
    whole, streamed = (
        kmb.json("fit", "parts", "--k", 3, "--no-idf", *QUICK, *more)
        for more in ([], ["--memory", "4MB", "--out", "out"])
    )
    assert any("streamed" in note for note in streamed["notes"])
    assert sorted(cluster["size"] for cluster in streamed["clusters"]) == [40_000] * 3
    tops = [sorted(cluster["features"][0]["name"] for cluster in found["clusters"]) for found in (whole, streamed)]
    assert tops[0] == tops[1] == ["0", "1", "2"]


def test_an_unusable_folder_is_refused_before_any_reading(kmb, blobs):
    assert "y.txt is not a folder" in kmb.error("sweep", "missing.npy", "--out", "y.txt/out")
    assert "--parquet needs --out" in kmb.error("sweep", "missing.npy", "--parquet")


def test_the_public_words_fall_into_their_four_classes(kmb, datasets):
    found = kmb.json("sweep", *sorted((datasets / "words").iterdir()), "--k", "3:5", "--restarts", 50)
    assert found["best_k"] == 4
    assert found["runs"][1]["f1"] >= 0.93


def test_the_svd_is_told_the_metric(kmb):
    ready = kmbackend.io.prepare(kmbackend.io.read(sample_path("tickets.csv")))
    expected = kmbackend.fit(kmbackend.svd(ready.rows, 6, metric="cosine").rows, 5, metric="cosine")
    (run,) = kmb.json("fit", sample_path("tickets.csv"), "--k", 5, "--svd", 6)["runs"]
    assert run["objective"] == pytest.approx(expected.objective, rel=1e-4)


def test_the_bbc_articles_fall_into_their_topics(kmb, datasets):
    columns = "--text-column", "text", "--label-column", "label"
    found = kmb.json("fit", datasets / "text" / "bbc.jsonl", *columns, "--k", 5)
    assert found["runs"][0]["nmi"] >= 0.85
    terms = {
        cluster["main_class"]: [feature["name"] for feature in cluster["features"]] for cluster in found["clusters"]
    }
    assert "film" in terms["entertainment"]
    assert "election" in terms["politics"]


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        (["--k", "1:" + "9" * 18], "10,000"),
        (["--k", "1:6000,7000:13000"], "10,000"),
        (["--restarts", 10**9], "100,000"),
    ],
)
def test_limits_are_checked_before_a_file_is_opened(kmb, options, limit):
    assert f"limit of {limit}" in kmb.error("sweep", "absent.npy", *options)


@pytest.mark.parametrize(
    ("step", "cause", "shown"),
    [
        ("pipeline.clustering.sweep", "", "memory; try"),
        ("pipeline.clustering.sweep", "8 GB for the sums", "memory (8 GB for the sums); try"),
        ("io.reading._read_file", "", "memory (reading x.npy: its rows do not fit); try"),
    ],
)
def test_running_out_of_memory_gives_the_cause_if_there_is_one(kmb, blobs, monkeypatch, step, cause, shown):
    def fail(*args, **options):
        raise MemoryError(cause)

    monkeypatch.setattr(f"kmbackend.{step}", fail)
    assert shown in kmb.error("sweep", "x.npy")


def test_an_output_that_is_open_elsewhere_is_refused_before_the_work(kmb, blobs, monkeypatch):
    Path("out").mkdir()
    Path("out/scores.csv").write_text("earlier")
    open_path = Path.open

    def open_unless_locked(path, mode="r", *args, **options):
        if path.name == "scores.csv" and mode != "r":
            raise PermissionError(13, "Permission denied")
        return open_path(path, mode, *args, **options)

    monkeypatch.setattr(Path, "open", open_unless_locked)
    (line,) = kmb.run("sweep", "x.npy", "--out", "out", status=2).stderr.splitlines()
    assert "scores.csv: Permission denied; if it is open in another program" in line


@pytest.mark.parametrize(("ks", "edge"), [("1:2", "largest"), ("4:6", "smallest"), ("1:3", None), ("3:6", None)])
def test_an_edge_of_the_range_is_noted_unless_the_match_is_perfect(kmb, blobs, ks, edge):
    notes = kmb.json("sweep", "x.npy", "--labels", "y.txt", "--k", ks)["notes"]
    assert [note.split()[3] for note in notes if "was tried" in note] == ([edge] if edge else [])


def test_no_larger_k_is_advised_when_each_row_lies_on_its_center(kmb):
    np.save("x.npy", np.random.default_rng(3).normal(size=(10, 40)).repeat(20, axis=0))
    found = kmb.json("sweep", "x.npy")
    assert found["best_k"] == 10
    assert "larger k" not in str(found)


def test_choosing_by_stability_gives_every_k_the_restarts_that_it_needs(kmb):
    np.save("x.npy", np.random.default_rng(0).normal(size=(200, 3)))
    found = kmb.json("sweep", "x.npy", "--k", "2,81", "--choose-by", "stability")
    assert None not in [run["stability"] for run in found["runs"]]
    assert found["options"]["restarts"] == 10
