"""Random numbers, drawn on the host and keyed by what they are for, so that no run depends on its company."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(purpose.encode()), *keys, seed])


def draw_among(marked: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """The ascending ids of `size` distinct rows of those marked, or of all of them if they are fewer."""
    count = int(np.count_nonzero(marked))
    places = np.sort(rng.choice(count, min(size, count), replace=False))
    return places if count == len(marked) else np.flatnonzero(marked)[places]
