from pathlib import Path

import pytest

import kmbackend as kmb
from kmbackend.dataset import numbered
from kmbackend.features.markup import plain_text
from kmbackend.features.terms import Terms, TextOptions


def terms(text, **options):
    return set(Terms.learn([text], TextOptions(**options))[0].names)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I cannot top up", "cannot top up"),
        ("The interest on my bill is not the amount that was due", "interest bill not amount due"),
        ("It couldn't, WON\u2019T and can`t; we'll see, they're sure", "not cannot sure"),
        ("it didnt arrive and doesn t ring", "arrive ring"),
        ("O'Reilly's well", "reilly"),
        ("Ford couldn #39;t say  quot;yes quot; to Marks  amp; Spencer", "ford not say yes marks spencer"),
        ("quot;Yes", "yes"),
        ("caf&eacute; &#x63;at&nbsp;dog &amp;lt;b&amp;gt;bold", "café cat dog bold"),
        ('Apple &lt;A HREF="http://x.example/FullQuote.aspx?t=A"&gt;AAPL&lt;/A&gt;', "apple aapl"),
        ("<!DOCTYPE html><style>p {color: red}</style><p class=x>cat<br/>dog</p><!-- bird -->", "cat dog"),
        ("List<String> when low < high and big > small", "list string low high big small"),
        ("read https://t.example/ab12?x=1 and www.example.org today", "read today"),
        ("https://example.org/cats", "https example org cats"),
    ],
)
def test_topics_stay_and_debris_goes(text, expected):
    assert terms(text) == set(expected.split())


@pytest.mark.parametrize("text", ["R&D; AT&T", "?a=1&copy=2;", "a 15 amp; a fuse", "if x<y and a=b then c>d", "<3"])
def test_what_only_looks_like_markup_stays(text):
    assert plain_text(text) == text


@pytest.mark.parametrize("piece", ["<script>", "<!--", "<a b ", "<a b=", "&", "<style ", "<a b=c "])
def test_unclosed_markup_takes_linear_time(piece):
    """In quadratic time, this would not end."""
    assert len(plain_text(piece * 100_000 + ";")) > 100_000


def test_a_version_1_model_counts_terms_as_it_did():
    step = kmb.io.load_model(Path(__file__).parents[1] / "released/tickets.kmb").preprocessing.first
    counts = step.apply(numbered(['<a href="https://x.example/account">'], "text"), [])
    assert [step.names[i] for i in counts.indices] == ["account"]


def test_ag_news_has_no_debris(datasets):
    news = kmb.io.read(datasets / "text/ag_news_test.csv", header=False, text_column=["2", "3"])
    step, counts = Terms.learn(news.rows, TextOptions())
    assert not {"lt", "fullquote", "couldn", "quot", "href", "aspx"} & set(step.names)
    assert counts[:, [step.names.index("39")]].nnz < 20  # it is also a number
