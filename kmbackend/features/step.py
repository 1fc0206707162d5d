"""What every step of the preparation does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from kmbackend.dataset import Dataset


class Step(ABC):
    """One thing that was learnt from the training rows. It holds only arrays, strings and numbers."""

    @abstractmethod
    def apply(self, dataset: Dataset, notes: list[str]) -> Any:
        """The rows after this step, given a data set that holds them before it. It may add to `notes` for the user."""

    @abstractmethod
    def stored(self) -> dict[str, Any]:
        """What the model file keeps of this step, under the names that it has there."""


class FirstStep(Step):
    """A step that turns the input into a matrix with known columns."""

    width: int
    """The number of columns in the training input, or of terms in its text."""
    names: Sequence[str] | None
    """The name of each column that is kept."""

    @property
    def n_kept(self) -> int:
        return self.width
