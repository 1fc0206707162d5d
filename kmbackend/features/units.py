"""Whether a table's columns are in different units, judged from their names and from a sample of rows."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kmbackend.dataset import name_key
from kmbackend.features.groups import Groups, find_groups

SAMPLE_ROWS = 4096
SAMPLE_VALUES = 1 << 19
PLAIN_RATIO = 5.5
"""A column that varies this many times as much as another has 30 times its say in the distances."""
MIXED_RATIO = 3
"""The same, where the columns are also unlike in another way."""
PLANE_RATIO = 20
"""The same for two nameless columns, which may be points of a plane that a long shape stretches."""
EXTREME_RATIO = 100
"""The same for columns that are named as axes. Ground is far wider than it is high."""
WIDE = 100
"""More columns than this are nearly always one kind of measurement: pixels, genes, words, wavelengths."""
SERIES = 12
"""This many columns, each within `SERIES_STEP` of the next in size, follow one quantity through time or a spectrum."""
SERIES_STEP = 2
GROUPED_DEVIATION = 2
FLAG_STEP = 3
"""The farthest that a scaled 1 lies from a 0. At unit variance, a flag that 1% of rows have would put them 10 apart."""

_ONE_SPACE = re.compile(
    r"(pc|pca|comp|component|dim|dimension|emb|embed|embedding|vec|umap|t-?sne|svd|pixel|pix|px)[ _.-]*\d+([ _x]\d+)?"
    r"|((.*[ _.])?(lat|lon|lng|long)|.*(latitude|longitude|easting|northing))([ _.]\(?(deg|degrees|dd)\)?)?"
)
_AXIS = re.compile(r"(.*[ _.])?[xyz]")
_UNIT = re.compile(r"[(\[]([^()\[\]]+)[)\]]$|[ _.](mm|cm|m|km|ft|mg|g|kg|lbs?|ms|ml|usd|eur|gbp|pct|percent|ppm)$")


def judge_units(rows: Any, names: Sequence[str] | None) -> np.ndarray | None:
    """The deviation that each column should be scaled to, if a few would decide the clusters by their units alone.

    It is 1, or `GROUPED_DEVIATION` for a column that falls into clear groups, which another column confirms. Its
    deviation is mostly the distance between them, so dividing by all of it would let mere noise outvote the groups.
    It is less for a column that says little about most rows.
    """
    n, width = rows.shape
    size = min(n, SAMPLE_ROWS, max(SAMPLE_VALUES // width, 64))
    # Rows at a fixed step could all come from one group.
    chosen = np.sort(np.random.default_rng(0).choice(n, size, replace=False))
    sample = np.asarray(rows[chosen], np.float64)
    with np.errstate(all="ignore"):
        columns = _Spreads(np.sort(sample, axis=0))
        keys = [name_key(names[i]) if names else "" for i in columns.varying.tolist()]
        if len(keys) < 2 or not _are_unlike(columns, keys) or _are_shares(sample):
            return None
        groups = [find_groups(values) for values in columns.values.T] if len(keys) <= WIDE else []
        if _wide_only_by_groups(columns, groups):
            return None
        targets = np.ones(width)
        for own, column in zip(groups, columns.varying.tolist(), strict=False):
            if own is not None and own.show_in(
                sample[:, column], sample[:, columns.varying[columns.varying != column]]
            ):
                targets[column] = GROUPED_DEVIATION
    return targets * _shrinkage(sample)


def _shrinkage(sample: np.ndarray) -> np.ndarray:
    """Below 1 for a rare flag, and for a column of more gaps than numbers. Either would take clusters for itself."""
    filled = np.maximum(np.count_nonzero(sample == sample, axis=0), 1)
    ones = np.count_nonzero(sample == 1, axis=0)
    zeros = np.count_nonzero(sample == 0, axis=0)
    # A flag that the sample shows no change in may still change in other rows.
    deviation = np.sqrt(np.maximum(ones, 1) * np.maximum(zeros, 1)) / filled
    rarity = np.where(ones + zeros == filled, np.minimum(FLAG_STEP * deviation, 1), 1)
    return np.asarray(rarity * np.sqrt(np.minimum(2 * filled / len(sample), 1)))


class _Spreads:
    """The columns that vary, of a sample in which each column is sorted. A stray value counts for little."""

    def __init__(self, ordered: np.ndarray) -> None:
        filled = np.count_nonzero(ordered == ordered, axis=0)
        strays = filled // 200
        low, high = np.take_along_axis(ordered, np.stack([strays, filled - 1 - strays]), axis=0)
        (self.varying,) = np.nonzero(high > low)
        self.low = low[self.varying]
        self.high = high[self.varying]
        self.values = np.clip(ordered[:, self.varying], self.low, self.high)
        self.deviation = np.nanstd(self.values, axis=0)
        self.whole = ~(self.values % 1 > 0).any(axis=0)
        self.flag = self.whole & (self.low == 0) & (self.high == 1)


def _are_unlike(columns: _Spreads, keys: list[str]) -> bool:
    deviation = columns.deviation
    extent = columns.high - columns.low
    units = {match[1] or match[2] if (match := _UNIT.search(key)) else None for key in keys}
    if (len(units) == 1 and None not in units) or all(map(_ONE_SPACE.fullmatch, keys)):
        return False
    extreme = bool(extent.max() >= EXTREME_RATIO * extent.min())
    numbered = len({re.sub(r"\d+", "", key) for key in keys}) == 1
    if len(keys) > WIDE:
        ruled = np.sort(deviation**2)[-3:].sum() > 0.9 * (deviation**2).sum()
        counts_and_fractions = 0.1 <= columns.whole.mean() <= 0.9
        return not numbered and bool(ruled or (extreme and counts_and_fractions))
    if _are_a_series(columns) or (numbered and (_are_embeddings(columns) or _are_pixels(columns))):
        return False
    if extreme and not numbered:
        return True
    mixed = len(units - {None}) > 1 or len(set(columns.whole)) > 1 or len(set(columns.flag)) > 1
    if mixed:
        ratio: float = MIXED_RATIO
    elif all(map(_AXIS.fullmatch, keys)):
        ratio = EXTREME_RATIO
    else:
        ratio = PLANE_RATIO if numbered and len(keys) == 2 else PLAIN_RATIO
    # The extents spare pixels near a border, which seldom change but have the range of the others.
    return _top_to_bottom(deviation) >= ratio and _top_to_bottom(extent) >= 0.7 * ratio


def _top_to_bottom(spreads: np.ndarray) -> float:
    return float(spreads.max() / np.quantile(spreads, 0.25, method="lower"))


def _are_a_series(columns: _Spreads) -> bool:
    steps = np.abs(np.diff(np.log(columns.deviation)))
    return len(columns.deviation) >= SERIES and len(set(columns.whole)) == 1 and steps.max() < np.log(SERIES_STEP)


def _are_embeddings(columns: _Spreads) -> bool:
    """Values of both signs, in columns that are alike but for a few, or that shrink as principal components do."""
    deviation = columns.deviation
    if len(deviation) < 5 or np.mean((columns.low < 0) & (columns.high > 0)) < 0.8:
        return False
    low, high = np.quantile(deviation, [0.1, 0.85])
    return bool((len(deviation) >= 16 and high < 3 * low) or np.mean(deviation[1:] < 1.1 * deviation[:-1]) >= 0.9)


def _are_pixels(columns: _Spreads) -> bool:
    """Many bytes or fractions of 1, of which a good part take most of the range."""
    brightest = columns.high.max()
    fit = columns.low.min() >= 0 and brightest <= (255 if columns.whole.all() else 1)
    return bool(fit and len(columns.high) >= 16 and np.mean(columns.high > brightest / 2) >= 0.2)


def _are_shares(rows: np.ndarray) -> bool:
    """Whether each row adds up to 1, or to 100%."""
    totals = rows.sum(axis=1)
    totals = totals[totals == totals]
    return bool(len(totals)) and any(np.allclose(totals, whole, rtol=0.03, atol=0) for whole in (1, 100))


def _wide_only_by_groups(columns: _Spreads, groups: list[Groups | None]) -> bool:
    """Whether one of the widest columns, within its groups, varies about as much as the narrow ones do."""
    narrow = np.quantile(columns.deviation, 0.25, method="lower")
    widest = [own for own, wide in zip(groups, columns.deviation > columns.deviation.max() / 2, strict=False) if wide]
    alike = any(own is not None and narrow / 2 < own.deviation < 2 * narrow for own in widest)
    return alike and not columns.flag.any()
