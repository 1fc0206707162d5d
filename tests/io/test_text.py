import random

import numpy as np
import pytest
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from kmbackend.io import TextOptions, text

WORDS = [
    "The",
    "a",
    "I",
    "fox",
    "FOX",
    "red_fox",
    "x9",
    "don't",
    "e-mail",
    "\x1f",
    "Éclair",
    "ﬁn",
    "é",
    "包裹没到",
    "हिंदी",
    "42",
]


@pytest.mark.parametrize("seed", range(12))
def test_counts_are_those_of_scikit_learn(seed):
    rng = random.Random(seed)
    known, new = (
        [" ".join(rng.choices(WORDS[: rng.choice([10, 16])], k=rng.randrange(8))) for _ in range(40)] for _ in "ab"
    )
    least, most, ngrams = rng.choice([1, 2, 3]), rng.choice([8, 40]), 1 + seed % 3
    options = text.settled(TextOptions(("X9",), min_df=least, max_df=most, ngrams=ngrams, sublinear=False))
    oracle = CountVectorizer(
        preprocessor=text._normalised,
        token_pattern=text._TOKEN.pattern,
        stop_words=[*ENGLISH_STOP_WORDS, "x9"],
        min_df=least,
        max_df=most,
        ngram_range=(1, ngrams),
    )
    counts, terms = text.learn_terms(known, options)
    np.testing.assert_array_equal(counts.toarray(), oracle.fit_transform(known).toarray())
    assert terms == oracle.get_feature_names_out().tolist()
    for texts in new, ["", "unheard"]:
        found, wanted = text.count_terms(texts, options, terms), oracle.transform(texts)
        np.testing.assert_array_equal(found.toarray(), wanted.toarray())
        assert found.nnz == wanted.nnz


@pytest.mark.parametrize("file_found", [True, False])
def test_the_english_stop_words_are_those_of_scikit_learn(monkeypatch, file_found):
    if not file_found:
        monkeypatch.setattr(text, "find_spec", lambda name: None)
    assert set(text.settled(TextOptions()).stop_words) == ENGLISH_STOP_WORDS
