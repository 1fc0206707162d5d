"""How a budget of passes is spent: the batches, and how much the averages remember at each."""

import math
from dataclasses import dataclass

STEPS = 48  # batches in a search of up to `USUAL_PASSES`; a longer one has more
USUAL_PASSES = 4
BATCH_PER_CLUSTER = 2
BATCH_ROWS = 1024
FIRST_MEMORY = 20  # rows of an average cluster
LAST_MEMORY = 0.7  # passes
BOOST = 0.8  # how far the first steps overshoot a mean that is free of noise
NOISY_ROWS = 30  # and with so many rows of a cluster in a batch, half as far
MOVE_EVERY = 3  # steps
SETTLING = 0.25  # the last share of the steps, in which no center is moved
CLOSING_PASSES = 1.5  # with fewer, the last pass began too early for its means to beat the moving averages


@dataclass(frozen=True)
class Schedule:
    stride: int  # batches in a pass
    steps: int
    rows_per_cluster: float  # in a batch

    @classmethod
    def of(cls, passes: float, n: int, k: int) -> "Schedule":
        """A batch has at least k rows, as a step costs as much as that many do."""
        steps = STEPS * math.sqrt(max(passes / USUAL_PASSES, 1))
        stride = max(1, round(min(steps / passes, n / (BATCH_PER_CLUSTER * k + BATCH_ROWS))))
        return cls(stride, max(1, round(passes * stride)), n / stride / k)

    def decay(self, step: int) -> float:
        """The share of their weight that the averages keep before this step. Their memory grows as they settle."""
        first = FIRST_MEMORY / self.rows_per_cluster
        last = LAST_MEMORY * min(self.stride, self.steps / USUAL_PASSES * 2)
        memory = min(first, last) + max(last - first, 0) * self._progress(step) ** 2
        return 1 - 1 / max(memory, 1)

    def boost(self, step: int) -> float:
        """Lloyd's steps fall short along shallow valleys, so early ones are stretched."""
        return 1 + BOOST * (1 - self._progress(step)) * self.rows_per_cluster / (self.rows_per_cluster + NOISY_ROWS)

    def moves(self, step: int) -> bool:
        """Whether centers are moved after this step."""
        return step < self.moving_steps and (step + 1) % MOVE_EVERY == 0

    def renews(self, step: int) -> bool:
        """Whether the lists of candidates are made anew: less and less often, as the centers slow down."""
        return step in (0, self.steps // 12, self.steps // 4, self.steps * 5 // 8)

    @property
    def moving_steps(self) -> int:
        return int(self.steps * (1 - SETTLING))

    @property
    def closing_step(self) -> int | None:
        """Where the last pass begins, if its means are to be the result."""
        return self.steps - self.stride if self.steps >= CLOSING_PASSES * self.stride else None

    def _progress(self, step: int) -> float:
        return step / max(self.steps - 1, 1)
