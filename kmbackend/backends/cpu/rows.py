"""The tuned operations that are the same for dense and sparse rows: sizing the work and calling the kernels."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.array_api.rows import ArrayRows
from kmbackend.backends.cpu.assignment import Assigner
from kmbackend.backends.cpu.blending import blend_rows
from kmbackend.backends.cpu.kernels import draws, exact, lengths, medians, moves
from kmbackend.backends.cpu.kernels.layouts import AnyRows
from kmbackend.backends.cpu.kernels.medians import Members
from kmbackend.backends.cpu.kernels.plan import MOVES
from kmbackend.backends.cpu.kernels.vectors import FACTS, Stack
from kmbackend.backends.cpu.memory import CpuMemory
from kmbackend.backends.cpu.runtime.structs import aligned
from kmbackend.backends.cpu.screening import Screening
from kmbackend.backends.cpu.sums import describe
from kmbackend.backends.cpu.threads import Threads
from kmbackend.backends.protocol import Array, Averages, Shortlists, Totals
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.numerics.lazy import cached_property
from kmbackend.numerics.metrics import COSTS
from kmbackend.numerics.summary import Summary

SURVEY_VALUES = 1 << 17  # in an item of the survey, which is the same for any number of threads
BLOCK_VALUES = 1024  # widened at once
CACHED_BYTES = 400 << 10  # of centers that stay in the cache while rows pass
LENGTH_TERMS = 4096  # a longer sum in float32 can lose its fifth digit
TINY_NS = 60e3  # exact costs for all pairs beat setting up a screen


def as_ids(ids: Array | None) -> np.ndarray | None:
    return None if ids is None else np.ascontiguousarray(ids, np.int64)


def interleaved(values: np.ndarray) -> np.ndarray:
    """Rows as (d, 8) tables of eight each, padded with zeros."""
    count, d = values.shape
    tables = aligned((-(-count // 8), d, 8), np.float64)
    whole = count // 8
    tables[:whole] = values[: 8 * whole].reshape(whole, 8, d).transpose(0, 2, 1)
    if count % 8:
        tables[whole, :, count % 8 :] = 0
        tables[whole, :, : count % 8] = values[8 * whole :].T
    return tables


class ThreadedBackend(ArrayBackend):
    """What rows need of their back end."""

    threads: Threads
    memory: CpuMemory


class CpuRows(ArrayRows):
    backend: ThreadedBackend
    value_ns: float  # the time to bring in one stored value and use it once in float64

    @abstractmethod
    def describe(self, **common: Any) -> AnyRows:
        """The rows for the kernels."""

    @abstractmethod
    def screening(self, offsets: np.ndarray, lasting: bool, floats: bool = False) -> Screening:
        """A screen for runs of these sizes; `lasting` if it will serve many passes, and `floats` to rule out int16."""

    def blank_stack(self, centers: Array) -> Stack:
        """A stack with room for whatever else costs need to know of its centers."""
        values = np.ascontiguousarray(centers, np.float64)
        return Stack(values=values, count=len(values), origin=None, filled=None)

    def stack(self, centers: Array) -> Stack:
        return self.blank_stack(centers)

    def _described(self, scale: np.ndarray | None) -> AnyRows:
        metric = COSTS.index(self.geometry.metric)
        buffer = -(-self.d // 8) * 8
        block = max(1, min(BLOCK_VALUES // self.d, 64))
        return self.describe(
            n=self.n, d=self.d, buffer=buffer, block=block, scale=scale, weights=self.sample_weight, metric=metric
        )

    @cached_property
    def struct(self) -> AnyRows:
        return self._described(self.scale)

    @property
    def row_ns(self) -> float:
        """The time for one float64 pass over a row."""
        return 5 + self.width * self.value_ns

    @property
    def move_ns(self) -> float:
        """The time to move a row between clusters."""
        return 2 * self.row_ns

    @cached_property
    def scale(self) -> Array | None:
        if not self.geometry.unit:
            return None
        task = exact.Survey(rows=exact.ROWS, shift=None, out=np.empty(self.n))
        items = -(-self.n // exact.ROWS)
        self.backend.threads.run(exact.inverse_lengths, items, self.n * self.row_ns, self._described(None), task)
        return task.out

    def shift(self) -> np.ndarray:
        """A point near the rows, from which their spread is measured without cancelling."""
        return np.zeros(self.d)

    @cached_property
    def surveyed(self) -> Summary:
        n = self.n
        d = self.d
        padded = self.struct.buffer
        items = max(1, min(n * self.width // max(SURVEY_VALUES, 24 * d), 256, n))
        shift = np.zeros(padded)
        records = np.zeros((items, FACTS + 2 * padded))
        shift[:d] = self.shift()
        task = exact.Survey(rows=-(-n // items), shift=shift, out=records)
        self.backend.threads.run(exact.survey, items, n * self.row_ns, self.struct, task)
        totals = records[:, : FACTS + d].sum(axis=0)
        step = totals[FACTS:] / n
        peaks = np.where(np.isnan(step), np.nan, records[:, FACTS + padded : FACTS + padded + d].max(axis=0))
        scatter = max(float(totals[0] - n * (step * step).sum()), 0.0)
        return Summary(n, shift[:d] + step, scatter, peaks, float(records[:, 1].min()), int(totals[2]))

    @cached_property
    def outline(self) -> Summary:
        """What a screen takes its origin and gain from. Any would be right; a true one keeps it sharp."""
        return self.surveyed

    def summary(self) -> Summary:
        return self.surveyed

    def _too_small(self, count: int) -> bool:
        """Whether so many rows hold too few values to pay for laying the centers out anew."""
        return bool(count * self.width <= 2 * self.d)

    def tile_of_costs(self, centers: Array, ids: Array | None, by_center: bool) -> np.ndarray:
        stack = self.stack(centers)
        ids = as_ids(ids)
        k = stack.count
        count = self.n if ids is None else len(ids)
        if self._too_small(count):
            found = self.stack_costs(stack, np.repeat(np.arange(k, dtype=np.int32), count).reshape(k, count), ids)
            return found if by_center else np.ascontiguousarray(found.T)
        tables = interleaved(stack.values)
        out = np.empty((k, count) if by_center else (count, k))
        strides = {"row_stride": 1, "center_stride": count} if by_center else {"row_stride": k, "center_stride": 1}
        task = exact.Tile(ids=ids, count=count, tables=tables, out=out, **strides)
        time = count * len(tables) * self.row_ns * 2
        self.backend.threads.run(exact.distances, -(-count // exact.ROWS), time, self.struct, stack, task)
        return out

    def _to_centers(self, centers: Array, ids: Array | None) -> Array:
        return self.tile_of_costs(centers, ids, by_center=False)

    def _labels(self, centers: Array, ids: Array | None, exclude: Array | None) -> Array:
        count = self.n if ids is None else len(ids)
        if count * (len(centers) / 4 + 2) * self.row_ns < TINY_NS or self._too_small(count):
            return super()._labels(centers, ids, exclude)
        return self.scan(centers, as_ids(ids), exclude)[0]

    def scan(self, centers: Array, ids: np.ndarray | None, exclude: Array | None) -> tuple[np.ndarray, np.ndarray]:
        assigner = Assigner(self, self.screening(np.array([0, len(centers)]), lasting=False))
        assigner.screening.pack(centers)
        return assigner.once(0, ids, exclude)

    def labeller(self, centers: Array) -> Callable[[Array], Array]:
        assigner = Assigner(self, self.screening(np.array([0, len(centers)]), lasting=False))
        pack = assigner.screening.packer(centers)
        by_count = lru_cache(2)(assigner.labeller)  # the batches of a pass differ by one row at most

        def labels(ids: Array) -> Array:
            pack()
            return by_count(len(ids))(ids)

        return labels

    def nearest_among(self, centers: Array, ids: Array, shortlists: Shortlists, exclude: Array | None = None) -> Array:
        screening = self.screening(np.array([0, len(centers)]), lasting=False)
        if not screening.partial or len(ids) == 0:
            return super().nearest_among(centers, ids, shortlists, exclude)
        screening.pack(centers)
        return Assigner(self, screening).among(np.ascontiguousarray(ids, np.int64), shortlists, exclude)

    def lengths(self, centers: Array) -> Array | None:
        k = len(centers)
        if self.n * k * self.row_ns < 20 * TINY_NS or self._too_small(self.n) or self.width > LENGTH_TERMS:
            return None
        screening = self.screening(np.array([0, k]), lasting=False, floats=True)
        every = np.arange(k, dtype=np.int32)
        screening.pack(centers)
        least = max(2.0**-30, screening.row_rounding * 2**17) ** (1 if self.geometry.metric == "manhattan" else 2)
        out = np.empty((self.n, k), np.float32)
        task = lengths.Lengths(every=every, least=least, out=out, unsound=np.zeros(1, np.int64))
        args = self.struct, screening.screen, screening.centers, screening.packed, task
        self.backend.threads.run(
            lengths.lengths, -(-self.n // lengths.ROWS), self.n * (k + 8) * (0.5 + screening.pair_ns), *args
        )
        return None if task.unsound[0] else out

    def draw(self, chances: Array, uniform: Array) -> Array:
        runs, n = chances.shape
        out = np.empty(uniform.shape, np.int64)
        chances = np.ascontiguousarray(chances)
        uniform = np.ascontiguousarray(uniform)
        task = draws.Draws(chances=chances, n=n, uniform=uniform, count=out.shape[1], out=out)
        self.backend.threads.run(draws.draw, runs, 0.7 * chances.size, task)
        return out

    def screen(self, centers: Array, ids: Array) -> tuple[Array, Array | None]:
        return self.distances(centers, ids), None

    def costs(self, centers: Array, labels: Array | None, ids: Array | None = None, *, strip: int = 0) -> Array:
        if strip:
            return self._strip_costs(centers, labels, strip)
        return self.stack_costs(self.stack(centers), np.asarray(labels), as_ids(ids))

    def stack_costs(self, stack: Stack, labels: np.ndarray, ids: np.ndarray | None) -> np.ndarray:
        if labels.size and labels.max() >= stack.count:
            raise IndexError(f"a label names center {labels.max()} of {stack.count}")
        count = labels.shape[-1]
        out = np.empty(labels.shape)
        return self._costs_into(out, stack, ids, count, np.ascontiguousarray(labels, np.int32), count, 0)

    def _strip_costs(self, centers: Array, labels: Array | None, length: int) -> Array:
        out = np.empty((1 if labels is None else len(labels), -(-self.n // length)))
        stride = self.n
        if labels is not None and len(labels) == 1:
            labels = labels[0]
        elif labels is not None:  # a state's are padded, and are read where they lie
            stride = labels.strides[0] // labels.itemsize
            labels = as_strided(labels, ((len(labels) - 1) * stride + self.n,), labels.strides[1:])
        return self._costs_into(out, self.stack(centers), None, self.n, labels, stride, length)

    def _costs_into(
        self, out: np.ndarray, stack: Stack, ids: np.ndarray | None, count: int, labels: Array, stride: int, strip: int
    ) -> np.ndarray:
        runs = math.prod(out.shape[:-1])
        together = max(1, min(runs, runs * CACHED_BYTES // stack.values.nbytes))
        task = exact.Labelled(
            ids=ids, count=count, labels=labels, runs=runs, stride=stride, together=together, strip=strip, out=out
        )
        items = -(-count // exact.ROWS) * -(-runs // together)
        self.backend.threads.run(exact.costs, items, runs * count * self.row_ns, self.struct, stack, task)
        return out

    def accumulate(self, totals: Totals, to: Array, out_of: Array | None = None, ids: Array | None = None) -> None:
        to, out_of = (None if labels is None else np.ascontiguousarray(labels, np.int32) for labels in (to, out_of))
        count = len(to)
        counters = np.zeros(8, np.int64)
        threads = self.backend.threads
        counters[MOVES] = count
        time = count * self.move_ns
        task = moves.Moves(
            ids=as_ids(ids),
            count=count,
            width=self.width,
            runs=1,
            offsets=np.array([0, len(totals.cluster_weights)], np.int64),
            counters=counters,
            stride=count,
            to=to,
            out_of=out_of,
            moved=None,
        )
        threads.run(moves.accumulate, threads.worth(time), time, self.struct, task, describe(totals))

    def blend(self, averages: Averages, labels: Array, ids: np.ndarray, exact_sum: ExactSum) -> bool:
        blend_rows(self, averages, labels, ids, exact_sum)
        return True

    def cluster_medians(self, labels: np.ndarray, first: int, clusters: np.ndarray, out: np.ndarray) -> None:
        """Overwrite `out[j]` with the median of the rows labelled `first + j`, for the listed j that have any."""
        k = len(out)
        threads = self.backend.threads
        time = 2 * self.n
        items = threads.worth(time)
        ids = np.empty(self.n, np.int64)
        task = medians.Grouping(
            labels=labels,
            weights=self.sample_weight,
            count=self.n,
            first=first,
            k=k,
            part=-(-self.n // items),
            places=np.zeros((items, k), np.int64),
            ids=None,
        )
        threads.run(medians.group, items, time, task)
        starts = np.concatenate([[0], np.cumsum(task.places.T)])
        places = starts[:-1].reshape(k, items).T.copy()
        threads.run(medians.group, items, time, task.replace(places=places, ids=ids))
        self.member_medians(Members(ids=ids, starts=starts[::items].copy()), clusters, out)

    def member_medians(self, members: Members, clusters: np.ndarray, out: np.ndarray) -> None:
        for j in clusters:
            ids = members.ids[members.starts[j] : members.starts[j + 1]]
            if len(ids):
                out[j] = self.medians(ids)
