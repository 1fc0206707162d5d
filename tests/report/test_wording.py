import math

import pytest

from kmbackend.report.explanations import Feature
from kmbackend.report.wording import contrast, excerpt, number, percent, printable, score


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("[red]=1+1 $x$ é 日本", "[red]=1+1 $x$ é 日本"),
        ("\x1b[2J\r\x9b", r"\x1b[2J\r\x9b"),
        ("\u202e\ud800", r"\u202e\ud800"),
    ],
)
def test_printable(text, shown):
    assert printable(text) == shown


def test_an_excerpt_says_when_it_is_cut():
    assert excerpt("  one\n\ttwo ", 7) == "one two"
    assert excerpt("one two three", 10) == "one two..."
    assert excerpt("one two three", 12) == "one two..."
    assert excerpt("onetwothree", 10) == "onetwot..."
    assert excerpt("one" + " " * 100 + "two", 10) == "one..."


@pytest.mark.parametrize(
    ("value", "shown"),
    [(None, "-"), (0.0, "0"), (0.5, "0.5000"), (1234567.8, "1,234,568"), (4.0013e-8, "4.001e-08"), (math.inf, "inf")],
)
def test_number(value, shown):
    assert number(value) == shown


def test_rounding_does_not_mislead():
    assert score("ari", -5e-6) == "0.000"
    assert score("tp", 4_999_900_000) == "4,999,900,000"
    assert [percent(share) for share in (0, 0.001, 0.999, 1)] == ["0%", "<1%", ">99%", "100%"]
    assert contrast(Feature("x", 0, 10000.125, 10001.0)) == ("10,000.12", "10,001.00")
    assert contrast(Feature("x", 0, 0.0, 0.0)) == ("0", "0")
