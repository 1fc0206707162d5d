"""The options of a fit, checked once."""

import math
import re
import secrets
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from kmbackend.errors import InputError
from kmbackend.numerics.metrics import METRICS

CENTERS = ("auto", "mean", "median")
INITS = ("k-means++", "random")
SELECTIONS = ("objective", "f1")
RESTARTS = 10
MOST_PASSES = 10_000
MOST_RESTARTS = 100_000  # for each k
MOST_KS = 10_000  # values of k in one sweep
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?")


@dataclass(frozen=True, eq=False)
class Options:
    """The keyword options of `fit`, `sweep` and `KMeans`, as the caller gave them."""

    metric: str = "euclidean"
    center: str = "auto"
    normalize: bool = False
    init: Any = "k-means++"
    n_init: int | str | None = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    refine: bool | str = "auto"
    select: str = "objective"
    random_state: Any = None
    device: str = "auto"
    n_threads: int | None = None
    memory: int | str | None = None
    sample: int | None = None
    passes: float | str = "auto"

    def __post_init__(self) -> None:
        _check_choice("metric", self.metric, tuple(METRICS))
        _check_choice("center", self.center, CENTERS)
        _check_choice("select", self.select, SELECTIONS)
        _check_choice("normalize", self.normalize, (True, False))
        _check_choice("refine", self.refine, ("auto", True, False))
        if not self.centers_given:
            _check_choice("init", self.init, INITS, " or an array of centres")
        if self.center == "median" and "median" not in METRICS[self.metric].centers:
            raise InputError(f"center='median' belongs to metric='manhattan'; the centre for {self.metric} is a mean")
        check_count("max_iter", self.max_iter)
        if self.n_init not in ("auto", None):
            check_count("n_init", self.n_init)
            if self.restarts > MOST_RESTARTS:
                raise InputError(f"{self.restarts:,} restarts (n_init) are past the limit of {MOST_RESTARTS:,}")
        if self.n_threads is not None:
            check_count("n_threads", self.n_threads)
        if self.memory is not None:
            parse_size(self.memory)
        if self.sample is not None:
            check_count("sample", self.sample)
        if self.passes != "auto" and not _is_budget(self.passes):
            raise InputError(f"passes must be auto, or a number above 0 and up to {MOST_PASSES:,}, not {self.passes!r}")
        if not isinstance(self.tol, Real) or not 0 <= float(self.tol) < math.inf:
            raise InputError(f"tol must be a finite number of 0 or more, not {self.tol!r}")

    @property
    def centers_given(self) -> bool:
        return not isinstance(self.init, str)

    @property
    def restarts(self) -> int:
        """The most that any k gets."""
        if self.centers_given:
            return 1
        if self.n_init is None:
            return RESTARTS
        if self.n_init == "auto":
            return RESTARTS if self.init == "random" else 1
        return int(self.n_init)

    @property
    def refines(self) -> bool:
        return not self.centers_given if self.refine == "auto" else bool(self.refine)

    def draw_seed(self) -> int:
        """The one integer from which all of a job's random numbers follow."""
        state = self.random_state
        if state is None:
            return secrets.randbits(63)
        if isinstance(state, np.random.RandomState | np.random.Generator):
            return int.from_bytes(state.bytes(8), "little")
        check_count("random_state", state, least=0)
        return int(state)


def parse_size(size: Any) -> int:
    """The bytes in a number, or in text such as "2GB", "1.5 GiB" or "512m"."""
    count = float(size) if isinstance(size, Real) else math.nan
    match = _SIZE.fullmatch(size.strip().lower()) if isinstance(size, str) else None
    if match:
        count = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    if not 1000 <= count < math.inf:
        raise InputError(f"memory must be a size with its unit, such as 512MB or 2GB, and at least 1kB, not {size!r}")
    return int(count)


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}")


def check_number_of_ks(count: int) -> None:
    if count > MOST_KS:
        raise InputError(f"a sweep has a limit of {MOST_KS:,} values of k; try a narrower range, or a wider step")


def _is_budget(passes: Any) -> bool:
    return isinstance(passes, Real) and not isinstance(passes, bool) and 0 < float(passes) <= MOST_PASSES


def _check_choice(name: str, value: Any, choices: tuple[Any, ...], other: str = "") -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}{other}, not {value!r}")
