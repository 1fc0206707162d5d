import numpy as np

from kmbackend.report.explanations import Cluster, Feature
from kmbackend.report.naming import by_columns, by_terms, distinct_names
from kmbackend.report.phrases import sample_words


def named(options, *features, given=None):
    clusters = [Cluster(c, 1, 0.1, 1.0, None, tuple(own), ()) for c, own in enumerate(features)]
    return distinct_names(clusters, options, given or {})


def by_words(*lists, given=None, samples=None):
    features = [[Feature(term, 0, 1, 0) for term in terms.split(",") if term] for terms in lists]
    return named(by_terms(lambda feature: feature.name, samples), *features, given=given)


def test_a_word_is_not_said_twice():
    assert by_words("card,cards,top,top up,fee,fees", "charge,charged,pin,ping,plan") == [
        "card, top up",
        "charge, pin, ping",
    ]


def test_terms_are_joined_as_the_texts_join_them():
    texts = ["My top-up is pending", "Why is the top up still slow? Pending!", "Pending: a top up"]
    texts += ["My card isn't working", "The card is not working", "Not good. Working on it"]
    texts += ["Not a refund", "Refund of 20, not 10", "An item from a seller"]
    samples = sample_words(texts, np.repeat(range(3), 3), 3)
    names = by_words("up,pending,top", "working,card,not", "refund,not,20,item,seller", samples=samples)
    assert names == ["top up, pending", "card not working", "refund, item, seller"]


def test_names_that_would_be_alike_are_told_apart():
    assert by_words("a,b,c,d", "c,b,a,e", "x", "x", "") == ["a, b, c, d", "c, b, a, e", "x (2)", "x (3)", "Cluster 4"]
    assert by_words("a,b,c,d", "x", "y", given={1: "a, b, c", 2: "a, b, c"}) == ["a, b, c, d", "a, b, c", "a, b, c"]


def test_columns_are_high_or_low_only_if_they_differ_much():
    options = by_columns(lambda feature: feature.name, np.array([10.0]))
    ages = [[Feature("age", 0, mean, 40)] for mean in (20, 41, 60, 80)]
    assert named(options, *ages) == ["low age", "near the average", "age near 60.0", "age near 80.0"]
