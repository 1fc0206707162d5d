"""What one scan of the rows tells the rest of a fit."""

from dataclasses import dataclass, replace

import numpy as np

from kmbackend.numerics.probes import BlockProbes

FAINT = 2.0**-8


@dataclass(frozen=True)
class Summary:
    """Unweighted facts about rows as the metric sees them (after any scaling to unit length), on the host."""

    count: int
    mean: np.ndarray
    scatter: float  # the sum of squared distances to the mean
    column_peaks: np.ndarray  # each column's largest magnitude; not finite if a value is not
    least_row_peak: float  # the smallest of the non-zero rows' largest magnitudes; infinite if there is none
    zero_rows: int
    probes: tuple[BlockProbes, ...] = ()  # added by the source, which knows where the block lies

    def with_probes(self, probes: tuple[BlockProbes, ...]) -> "Summary":
        return Summary(
            self.count, self.mean, self.scatter, self.column_peaks, self.least_row_peak, self.zero_rows, probes
        )

    def without_faint_columns(self) -> "Summary":
        """The same, with the peaks of columns that are far below every row's largest value set to 0."""
        faint = self.column_peaks < FAINT * self.least_row_peak
        return replace(self, column_peaks=np.where(faint, 0.0, self.column_peaks))

    def __add__(self, other: "Summary") -> "Summary":
        count = self.count + other.count
        share = other.count / max(count, 1)
        step = other.mean - self.mean
        return Summary(
            count,
            self.mean + share * step,
            self.scatter + other.scatter + self.count * share * float(np.sum(step * step)),
            np.maximum(self.column_peaks, other.column_peaks),
            min(self.least_row_peak, other.least_row_peak),
            self.zero_rows + other.zero_rows,
            self.probes + other.probes,
        )
