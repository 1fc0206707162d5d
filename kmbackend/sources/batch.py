"""Batches of rows that are spread over the whole input, and are the same however it is cut into blocks."""

from dataclasses import dataclass, replace

import numpy as np

from kmbackend.backends.protocol import Array, Rows

OFFSETS = 4099  # a prime, so that their repetition falls in with no period of the rows


@dataclass(frozen=True)
class Batch:
    """One row from every `stride` consecutive ones. So many batches in a row take each row once.

    Sorted input, or shards of one topic each, thus give every batch its due share of each part.
    """

    stride: int
    offsets: np.ndarray  # the random place of the first batch's row in each group
    number: int = 0
    table: Array = None  # the ids of a whole pass, where a device keeps them

    @classmethod
    def first(cls, stride: int, rng: np.random.Generator) -> "Batch":
        return cls(stride, rng.integers(stride, size=OFFSETS))

    def following(self) -> "Batch":
        return replace(self, number=self.number + 1)

    def on(self, rows: Rows) -> "Batch":
        """The same, for `ids_in` a block that has all the rows."""
        return replace(self, table=rows.backend.batch_table(rows.n, self.stride, self.offsets))

    def ids_in(self, rows: Rows) -> Array:
        """The batch's rows, on the host or on the device."""
        if self.table is None:
            return self.ids(0, rows.n)
        whole, rest = divmod(rows.n, self.stride)
        count = whole + (int(self.offsets[whole % OFFSETS] + self.number) % self.stride < rest)
        return self.table[self.number % self.stride, :count]

    def ids(self, start: int, n: int) -> np.ndarray:
        """The batch's rows among the `n` from `start` on, counted from there, in ascending order."""
        first = start // self.stride
        ids = np.arange(first * self.stride - start, n, self.stride)
        places = self.offsets.take(np.arange(first, first + len(ids)) % OFFSETS)
        ids += (np.arange(self.number, self.number + self.stride) % self.stride).take(places)
        return ids[ids.searchsorted(0) : ids.searchsorted(n)]
