"""Cluster sums that do not depend on the order of addition.

Each term is split into *limbs*, each a multiple of a power of two so large that no sum of that limb over the
rows can round. Float64 addition of limbs is then exact, so threads, GPU atomics, blocks and workers all give
the same bytes, and taking a row out of a cluster leaves no residue. Data with a wider range gets more limbs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from kmbackend.numerics.probes import least_telling
from kmbackend.numerics.summary import Summary

LEAST_EXPONENT = -1022  # of normal float64 numbers
EXPONENTS = 2046  # how many they have
# Bits kept below the smallest row or column, for float64 input and for narrower types.
WIDE_BITS = 56
NARROW_BITS = 28


@dataclass(frozen=True)
class ExactSum:
    """One rounding constant for each limb, largest first: `(term + constant) - constant` is the limb."""

    values: np.ndarray  # for weight * coordinate
    weights: np.ndarray

    @property
    def limbs(self) -> int:
        return len(self.values)

    @classmethod
    def covering(cls, summary: Summary, weights: np.ndarray | None, wide: bool) -> "ExactSum":
        """The one with the fewest limbs that resolves every row, column and positive weight, and the probes."""
        peaks = summary.column_peaks[summary.column_peaks > 0]
        top = peaks.max() if len(peaks) else 1.0
        bottom = min(peaks.min(), summary.least_row_peak) if len(peaks) else 1.0
        bottom = least_telling(summary.probes, bottom)
        heavy = 1.0 if weights is None else weights.max()
        light = 1.0 if weights is None else weights[weights > 0].min()
        value_steps = _steps(top * heavy, summary.count)
        weight_steps = _steps(heavy, summary.count)
        precision = 2.0 ** -(WIDE_BITS if wide else NARROW_BITS)
        finest = 2.0**LEAST_EXPONENT
        too_wide = value_steps > max(bottom * light * precision, finest)
        if weights is not None:
            too_wide |= weight_steps > max(light * precision, finest)
        limbs = 1 + int(too_wide.sum())
        return cls(value_steps[:limbs] * (1.5 * 2.0**52), weight_steps[:limbs] * (1.5 * 2.0**52))


def _steps(largest: float, count: int) -> np.ndarray:
    """The spacing of each limb for `count` terms of magnitude up to `largest`, down to the finest there is."""
    return _steps_below(math.frexp(largest)[1], 51 - count.bit_length())


@lru_cache
def _steps_below(exponent: int, gain: int) -> np.ndarray:
    exponents = exponent - gain * np.arange(1, EXPONENTS // gain + 2)
    return np.ldexp(1.0, np.maximum(exponents, LEAST_EXPONENT))


def split(terms: Any, constants: np.ndarray) -> Iterator[Any]:
    """The limbs of a float64 array of any library."""
    for constant in constants.tolist():
        limb = (terms + constant) - constant
        yield limb
        terms = terms - limb
