"""Choosing k from a sweep's scores."""

from dataclasses import dataclass, replace
from typing import Any

from kmbackend.errors import InputError
from kmbackend.evaluation.external import EXTERNAL_SCORES, PAIR_COUNTS
from kmbackend.evaluation.internal import INTERNAL_SCORES
from kmbackend.glossary import UNBOUNDED

CHOOSABLE = (*(name for name in EXTERNAL_SCORES if name not in PAIR_COUNTS), *INTERNAL_SCORES, "stability")
LOWER_IS_BETTER = ("davies_bouldin",)
PERFECT = 1 - 1e-12  # the best that a bounded score can be, but for rounding
OTHER_CANDIDATES = 3
LEVELS_APART = 2  # a fine level has at least this many times the clusters of a broad one


@dataclass(frozen=True)
class Choice:
    """A suggested k, or None if none stands out."""

    k: int | None
    by: str  # a score's name, or "auto" for the rule that needs no classes
    reason: str  # one line
    candidates: tuple[int, ...] = ()  # other values worth a look, best first
    other_level: int | None = None  # a much broader or finer k that is worth reading too
    at_edge: bool = False  # of the range that was tried, so that a k beyond it may be better

    @property
    def levels(self) -> list[int]:
        return sorted(k for k in (self.k, self.other_level) if k is not None)

    def within(self, tried: list[int]) -> "Choice":
        """This choice, saying so if it lies at an edge of the range that was tried."""
        if len(tried) > 1 and self.k == max(tried):
            return replace(self, reason=f"{self.reason}; it is the largest tried, so try larger k", at_edge=True)
        if len(tried) > 1 and self.k == min(tried) > 2:
            return replace(self, reason=f"{self.reason}; it is the smallest tried", at_edge=True)
        return self

    def beside(self, automatic: "Choice") -> "Choice":
        """This choice, with whichever of the automatic levels is farthest from it, if that is a level apart."""
        if (k := self.k) is None:
            return self
        ratios = {level: max(level / k, k / level) for level in automatic.levels}
        apart = [level for level in ratios if ratios[level] >= LEVELS_APART]
        return self.paired(max(apart, key=ratios.__getitem__, default=None))

    def paired(self, other_level: int | None) -> "Choice":
        """This choice with another level, which is then no mere candidate."""
        return replace(self, other_level=other_level, candidates=tuple(k for k in self.candidates if k != other_level))


def choose(rows: list[dict[str, Any]], by: str) -> Choice:
    """The best k by one score, the smallest among equals."""
    if by not in CHOOSABLE:
        raise InputError(f"k can be chosen by auto, {', '.join(CHOOSABLE)}, not by {by!r}")
    if by not in rows[0]:
        raise InputError(f"choosing k by {by} needs the rows' classes")
    sign, word = (1, "lowest") if by in LOWER_IS_BETTER else (-1, "highest")
    ranked = sorted((row for row in rows if row[by] is not None), key=lambda row: (sign * row[by], row["k"]))
    if not ranked:
        return Choice(None, by, f"no clear k: {by} is undefined for every k that was tried")
    best, *others = ranked[: 1 + OTHER_CANDIDATES]
    choice = Choice(best["k"], by, f"k={best['k']} has the {word} {by} ({best[by]:.4g})", tuple(r["k"] for r in others))
    perfect = by not in UNBOUNDED and best[by] >= PERFECT
    return choice if perfect else choice.within([row["k"] for row in rows])
