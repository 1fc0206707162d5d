"""How a budget of passes is spent: the batches, and how much the averages remember at each."""

import math
from dataclasses import dataclass

STEPS = 48  # batches in a search of up to `USUAL_PASSES`; a longer one has more
USUAL_PASSES = 4
STEP_ROWS = 512  # a step itself costs as much as so many rows, and half a row for each center
# The averages' memory grows from the lesser of the first two to the lesser of the others.
FIRST_MEMORY = 20  # rows of an average cluster
FIRST_SHARE = 0.07  # of the search
LAST_MEMORY = 0.7  # passes
LAST_SHARE = 0.35
BOOST = 0.8  # how far the first steps overshoot a mean that is free of noise
NOISY_ROWS = 30  # and with so many rows of a cluster in a batch, half as far
SETTLING = 0.25  # the last share of the steps, in which no center is moved
CLOSING_PASSES = 1.75  # with fewer, the last pass cannot be spared for settling


@dataclass(frozen=True)
class Schedule:
    stride: int  # batches in a pass
    steps: int
    rows_per_cluster: float  # in a batch

    @classmethod
    def of(cls, passes: float, n: int, k: int, effort: float) -> "Schedule":
        """`effort` multiplies the number of batches. A budget too small for one that pays still gets one."""
        steps = STEPS * effort * math.sqrt(max(passes / USUAL_PASSES, 1))
        stride = max(1, round(min(steps / passes, n / (k / 2 + STEP_ROWS))))
        return cls(stride, max(1, round(passes * stride)), n / stride / k)

    @property
    def closing_step(self) -> int | None:
        """Where the last pass begins, if its means are to be the result."""
        return self.steps - self.stride if self.steps >= CLOSING_PASSES * self.stride else None

    @property
    def moving_steps(self) -> int:
        """The steps after which centers may be moved. They end before the last pass, whose means a move would spoil."""
        return min(int(self.steps * (1 - SETTLING)), self.closing_step or self.steps)

    def moves(self, step: int) -> bool:
        """Whether centers are moved after this step."""
        return step < self.moving_steps and (step + 1) % self._move_interval == 0

    def tries(self, step: int) -> bool:
        """Whether this step's move may be a trial: every second one, while as many are left to mend it."""
        move = step // self._move_interval
        return move % 2 == 1 and 2 * move <= self.moving_steps // self._move_interval

    def renews(self, step: int) -> bool:
        """Whether the lists of candidates are made anew: less and less often, as the centers slow down."""
        return step in (0, self.steps // 12, self.steps // 4, self.moving_steps)

    def decay(self, step: int) -> float:
        """The share of their weight that the averages keep before this step."""
        first = min(FIRST_MEMORY / self.rows_per_cluster, FIRST_SHARE * self.steps)
        last = min(LAST_MEMORY * self.stride, LAST_SHARE * self.steps)
        memory = min(first, last) + max(last - first, 0) * self._progress(step) ** 2
        return 1 - 1 / max(memory, 1)

    def boost(self, step: int) -> float:
        """Lloyd's steps fall short along shallow valleys, so early ones are stretched."""
        return 1 + BOOST * (1 - self._progress(step)) * self.rows_per_cluster / (self.rows_per_cluster + NOISY_ROWS)

    @property
    def _move_interval(self) -> int:
        return max(2, round(math.sqrt(self.moving_steps) / 2))

    def _progress(self, step: int) -> float:
        return step / max(self.steps - 1, 1)
