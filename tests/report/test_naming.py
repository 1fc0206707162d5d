import numpy as np

from kmbackend.report.explanations import Cluster, Feature
from kmbackend.report.naming import by_columns, by_terms, distinct_names


def named(options, *features, given=None):
    clusters = [Cluster(c, 1, 0.1, 1.0, None, tuple(own), ()) for c, own in enumerate(features)]
    return distinct_names(clusters, options, given or {})


def by_words(*lists, given=None):
    features = [[Feature(term, 0, 1, 0) for term in terms.split(",") if term] for terms in lists]
    return named(by_terms(lambda feature: feature.name), *features, given=given)


def test_a_word_is_not_said_twice():
    assert by_words("card,cards,top,top up,fee,fees", "charge,charged,pin,ping,plan") == [
        "card, top up, fee",
        "charge, pin, ping",
    ]


def test_names_that_would_be_alike_are_told_apart():
    assert by_words("a,b,c,d", "c,b,a,e", "x", "x", "") == ["a, b, c, d", "c, b, a, e", "x (2)", "x (3)", "Cluster 4"]
    assert by_words("a,b,c,d", "x", "y", given={1: "a, b, c", 2: "a, b, c"}) == ["a, b, c, d", "a, b, c", "a, b, c"]


def test_columns_are_high_or_low_only_if_they_differ_much():
    options = by_columns(lambda feature: feature.name, np.array([10.0]))
    ages = [[Feature("age", 0, mean, 40)] for mean in (20, 41, 60, 80)]
    assert named(options, *ages) == ["low age", "near the average", "age 60.0", "age 80.0"]
