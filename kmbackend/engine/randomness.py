"""Random numbers, drawn on the host and keyed by what they are for, so that no run depends on its company."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(purpose.encode()), *keys, seed])
