"""Raw text to term counts."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kmbackend.errors import InputError
from kmbackend.io.file import File, PathLike

FEW_DOCUMENTS = 20
"""Below this, terms that occur in only one document are kept by default: little else would be left."""

# Two or more letters or digits. \w alone would break words at the vowel signs of Indic scripts, Arabic and Hebrew.
_TOKEN = re.compile(r"[\w\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff]{2,}")
# Thai, Japanese and Chinese put no spaces between words.
_UNSPACED = re.compile(r"[\u0e01-\u0e4e\u3041-\u30fa\u30fc\u3400-\u9fff]{2,}")


@dataclass(frozen=True)
class TextOptions:
    """How text becomes terms."""

    stop_words: tuple[str, ...] = ()
    """Words to leave out, besides the English ones."""
    english: bool = True
    """Whether to leave out scikit-learn's English stop words."""
    min_df: float | None = None
    """Leave out terms in fewer documents than this: a count, or a share below 1. The default is 2."""
    max_df: float = 1.0
    """Leave out terms in more documents than this: a share up to 1, or a count above it."""
    ngrams: int = 1
    """The most words in one term."""
    sublinear: bool = True
    """Whether a count c becomes 1 + ln c."""

    def __post_init__(self) -> None:
        if not 1 <= self.ngrams <= 5:
            raise InputError(f"--ngrams must be from 1 to 5, not {self.ngrams}")
        if not self.max_df > 0 or not (self.min_df or 0) >= 0:
            raise InputError("--max-df must be above 0, and --min-df must not be below it")


def read_stop_words(path: PathLike, encoding: str | None = None) -> tuple[str, ...]:
    """The words in a file, parted by white space or commas. ``#`` starts a comment."""
    lines = File(path, encoding).lines()
    return tuple(word for line in lines for word in line.partition("#")[0].replace(",", " ").split())


def count_words(text: str) -> int:
    """Roughly: in a script without spaces, two characters count as a word."""
    return len(text.split()) + sum(map(len, _UNSPACED.findall(text))) // 2


def settled(options: TextOptions) -> TextOptions:
    """The options with every stop word spelled out, so that a model does not depend on a library's list."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    words = {token for word in options.stop_words for token in _TOKEN.findall(_normalised(word))}
    words |= ENGLISH_STOP_WORDS if options.english else set()
    return replace(options, stop_words=tuple(sorted(words)), english=False)


def learn_terms(texts: Sequence[str], options: TextOptions) -> tuple[Any, list[str]]:
    """The counts, and the terms that they are of in alphabetical order, for `settled` options."""
    n = len(texts)
    least = (1 if n < FEW_DOCUMENTS else 2) if options.min_df is None else options.min_df
    least = least * n if least < 1 else least
    most = options.max_df * n if options.max_df <= 1 else options.max_df
    vectorizer = _vectorizer(
        options, min_df=max(1, int(np.ceil(min(least, n + 1) - 1e-9))), max_df=max(1, int(min(most, n) + 1e-9))
    )
    try:
        counts = vectorizer.fit_transform(texts)
    except ValueError as error:
        raise InputError(
            f"the {n:,} documents hold no usable terms; see --text-column, --min-df, --max-df and --stop-words"
        ) from error
    return _weighted(counts, options), vectorizer.get_feature_names_out().tolist()


def count_terms(texts: Sequence[str], options: TextOptions, terms: Sequence[str]) -> Any:
    """The counts of known terms."""
    return _weighted(_vectorizer(options, vocabulary=terms).transform(texts), options)


def _vectorizer(options: TextOptions, **limits: Any) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(
        preprocessor=_normalised,
        lowercase=False,
        token_pattern=_TOKEN.pattern,
        stop_words=list(options.stop_words),
        ngram_range=(1, options.ngrams),
        **limits,
    )


def _normalised(text: str) -> str:
    """Lower case in one Unicode form, with unspaced scripts cut into overlapping pairs of characters."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text).lower()
    return _UNSPACED.sub(lambda run: " ".join(["", *(run[0][i : i + 2] for i in range(len(run[0]) - 1)), ""]), text)


def _weighted(counts: Any, options: TextOptions) -> Any:
    from kmbackend.io.sparse import canonical

    rows = canonical(counts)
    if options.sublinear:
        rows.data = 1 + np.log(rows.data)
    return rows
