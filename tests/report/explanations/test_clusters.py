import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import kmbackend as kmb
from kmbackend.report.explanations import explain

SCIPY_NAMES = {"euclidean": "euclidean", "manhattan": "cityblock", "cosine": "cosine", "cosine-similarity": "cosine"}


def blobs():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=90)
    return 4 * np.eye(3, 5)[y] + rng.normal(size=(90, 5)), y


@pytest.mark.parametrize("metric", SCIPY_NAMES)
def test_clusters_match_brute_force(metric, layout):
    X, _ = blobs()
    run = kmb.fit(X, 3, metric=metric, n_init=1, refine=False)
    distances = cdist(X, run.centers, SCIPY_NAMES[metric])
    order = np.argsort(distances, axis=1)
    for cluster in explain(layout(X), run, ids=[f"r{row}" for row in range(90)], n_members=4).clusters:
        (rows,) = np.nonzero(order[:, 0] == cluster.cluster)
        own = distances[rows, cluster.cluster]
        assert (cluster.size, cluster.share) == (len(rows), len(rows) / 90)
        assert cluster.tightness == pytest.approx(1 - own.mean() if metric == "cosine-similarity" else own.mean())
        assert [member.id for member in cluster.members] == [f"r{row}" for row in rows[np.argsort(own)[:4]]]
        assert cluster.neighbour == np.bincount(order[rows, 1]).argmax()


def test_misplaced_rows_are_those_of_another_class():
    X = np.array([[0.0], [0.1], [0.2], [0.9], [10], [11]])
    run = kmb.fit(X, 2)
    found = explain(X, run, ["a", "a", "a", "b", "b", "b"], ids=list("uvwxyz"))
    low = found[run.labels[0]]
    high = found[run.labels[-1]]
    assert (low.main_class, low.n_misplaced, high.main_class, high.n_misplaced) == ("a", 1, "b", 0)
    assert [(member.id, member.label) for member in low.misplaced] == [("x", "b")]


def test_empty_clusters_and_rows_without_a_cluster():
    X = np.array([[1.0, 0], [1, 0], [0, 0], [0, 1]])
    found = explain(X, kmb.fit(X, 3, metric="cosine"))
    assert sorted(cluster.size for cluster in found.clusters) == [0, 1, 2]
    assert {member.row for cluster in found.clusters for member in cluster.members} == {0, 1, 3}
    assert [cluster.tightness for cluster in found.clusters if not cluster.size] == [None]


def test_one_cluster_has_no_neighbour_and_no_distinctive_column():
    X, _ = blobs()
    (cluster,) = explain(X, kmb.fit(X, 1)).clusters
    assert (cluster.size, cluster.neighbour, cluster.features) == (90, None, ())


def test_a_data_frame_names_its_columns_and_ids_go_by_position():
    X, y = blobs()
    frame = pd.DataFrame(X, columns=list("abcde"), index=range(89, -1, -1))
    run = kmb.fit(frame, 3)
    found = explain(frame, run, y, ids=pd.Series([f"r{row}" for row in range(90)], index=frame.index))
    table = found.table()
    assert [names[0] for names in table["features"]] == ["abc"[main] for main in table["main_class"]]
    assert table["members"][0][0] == f"r{found[0].members[0].row}"


@pytest.mark.parametrize("wrong", [{"ids": ["a"]}, {"y": [1]}, {"names": ["a"]}, {"features": np.ones((1, 2))}])
def test_lengths_that_do_not_match_are_refused(wrong):
    X, _ = blobs()
    with pytest.raises(kmb.InputError, match=f"{next(iter(wrong))} has 1 entries"):
        explain(X, kmb.fit(X, 1), **wrong)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [1, 4])
def test_a_runs_own_labels_give_the_same_explanation(metric, k):
    X = np.random.default_rng(0).integers(-2, 3, (200, 2)).astype(float)  # with ties and zero rows
    run = kmb.fit(X, k, metric=metric, n_init=1)
    anew, known = (explain(X, run, fitted=fitted) for fitted in (False, True))
    assert known.clusters == anew.clusters
    np.testing.assert_equal(vars(known.assignment), vars(anew.assignment))
