"""Explaining with words: the terms of texts that were clustered by their vectors, and each cluster's typical texts."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kmbackend.dataset import numbered
from kmbackend.errors import InputError
from kmbackend.features.preparation import prepare
from kmbackend.features.terms import TextOptions
from kmbackend.report.explanations.tallies import lowest

SAMPLE = 50_000
"""Terms are counted in this many texts, and in each cluster's candidates."""
MOST_CHARACTERS = 5_000  # of each
NEAREST = 1_000
CANDIDATES = 12
"""For each typical text that is wanted."""
ENOUGH_TERMS = 4
"""A text with fewer says little."""


def candidates(labels: np.ndarray, sizes: np.ndarray, remoteness: Callable[..., Any], count: int) -> list[np.ndarray]:
    """For each cluster, rows from the half that is nearer the center, the nearest first, and more densely there."""
    pools = []
    for nearest, size in zip(lowest(labels, len(sizes), remoteness, max(NEAREST, count)), sizes.tolist(), strict=True):
        reach = min(len(nearest), max(size // 2, 2 * count))
        places = np.arange(min(reach, CANDIDATES * max(count, 1)))
        places += ((reach - len(places)) * (places / max(len(places), 1)) ** 2).astype(int)
        pools.append(np.array(nearest, int)[places])
    return pools


def count_terms(
    texts: Sequence[str], labels: np.ndarray, pools: list[np.ndarray], options: TextOptions | None
) -> tuple[np.ndarray, Any, Sequence[str] | None]:
    """The rows that were looked at, in order, their weighted terms, and the terms' names."""
    texts = texts if isinstance(texts, list) else list(texts)  # a Series would go by its index
    sample = np.random.default_rng(0).choice(len(texts), min(len(texts), SAMPLE), replace=False)
    rows = np.union1d(sample, np.concatenate(pools))
    rows = rows[labels[rows] >= 0]
    with suppress(InputError):
        words = prepare(numbered([_opening(texts[row]) for row in rows.tolist()], "text"), text=options)
        return rows, words.rows, words.names
    return rows, np.zeros((len(rows), 1)), None  # no term is usable, so nothing sets any cluster apart


def varied(terms: Any, count: int) -> list[int]:
    """The places of `count` candidates, given their terms: near the center, with enough to say, and unlike each other.

    This is maximal marginal relevance (Carbonell and Goldstein, 1998), as a product.
    """
    n = terms.shape[0]
    if n <= count:
        return list(range(n))
    overlap = (terms @ terms.T).toarray()
    lengths = np.sqrt(np.maximum(overlap.diagonal(), np.finfo(np.float32).tiny))
    novelty = np.maximum(1 - overlap / lengths / lengths[:, None], 1e-3)
    merit = np.linspace(1, 0.5, n) * np.clip(np.diff(terms.indptr), 0.1, ENOUGH_TERMS)
    score = merit
    chosen = []
    for _ in range(count):
        chosen.append(int(np.argmax(score)))
        score = np.minimum(score, merit * novelty[chosen[-1]])
        score[chosen[-1]] = -1
    return sorted(chosen)


def _opening(text: Any) -> str:
    text = text if isinstance(text, str) else ""  # a frame's gap
    return text if len(text) <= MOST_CHARACTERS else text[:MOST_CHARACTERS].rsplit(" ", 1)[0]
