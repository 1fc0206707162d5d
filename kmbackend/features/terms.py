"""The first step for raw text: counting its terms."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from kmbackend.dataset import Dataset
from kmbackend.errors import InputError
from kmbackend.features import english
from kmbackend.features.markup import plain_text
from kmbackend.features.step import FirstStep

FEW_DOCUMENTS = 20
"""Below this, terms that occur in only one document are kept by default: little else would be left."""

# Two or more letters or digits. \w alone would break words at the vowel signs of Indic scripts, Arabic and Hebrew.
_TOKEN = re.compile(r"[\w\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff]{2,}")
# Thai, Japanese and Chinese put no spaces between words.
_UNSPACED = re.compile(r"[\u0e01-\u0e4e\u3041-\u30fa\u30fc\u3400-\u9fff]{2,}")
_ADDRESS = re.compile(r"(?:https?://|www\.)[!-~]+")
_APOSTROPHES = "\u2019\u2018\u02bc\u00b4\x92`"


@dataclass(frozen=True)
class TextOptions:
    """How text becomes terms."""

    stop_words: tuple[str, ...] = ()
    """Words to leave out, besides the English ones."""
    english: bool = True
    """Whether to leave out English words that carry no topic."""
    min_df: float | None = None
    """Leave out terms in fewer documents than this: a count, or a share below 1. The default is 2."""
    max_df: float = 1.0
    """Leave out terms in more documents than this: a share up to 1, or a count above it."""
    ngrams: int = 1
    """The most words in one term."""
    sublinear: bool = True
    """Whether a count c becomes 1 + ln c."""
    clean: bool = True
    """Whether to leave out HTML and web addresses, and to spell out English contractions."""

    def __post_init__(self) -> None:
        if not 1 <= self.ngrams <= 5:
            raise InputError(f"--ngrams must be from 1 to 5, not {self.ngrams}")
        if not self.max_df > 0 or not (self.min_df or 0) >= 0:
            raise InputError("--max-df must be above 0, and --min-df must not be below it")


@dataclass(frozen=True, eq=False)
class Terms(FirstStep):
    """Counts the terms of a vocabulary in each document."""

    width: int
    names: Sequence[str]
    """The vocabulary, in alphabetical order."""
    options: TextOptions

    @classmethod
    def learn(cls, texts: Sequence[str], options: TextOptions) -> tuple["Terms", Any]:
        """The step, and the counts in the training documents."""
        options = _with_all_stop_words(options)
        least, most = _frequency_limits(options, len(texts))
        vectorizer = _vectorizer(options, min_df=least, max_df=most)
        try:
            counts = vectorizer.fit_transform(texts)
        except ValueError as error:
            raise InputError(
                f"the {len(texts):,} documents hold no usable terms; "
                "see --text-column, --min-df, --max-df and --stop-words"
            ) from error
        names = vectorizer.get_feature_names_out().tolist()
        return cls(len(names), names, options), _weighted(counts, options)

    def apply(self, dataset: Dataset, notes: list[str]) -> Any:
        if dataset.kind != "text":
            raise InputError(f"{dataset.name} holds numbers, but the model was fitted on text")
        counts = _vectorizer(self.options, vocabulary=self.names).transform(dataset.rows)
        return _weighted(counts, self.options)

    def stored(self) -> dict[str, Any]:
        return {"width": self.width, "names": list(self.names), "text": asdict(self.options)}


def count_words(text: str) -> int:
    """Roughly: in a script without spaces, two characters count as a word."""
    return len(text.split()) + sum(map(len, _UNSPACED.findall(text))) // 2


def _with_all_stop_words(options: TextOptions) -> TextOptions:
    """The options with every stop word spelled out, so that a model does not depend on a library's list."""
    form = _cleaned if options.clean else _normalised
    words = {token for word in options.stop_words for token in _TOKEN.findall(form(word))}
    if options.english:
        words |= english.stop_words()
    return replace(options, stop_words=tuple(sorted(words)), english=False)


def _frequency_limits(options: TextOptions, n: int) -> tuple[int, int]:
    """The fewest and the most of `n` documents in which a kept term occurs."""
    least = options.min_df
    if least is None:
        least = 1 if n < FEW_DOCUMENTS else 2
    if least < 1:
        least *= n
    most = options.max_df * n if options.max_df <= 1 else options.max_df
    return max(1, int(np.ceil(min(least, n + 1) - 1e-9))), max(1, int(min(most, n) + 1e-9))


def _vectorizer(options: TextOptions, **limits: Any) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(
        preprocessor=_cleaned if options.clean else _normalised,
        lowercase=False,
        token_pattern=_TOKEN.pattern,
        stop_words=list(options.stop_words),
        ngram_range=(1, options.ngrams),
        **limits,
    )


def _cleaned(text: str) -> str:
    text = plain_text(text)
    for mark in _APOSTROPHES:
        text = text.replace(mark, "'")
    text = english.without_contractions(_normalised(text))
    if "://" in text or "www." in text:
        return _ADDRESS.sub(" ", text).strip() or text  # a bare address is all that there is to go by
    return text


def _normalised(text: str) -> str:
    """Lower case in one Unicode form, with unspaced scripts cut into overlapping pairs of characters."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text).lower()
    return _UNSPACED.sub(lambda run: " ".join(["", *(run[0][i : i + 2] for i in range(len(run[0]) - 1)), ""]), text)


def _weighted(counts: Any, options: TextOptions) -> Any:
    from kmbackend.numerics.csr import canonical

    rows = canonical(counts)
    if options.sublinear:
        rows.data = 1 + np.log(rows.data)
    return rows
