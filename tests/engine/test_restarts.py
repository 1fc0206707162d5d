import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.fitting import open_job
from kmbackend.options import Options

RNG = np.random.default_rng(0)
CLASSES = RNG.integers(5, size=240)
X = RNG.normal(size=(240, 12)) + 0.8 * RNG.normal(size=(5, 12))[CLASSES]


def solve(X, ks, selection_score=None, progress=None, **options):
    with open_job(X, ks, Options(**{"n_init": 4, "random_state": 1} | options)) as job:
        return job.solve(selection_score, progress)


def assert_same(one, other):
    assert one.best.centers.tobytes() == other.best.centers.tobytes()
    np.testing.assert_array_equal(one.best.labels, other.best.labels)
    np.testing.assert_array_equal(one.stability_labels, other.stability_labels)
    assert (one.objectives, one.best.objective) == (other.objectives, other.best.objective)
    assert (one.best.n_iter, one.best.stop) == (other.best.n_iter, other.best.stop)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_a_k_alone_equals_that_k_in_a_sweep(backend, layout, metric):
    assert_same(solve(layout(X), [4], metric=metric)[4], solve(layout(X), [1, 2, 4, 6], metric=metric)[4])


@pytest.mark.parametrize("share", [0.4, 2.0])
def test_the_size_of_a_batch_changes_nothing(backend, monkeypatch, share):
    together = solve(X, [3, 7])
    monkeypatch.setattr("kmbackend.sources.source.MemorySource.batch_share", lambda self, k: share)
    for k, apart in solve(X, [3, 7]).items():
        assert_same(together[k], apart)


def test_the_lowest_restart_wins(backend):
    found = solve(X, [7], refine=False, n_init=6)[7]
    assert len(set(found.objectives)) > 1
    assert found.best.objective == min(found.objectives)
    np.testing.assert_array_equal(found.best.labels, found.stability_labels[np.argmin(found.objectives)])


def test_merit_comes_before_the_objective():
    def selection_score(labels):
        return np.bincount(labels).max()

    found = solve(X, [7], selection_score, refine=False, n_init=6)[7]
    assert selection_score(found.best.labels) == max(map(selection_score, found.stability_labels))
    assert found.best.objective > min(found.objectives)


def test_selecting_by_f1_loses_to_no_other_setting():
    def f1(**options):
        return np.array([run.scores["f1"] for run in kmb.sweep(X, range(2, 9), CLASSES, n_init=4, **options)])

    chosen = f1(select="f1")
    for other in (f1(), f1(select="f1", refine=False)):
        assert (chosen >= other).all()
    assert (chosen > f1()).any()


def test_stability_labels_do_not_depend_on_the_search():
    np.testing.assert_array_equal(solve(X, [6])[6].stability_labels, solve(X, [6], refine=False)[6].stability_labels)


@pytest.mark.parametrize("refine", [False, True])
def test_progress_only_rises_and_ends_at_the_total(refine):
    heard = []
    solve(X, [1, 3, 5], progress=lambda *news: heard.append(news), refine=refine)
    assert heard == sorted(heard)
    assert (heard[0], heard[-1]) == ((0, 9), (9, 9))


@pytest.mark.parametrize(
    ("options", "restarts"),
    [({}, [10, 4]), ({"n_init": 6}, [6, 6]), ({"refine": False}, [10, 10]), ({"metric": "manhattan"}, [10, 10])],
)
def test_many_clusters_get_fewer_default_restarts_where_the_search_makes_up_for_them(options, restarts):
    found = solve(X, [16, 40], **{"n_init": None} | options)
    assert [len(found[k].objectives) for k in (16, 40)] == restarts
