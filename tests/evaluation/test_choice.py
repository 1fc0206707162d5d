import math

import pytest

from kmbackend.errors import InputError
from kmbackend.evaluation.choice import Choice, choose

ROWS = [
    {"k": k, "calinski_harabasz": higher, "davies_bouldin": lower, "stability": None}
    for k, higher, lower in [(1, None, None), (2, 5.0, 0.9), (3, math.inf, 0.4), (4, math.inf, 0.2), (5, 7.0, 0.3)]
]


def test_the_smallest_k_wins_a_tie():
    choice = choose(ROWS, "calinski_harabasz")
    assert (choice.k, choice.candidates) == (3, (4, 5, 2))


def test_davies_bouldin_is_better_when_lower():
    assert choose(ROWS, "davies_bouldin").reason == "k=4 has the lowest davies_bouldin (0.2)"


def test_an_undefined_score_gives_no_clear_k():
    assert choose(ROWS, "stability").k is None


@pytest.mark.parametrize(("by", "message"), [("f1", "needs the rows' classes"), ("tp", "not by 'tp'")])
def test_a_score_that_cannot_choose_is_refused(by, message):
    with pytest.raises(InputError, match=message):
        choose(ROWS, by)


@pytest.mark.parametrize(("k", "levels"), [(4, [4, 60]), (80, [5, 80]), (12, [12, 60]), (None, [])])
def test_a_choice_by_a_score_keeps_the_automatic_level_that_is_farthest_from_it(k, levels):
    assert Choice(k, "f1", "").beside(Choice(60, "auto", "", other_level=5)).levels == levels


def test_a_near_automatic_choice_is_no_other_level():
    assert Choice(4, "f1", "").beside(Choice(6, "auto", "")).levels == [4]


@pytest.mark.parametrize(
    ("by", "best", "advised"), [("f1", 0.9, True), ("f1", 1, False), ("calinski_harabasz", 9, True)]
)
def test_a_larger_k_is_advised_only_if_it_could_score_higher(by, best, advised):
    assert ("try larger k" in choose([{"k": 2, by: 0.5}, {"k": 3, by: best}], by).reason) == advised


def test_the_other_level_is_not_a_candidate_too():
    assert Choice(4, "f1", "", (5, 8)).beside(Choice(8, "auto", "")).candidates == (5,)
