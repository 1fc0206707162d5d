import re
from pathlib import Path

import pytest


def test_the_textbook_example(kmb):
    Path("clusters").write_text("\n".join("1" * 6 + "9" * 6) + "\n10" * 5)
    Path("classes").write_text("\n".join("xxxxxo" + "xooood" + "xxddd"))
    found = kmb.json("score", "clusters", "classes")
    assert [found[name] for name in ("n_samples", "tp", "fp", "fn", "tn")] == [17, 20, 20, 24, 72]
    assert found["purity"] == pytest.approx(12 / 17)
    assert found["contingency"] == {
        "classes": ["d", "o", "x"],
        "clusters": [1, 9, 10],
        "counts": [[0, 1, 3], [1, 4, 0], [5, 1, 2]],
    }
    shown = kmb.run("score", "clusters", "classes").stdout
    assert re.search(r"^f1 +0\.4762$", shown, re.MULTILINE)
    assert re.search(r"^x +5 +1 +2$", shown, re.MULTILINE)


def test_rows_are_joined_by_id_even_if_it_was_guarded(kmb):
    Path("labels.csv").write_text("id,cluster\n007,0\n'=1+1,0\n7,1\nd,1\n")
    Path("truth.csv").write_text("id,team\n7,b\n=1+1,a\nd,b\n007,a\nspare,c\n")
    result = kmb.run("score", "labels.csv", "truth.csv", "--json")
    assert '"ari": 1.0' in result.stdout
    assert "truth.csv has 1 more" in result.stderr


def test_labels_that_differ_only_in_spelling_stay_apart(kmb):
    Path("a").write_text("1\n01\n1\n01\n")
    Path("b").write_text("x\ny\nx\ny\n")
    assert kmb.json("score", "a", "b")["f1"] == 1


def test_files_of_different_lengths_are_refused_with_both_counts(kmb):
    Path("a").write_text("0\n1\n1\n")
    Path("b").write_text("x\ny\n")
    assert "b has 2 labels, but a has 3" in kmb.error("score", "a", "b")


def test_the_truth_gives_its_classes_and_not_its_clusters(kmb):
    Path("both.csv").write_text("id,label,cluster\n0,a,0\n1,b,0\n2,b,1\n3,b,1\n")
    assert kmb.json("score", "both.csv", "both.csv")["purity"] == 0.75
    assert "both.csv ('cluster') against both.csv ('label')" in kmb.run("score", "both.csv", "both.csv").stderr
    Path("run.csv").write_text("id,cluster,runner_up,class\n0,1,0,a\n1,1,0,b\n2,0,1,b\n3,0,1,b\n")
    assert kmb.json("score", "both.csv", "run.csv")["ari"] == 1
