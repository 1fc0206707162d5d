"""Cluster sums that do not depend on the order of addition.

Each term is split into *limbs*, each a multiple of a power of two so coarse that no sum of that limb over the
rows can round. Float64 addition of limbs is then exact, so threads, GPU atomics, blocks and workers all give
the same bytes, and taking a row out of a cluster leaves no residue. Data with a wider range gets more limbs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmbackend.backends.summary import Summary

MAX_LIMBS = 8
# Bits kept below the smallest row or column, for float64 input and for narrower types.
WIDE_BITS, NARROW_BITS = 56, 28


@dataclass(frozen=True)
class Grid:
    """One rounding constant for each limb, coarsest first: `(term + constant) - constant` is the limb."""

    values: np.ndarray  # for weight * coordinate
    weights: np.ndarray

    @property
    def limbs(self) -> int:
        return len(self.values)

    @classmethod
    def covering(cls, summary: Summary, weights: np.ndarray | None, wide: bool) -> "Grid":
        """The grid with the fewest limbs that resolves every row, column and positive weight."""
        peaks = summary.column_peaks[summary.column_peaks > 0]
        top, bottom = (peaks.max(), min(peaks.min(), summary.least_row_peak)) if len(peaks) else (1.0, 1.0)
        heavy, light = (1.0, 1.0) if weights is None else (weights.max(), weights[weights > 0].min())
        values, masses = _steps(top * heavy, summary.count), _steps(heavy, summary.count)
        precision = 2.0 ** -(WIDE_BITS if wide else NARROW_BITS)
        too_coarse = values > bottom * light * precision
        if weights is not None:
            too_coarse |= masses > light * precision
        limbs = min(1 + int(too_coarse.sum()), MAX_LIMBS)
        return cls(values[:limbs] * (1.5 * 2.0**52), masses[:limbs] * (1.5 * 2.0**52))


def _steps(largest: float, count: int) -> np.ndarray:
    """The spacing of each limb for `count` terms of magnitude up to `largest`."""
    gain = 51 - count.bit_length()
    exponents = math.frexp(largest)[1] - gain * np.arange(1, MAX_LIMBS + 1)
    return np.ldexp(1.0, np.maximum(exponents, -1022))


def split(terms: Any, constants: np.ndarray) -> Iterator[Any]:
    """The limbs of a float64 array of any library."""
    for constant in constants.tolist():
        limb = (terms + constant) - constant
        yield limb
        terms = terms - limb
