"""Random numbers, drawn on the host and keyed by what they are for, so that no run depends on its company."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(purpose.encode()), *keys, seed])


def importance_sample(
    weights: np.ndarray, importance: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The ascending ids of about `size` rows drawn by importance, and how much weight each stands for."""
    ends = np.cumsum(importance)
    step = ends[-1] / size
    marks = np.minimum((np.arange(size) + rng.random(size)) * step, np.nextafter(ends[-1], 0))
    ids, hits = np.unique(np.searchsorted(ends, marks, side="right"), return_counts=True)
    return ids, weights[ids] * (hits * step / importance[ids])
