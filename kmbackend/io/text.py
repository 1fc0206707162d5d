"""Raw text to term counts."""

import re
import runpy
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import count, filterfalse
from pathlib import Path
from typing import Any

import numpy as np

from kmbackend.errors import InputError
from kmbackend.io.file import File, PathLike
from kmbackend.io.transforms import selected

FEW_DOCUMENTS = 20
"""Below this, terms that occur in only one document are kept by default: little else would be left."""

# Two or more letters or digits. \w alone would break words at the vowel signs of Indic scripts, Arabic and Hebrew.
_TOKEN = re.compile(r"[\w\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff]{2,}")
# In ASCII, splitting after this translation finds the same words far sooner, and also those of one letter.
_ASCII_WORDS = "".join(letter.lower() if _TOKEN.match(2 * letter) else " " for letter in map(chr, range(128)))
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
    words = {token for word in options.stop_words for token in _TOKEN.findall(_normalised(word))}
    words |= _english_stop_words() if options.english else set()
    return replace(options, stop_words=tuple(sorted(words)), english=False)


def learn_terms(texts: Sequence[str], options: TextOptions) -> tuple[Any, list[str]]:
    """The counts, and the terms that they are of in alphabetical order, for `settled` options."""
    n = len(texts)
    least = (1 if n < FEW_DOCUMENTS else 2) if options.min_df is None else options.min_df
    least, most = least * n if least < 1 else least, options.max_df * n if options.max_df <= 1 else options.max_df
    least, most = max(1, np.ceil(least - 1e-9)), max(1, np.floor(most + 1e-9))
    seen, codes, lengths = _occurrences(texts, options)
    terms = sorted(seen[code] for code in np.flatnonzero(np.bincount(codes) >= least).tolist())
    counts = _counts(seen, codes, lengths, terms)
    documents = np.bincount(counts.indices)
    if not len(kept := np.flatnonzero((least <= documents) & (documents <= most))):
        raise InputError(
            f"the {n:,} documents hold no usable terms; see --text-column, --min-df, --max-df and --stop-words"
        )
    return _weighted(selected(counts, kept), options), [terms[column] for column in kept.tolist()]


def count_terms(texts: Sequence[str], options: TextOptions, terms: Sequence[str]) -> Any:
    """The counts of known terms."""
    return _weighted(_counts(*_occurrences(texts, options), terms), options)


def _english_stop_words() -> frozenset[str]:
    """scikit-learn's list, straight from its file: to import the package takes longer than most jobs."""
    spec = find_spec("sklearn")
    path = Path((spec and spec.origin) or "").parent / "feature_extraction" / "_stop_words.py"
    if path.is_absolute() and path.is_file():
        return runpy.run_path(str(path))["ENGLISH_STOP_WORDS"]
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return ENGLISH_STOP_WORDS


def _occurrences(texts: Sequence[str], options: TextOptions) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The distinct terms; each term of each text, as an index into them; and how many terms each text has."""
    is_skipped = {*options.stop_words, *_ASCII_WORDS}.__contains__
    seen: dict[str, int] = defaultdict(count().__next__)
    codes, lengths = array("i"), array("q")
    for text in texts:
        words = text.translate(_ASCII_WORDS).split() if text.isascii() else _TOKEN.findall(_normalised(text))
        terms = words = list(filterfalse(is_skipped, words))
        for size in range(2, options.ngrams + 1):
            terms = [*terms, *map(" ".join, zip(*(words[first:] for first in range(size)), strict=False))]
        codes.fromlist(list(map(seen.__getitem__, terms)))
        lengths.append(len(terms))
    return list(seen), np.asarray(codes), np.asarray(lengths)


def _counts(seen: list[str], codes: np.ndarray, lengths: np.ndarray, terms: Sequence[str]) -> Any:
    """The occurrences as a matrix with a column for each of `terms`."""
    from kmbackend.io.sparse import from_rows

    column = dict(zip(terms, count()))
    columns = np.array([column.get(term, -1) for term in seen], np.int32)[codes]
    # An unknown term is a zero in the first column, which is not stored.
    return from_rows((columns >= 0).astype(np.float64), columns.clip(0), lengths, len(terms))


def _normalised(text: str) -> str:
    """Lower case in one Unicode form, with unspaced scripts cut into overlapping pairs of characters."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text).lower()
    return _UNSPACED.sub(lambda run: " ".join(["", *(run[0][i : i + 2] for i in range(len(run[0]) - 1)), ""]), text)


def _weighted(counts: Any, options: TextOptions) -> Any:
    if options.sublinear:
        counts.data = 1 + np.log(counts.data)
    return counts
