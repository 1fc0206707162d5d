"""The weighted sample of a large input that starting centers are drawn from."""

from dataclasses import dataclass

import numpy as np

from kmbackend.backends.protocol import Array, Rows
from kmbackend.engine.randomness import stream
from kmbackend.engine.sampling import stratified_sample
from kmbackend.numerics.costs import unit_rows
from kmbackend.numerics.summary import Summary
from kmbackend.sources import Source


@dataclass(frozen=True)
class SeedSample:
    rows: Rows
    weights: Array  # how much of the input each row stands for
    borrowed: Array | None  # the share of that which is other rows' weight


def sample_size(source: Source, wanted: int) -> int:
    """All rows, unless a sample would spare half of them."""
    return wanted if 2 * wanted <= source.n else source.n


def draw_sample(source: Source, seed: int, size: int) -> SeedSample:
    """About `size` rows that stand for all."""
    if size == source.n:
        rows = source.sample()
        return SeedSample(rows, rows.weights, None)
    ids, weights, copies = _drawn(source, seed, size)
    rows = source.sample(ids)
    asarray = rows.backend.asarray
    return SeedSample(rows, asarray(weights * copies), asarray(np.maximum(1 - 1 / copies, 0)))


def sample_source(source: Source, seed: int, size: int) -> Source:
    """The same, as a source that Lloyd's loop can run on."""
    if size == source.n:
        return source
    ids, weights, copies = _drawn(source, seed, size)
    sample = source.subset(ids, weights * copies)
    sample.exact_sum = sample.rough_sum
    return sample


def _drawn(source: Source, seed: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Half of the draws go by weight, and half by cost from the mean, so that a small, far cluster is not missed.

    This is the lightweight coreset of Bachem, Lucic and Krause.
    """
    mean = _rounded_mean(source.moments)[None, :]
    mean = unit_rows(np, mean) if source.geometry.metric == "cosine" else mean
    rng = stream(seed, "pool", size)  # the word is part of the key, so it fixes what a seed gives
    return stratified_sample(source, mean, size, rng)


def _rounded_mean(summary: Summary) -> np.ndarray:
    """The mean without its last digits, which depend on the back end and the blocks."""
    spread = np.sqrt(summary.scatter / summary.count / len(summary.mean))
    step = 2.0 ** np.frexp(min(summary.column_peaks.max() * 2.0**-30, spread / 32))[1] if spread > 0 else 0.0
    return np.rint(summary.mean / step) * step if step else summary.mean
