"""A cluster's telling terms as the phrases that its texts use: "top up", and not "up, top"."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile

import numpy as np

from kmbackend.features import english
from kmbackend.features.markup import plain_text

MOST_TEXTS = 10_000  # that are looked at, in all
TEXTS_A_CLUSTER = 40
MOST_CHARACTERS = 1500  # of each
LONGEST = 3  # words
STEM = 4  # letters
TOGETHER = 0.5
"""Two terms are a phrase if they are neighbours in this share of the texts that hold the rarer one."""
COMMON = 0.15
"""They must also be neighbours in this share of all the cluster's texts."""
_WORD = re.compile(r"\w{2,}|[.,;:!?]")
_SAYS_LITTLE = re.compile(r"no|not|cannot|never|up|down|out|off|back|over|\d+")


def sample_words(texts: Sequence[str], labels: np.ndarray, k: int) -> list[list[list[str]]]:
    """For each cluster, the words of some of its texts. Without stop words, "verify my identity" is a phrase."""
    empty = english.stop_words()
    samples: list[list[list[str]]] = [[] for _ in range(k)]
    for row in np.random.default_rng(0).choice(len(labels), min(len(labels), MOST_TEXTS), replace=False).tolist():
        if labels[row] >= 0 and len(samples[labels[row]]) < TEXTS_A_CLUSTER:
            text = plain_text(texts[row][:MOST_CHARACTERS]).lower().replace("\u2019", "'")
            text = english.without_contractions(text)
            samples[labels[row]].append([word for word in _WORD.findall(text) if word not in empty])
    return samples


def phrases(terms: Sequence[str], texts: Sequence[Sequence[str]]) -> list[str]:
    """The terms in their order, each said once, and joined where the texts join them.

    A word that says little alone, such as "not", comes last unless it is in a phrase.
    """
    kept = _without_repeats(terms)
    chains = [[term] for term in kept]
    for first, second in _neighbours(terms, kept, texts):
        before = next((chain for chain in chains if chain[-1] == first), None)
        after = next((chain for chain in chains if chain[0] == second), None)
        if before and after and before is not after and len(before + after) <= LONGEST:
            earlier, later = sorted([chains.index(before), chains.index(after)])
            chains[earlier] = before + after
            del chains[later]
    return sorted(map(" ".join, chains), key=lambda phrase: bool(_SAYS_LITTLE.fullmatch(phrase)))


def _without_repeats(terms: Sequence[str]) -> list[str]:
    """A term of several words replaces them, and "cards" does not follow "card"."""
    kept: list[str] = []
    for term in terms:
        if not any(_covers(other, term) for other in kept):
            covered = [at for at, other in enumerate(kept) if _covers(term, other)]
            kept = [other for at, other in enumerate(kept) if at not in covered]
            kept.insert(min(covered, default=len(kept)), term)
    return kept


def _neighbours(terms: Sequence[str], kept: list[str], texts: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
    """The pairs of kept terms that are phrases, the commonest first."""
    if not texts:
        return []
    forms = {term: other for other in kept for term in terms if _same_word(term, other)}
    alone: Counter[str | None] = Counter()
    together: Counter[tuple[str, str]] = Counter()
    for words in texts:
        found = list(map(forms.get, words))
        alone.update(set(found))
        together.update({(first, second) for first, second in pairwise(found) if first and second})
    least = max(2, COMMON * len(texts))
    pairs = [pair for pair, n in together.items() if n >= max(least, TOGETHER * min(alone[pair[0]], alone[pair[1]]))]
    return sorted(pairs, key=lambda pair: (-together[pair], pair))


def _covers(phrase: str, term: str) -> bool:
    return all(any(_same_word(word, other) for other in phrase.split()) for word in term.split())


def _same_word(first: str, second: str) -> bool:
    """Whether they differ only by a short ending."""
    if first == second or first[:2] != second[:2] or not (first.isalpha() and second.isalpha()):
        return first == second
    shorter, longer = sorted([first, second], key=len)
    shared = len(list(takewhile(bool, map(str.__eq__, first, second))))
    return longer == f"{shorter}s" or (shared >= max(STEM, len(shorter) - 1) and len(longer) - shared <= 3)
