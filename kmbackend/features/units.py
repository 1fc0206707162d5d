"""Whether a table's columns are in different units, judged from their names and from a sample of rows."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kmbackend.dataset import name_key

SAMPLE_ROWS = 4096
SAMPLE_VALUES = 1 << 19
PLAIN_RATIO = 5.5
"""A column that varies this many times as much as another has 30 times its say in the distances."""
MIXED_RATIO = 3
"""The same, where the columns are also unlike in another way."""
EXTREME_RATIO = 100
WIDE = 100
"""More columns than this are nearly always one kind of measurement: pixels, genes, words, wavelengths."""

_ONE_SPACE = re.compile(
    r"(pc|pca|comp|component|dim|dimension|emb|embed|embedding|vec|umap|t-?sne|svd|pixel|pix|px)[ _.-]*\d+([ _x]\d+)?"
    r"|(.*[ _.])?(lat|latitude|lon|lng|long|longitude|easting|northing)"
)
_AXIS = re.compile(r"(.*[ _.])?[xyz]")
_UNIT = re.compile(r"[(\[]([^()\[\]]+)[)\]]$|[ _.](mm|cm|m|km|ft|mg|g|kg|lbs?|ms|ml|usd|eur|gbp|pct|percent|ppm)$")


def in_different_units(rows: Any, names: Sequence[str] | None) -> bool:
    """Whether a few columns would decide the clusters only because their numbers are larger."""
    n, width = rows.shape
    size = min(n, SAMPLE_ROWS, max(SAMPLE_VALUES // width, 64))
    # Rows at a fixed step could all come from one group.
    chosen = np.sort(np.random.default_rng(0).choice(n, size, replace=False))
    sample = np.sort(np.asarray(rows[chosen], np.float64), axis=0)
    with np.errstate(all="ignore"):
        columns = _Spreads(sample)
        keys = [name_key(names[i]) if names else "" for i in columns.varying.tolist()]
        if len(keys) < 2 or not _are_unlike(columns, keys):
            return False
        return not (_are_shares(rows[chosen[:200]]) or _spread_by_groups(columns))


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
    if all(map(_AXIS.fullmatch, keys)) and not extreme:
        return False
    numbered = len({re.sub(r"\d+", "", key) for key in keys}) == 1
    if len(keys) > WIDE:
        return not numbered and bool(np.sort(deviation**2)[-3:].sum() > 0.9 * (deviation**2).sum())
    if numbered and _are_embeddings(columns):
        return False
    if extreme and not numbered:
        return True
    mixed = len(units - {None}) > 1 or len(set(columns.whole)) > 1 or len(set(columns.flag)) > 1
    # The extents spare pixels near a border, which seldom change but have the range of the others.
    ratio = MIXED_RATIO if mixed else PLAIN_RATIO
    return _top_to_bottom(deviation) >= ratio and _top_to_bottom(extent) >= 0.7 * ratio


def _top_to_bottom(spreads: np.ndarray) -> float:
    return float(spreads.max() / np.quantile(spreads, 0.25, method="lower"))


def _are_embeddings(columns: _Spreads) -> bool:
    """Values of both signs, in columns that are alike but for a few, or that shrink as principal components do."""
    deviation = columns.deviation
    if len(deviation) < 5 or np.mean((columns.low < 0) & (columns.high > 0)) < 0.8:
        return False
    low, high = np.quantile(deviation, [0.1, 0.85])
    return bool((len(deviation) >= 16 and high < 3 * low) or (deviation[1:] < 1.1 * deviation[:-1]).all())


def _are_shares(rows: np.ndarray) -> bool:
    """Whether each row adds up to 1, or to 100%."""
    totals = rows.sum(axis=1)
    totals = totals[totals == totals]
    return bool(len(totals)) and any(np.allclose(totals, whole, rtol=0.03, atol=0) for whole in (1, 100))


def _spread_by_groups(columns: _Spreads) -> bool:
    """Whether the wide columns are wide only because groups lie far apart in them. Scaling would blur those groups.

    Within a group, such a column varies about as much as the narrow ones do.
    """
    narrow = float(np.quantile(columns.deviation, 0.25, method="lower"))
    for values in columns.values.T[columns.deviation >= MIXED_RATIO * narrow]:
        values = values[values == values]
        pieces = np.split(values, np.flatnonzero(np.diff(values) > 1.5 * narrow) + 1)
        groups = [piece for piece in pieces if len(piece) >= max(5, len(values) / 50)]
        if len(groups) < 2 or sum(map(len, groups)) < 0.9 * len(values):
            return False
        if not narrow / 2 < np.median([group.std() for group in groups]) < 2 * narrow:
            return False
    return not columns.flag.any()
