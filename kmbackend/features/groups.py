"""Whether the values of one column fall into clear groups."""

from dataclasses import dataclass

import numpy as np

CLEAR = 0.3
"""Cutting evenly spread values into m pieces leaves 1 / m**2 of their variance. Clear groups leave less than this
share of that, as normal groups do that are 7 deviations apart."""
CONFIRMING = 0.3
"""The share of another column's variance that the groups must explain, to be more than a quirk of their own."""
MOST_GROUPS = 6
FEWEST_ROWS = 40
FEWEST_VALUES = 12
"""Fewer make a scale, such as a rating, and its steps are not groups."""
QUANTILES = 200


@dataclass(frozen=True, eq=False)
class Groups:
    cuts: np.ndarray
    """The values that part them, ascending."""
    deviation: float
    """Within a group."""

    def show_in(self, values: np.ndarray, others: np.ndarray) -> bool:
        """Whether the groups of these values also differ in one of the other columns of the same rows."""
        present = values == values
        group = np.searchsorted(self.cuts, values[present])
        others = others[present]
        known = np.maximum(np.count_nonzero(others == others, axis=0), 1)
        others = np.nan_to_num(others - np.nansum(others, axis=0) / known)
        between = sum(others[group == g].sum(axis=0) ** 2 / np.count_nonzero(group == g) for g in np.unique(group))
        return bool((between > CONFIRMING * (others**2).sum(axis=0)).any())


def find_groups(ordered: np.ndarray) -> Groups | None:
    """The best cut of a sorted column, by dynamic programming, if it is clear. Each group has 5% of the values."""
    values = ordered[ordered == ordered]
    if len(values) < FEWEST_ROWS or np.count_nonzero(np.diff(values)) < FEWEST_VALUES:
        return None
    values = values[np.linspace(0, len(values) - 1, min(len(values), QUANTILES)).astype(int)]
    centered = values - values.mean()
    totals = np.pad(np.cumsum([np.ones_like(values), centered, centered**2], axis=1), [(0, 0), (1, 0)])
    sizes, sums, squares = totals[:, None, :] - totals[:, :, None]
    # costs[i, j] is the sum of squares of values[i:j] about their mean.
    costs = np.where(sizes >= len(values) / 20, np.maximum(squares - sums**2 / np.maximum(sizes, 1), 0), np.inf)
    best = [costs[0]]  # best[m - 1][j] is that of values[:j] in m pieces
    while len(best) < MOST_GROUPS:
        best.append((best[-1][:, None] + costs).min(axis=0))
    count = min(range(2, MOST_GROUPS + 1), key=lambda m: best[m - 1][-1] * m**2)
    left = best[count - 1][-1]
    if not left * count**2 < CLEAR * costs[0, -1]:
        return None
    ends = [len(values)]
    for earlier in reversed(best[: count - 1]):
        ends.append(int(np.argmin(earlier + costs[:, ends[-1]])))
    starts = np.array(ends[:0:-1])
    return Groups((values[starts - 1] + values[starts]) / 2, float(np.sqrt(left / len(values))))
