"""Per-cluster facts about labelled rows. Each goes block by block, since the per-row arrays may be on disk."""

from collections.abc import Callable, Iterator

import numpy as np

BLOCK = 1 << 16


def _blocks(labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows that have a cluster, and their clusters."""
    for first in range(0, len(labels), BLOCK):
        rows = first + np.flatnonzero(labels[first : first + BLOCK] >= 0)
        yield rows, labels[rows].astype(np.int64)


def sizes_and_sums(labels: np.ndarray, k: int, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sizes = np.zeros(k, np.int64)
    sums = np.zeros(k)
    for rows, clusters in _blocks(labels):
        sizes += np.bincount(clusters, minlength=k)
        sums += np.bincount(clusters, values[rows], k)
    return sizes, sums


def most_common(labels: np.ndarray, k: int, codes: np.ndarray, n_codes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's most common code, the lowest among equals, and how many of its rows have it."""
    cells = np.zeros(0, np.int64)
    counts: np.ndarray = np.zeros(0)
    for rows, clusters in _blocks(labels):
        new, times = np.unique(clusters * n_codes + codes[rows], return_counts=True)
        cells, places = np.unique(np.concatenate([cells, new]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts, times]))
    top = _first_of_each(cells // n_codes, -counts, 1)
    found = np.zeros((2, k), np.int64)
    found[:, cells[top] // n_codes] = cells[top] % n_codes, counts[top]
    return found[0], found[1]


def lowest(labels: np.ndarray, k: int, key: Callable[[np.ndarray], np.ndarray], count: int) -> list[list[int]]:
    """Each cluster's `count` rows with the lowest finite `key(rows)`, in order, the earliest among equals."""
    kept = np.zeros(0, np.int64)
    bar = np.full(k, np.inf)
    for rows, clusters in _blocks(labels):
        kept = np.concatenate([kept, rows[key(rows) < bar[clusters]]])
        kept = kept[_first_of_each(labels[kept], key(kept), count)]
        held = np.bincount(labels[kept], minlength=k)
        ends = np.cumsum(held)
        full = held == max(count, 1)
        bar[full] = key(kept[ends[full] - 1])
    return [group.tolist() for group in np.split(kept, ends[:-1])]


def _first_of_each(groups: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """The places of each group's `count` lowest keys, group by group."""
    order = np.lexsort((keys, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[ranks < count]
