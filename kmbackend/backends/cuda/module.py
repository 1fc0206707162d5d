"""The CUDA source, and the one checked way to launch its kernels."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, ClassVar

import numpy as np

from kmbackend.backends.array_api.sparse import CANCELLED
from kmbackend.numerics.centers import ROUND_UP
from kmbackend.numerics.costs import SUM_COLUMNS
from kmbackend.numerics.medians import EVEN_SPLIT

OPTIONS = ("--std=c++17", "--fmad=false")

TILE = 128  # rows that a block screens at a time
PANEL = 64  # centers that it screens them against
CHUNK = 1024  # rows whose moves a block sorts at a time
SIFT_CHUNK = 2048  # rows whose leads in one run a block tests at a time
DOUBT_CHUNK = 2048  # rows whose doubts in one run a block settles at a time
COST_ROWS = 256  # rows whose costs in one run a block finds at a time
FEW_TO_PART = PANEL  # up to these, a run's centers are not parted into fast and slow ones
MOST_BLOCKS = 1 << 15  # kernels with more work than this loop over it
MOVABLE = 2048  # centers whose moves one block can choose
SHARED_RUNS = 2  # a place in the kernels' `counts`
COUNTS = 7

STEP_COLUMNS = 32  # of a row, in one step of the tensor screen
MOST_STEPS = 12  # that a warp's registers hold
SHORT_STEPS = 4  # up to these, two blocks fit in a multiprocessor's registers
STAGE_STEPS = 32  # of a strip of centers, in one stage of shared memory
RECHECK = 127  # one in so many of the rows that it screens is screened again in float32
WIDE_STEPS = 1  # for longer rows, the registers go to sums
WIDE_STRIPS = 16

CONSTANTS = {
    "TILE": TILE,
    "PANEL": PANEL,
    "CHUNK": CHUNK,
    "SIFT_CHUNK": SIFT_CHUNK,
    "DOUBT_CHUNK": DOUBT_CHUNK,
    "COST_ROWS": COST_ROWS,
    "FEW_TO_PART": FEW_TO_PART,
    "SUM_COLUMNS": SUM_COLUMNS,
    "CANCELLED": CANCELLED,
    "EVEN_SPLIT": EVEN_SPLIT,
    "ROUND_UP": ROUND_UP,
}
NULL = np.uintp(0)
C_TYPES = {
    "bool": np.bool_,
    "int": np.int32,
    "unsigned": np.uint32,
    "int64": np.int64,
    "float16": np.float16,
    "float": np.float32,
    "double": np.float64,
}


@dataclass(frozen=True)
class Variant:
    """One compilation of the kernels."""

    value: str  # the C type of stored values
    sparse: bool

    files: ClassVar[str] = "common verdicts lineup sums costs scan frame plan tiles nearest settle moves update medians"

    @property
    def number(self) -> str:
        """The C type in which a stored value is worked on."""
        return "double" if self.value == "double" else "float"

    def macros(self) -> dict[str, Any]:
        return {"STORED": self.value, "T": self.number, "SPARSE": int(self.sparse), **CONSTANTS}

    def source(self) -> str:
        return "".join(f"#define {name} {value}\n" for name, value in self.macros().items()) + _text(self.files)


@dataclass(frozen=True)
class TensorVariant(Variant):
    """One compilation of the tensor screen, which keeps rows in registers and so is built for their width."""

    steps: int  # in a chunk of a row
    wide: bool  # whether a row has several chunks

    files: ClassVar[str] = "common verdicts lineup mma halves tensor_screen"

    @classmethod
    def for_width(cls, value: str, d: int) -> "TensorVariant":
        steps = -(-d // STEP_COLUMNS)
        return cls(value, False, WIDE_STEPS, True) if steps > MOST_STEPS else cls(value, False, steps, False)

    @property
    def chunk_columns(self) -> int:
        return self.steps * STEP_COLUMNS

    def chunks(self, d: int) -> int:
        return -(-d // self.chunk_columns)

    @property
    def strips_at_once(self) -> int:
        """The strips of 8 centers that are summed at the same time."""
        if self.wide:
            return WIDE_STRIPS
        return 2 if self.steps <= SHORT_STEPS else 1

    @property
    def strips(self) -> int:
        """The strips in a stage."""
        return (
            self.strips_at_once if self.wide else STAGE_STEPS // self.steps // self.strips_at_once * self.strips_at_once
        )

    def macros(self) -> dict[str, Any]:
        shape = {"STEPS": self.steps, "WIDE": int(self.wide), "STRIPS": self.strips, "AT_ONCE": self.strips_at_once}
        blocks = 2 if self.steps <= SHORT_STEPS and not self.wide else 1
        return super().macros() | shape | {"RESIDENT_BLOCKS": blocks, "RECHECK": RECHECK}


@dataclass(frozen=True)
class SearchVariant(Variant):
    """The one compilation of the kernels that read no rows."""

    value: str = "double"
    sparse: bool = False

    files: ClassVar[str] = "common sums blend center_moves seeding"

    def macros(self) -> dict[str, Any]:
        return super().macros() | {"MOVABLE": MOVABLE}


VARIANTS = [Variant(value, sparse) for value in ("float", "double") for sparse in (False, True)]
VARIANTS.append(Variant("float16", False))


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: np.dtype
    pointer: bool


@dataclass(frozen=True)
class Signature:
    threads: int  # in a block
    parameters: tuple[Parameter, ...]


@cache
def _text(names: str) -> str:
    folder = files(__package__) / "kernels"
    return "".join(f'#line 1 "{name}.cu"\n' + (folder / f"{name}.cu").read_text("utf-8") for name in names.split())


@cache
def signatures(variant: Variant) -> dict[str, Signature]:
    """Each kernel's block size and parameters, read from its declaration."""
    text = _text(variant.files).replace("\\\n", "")
    groups = dict(re.findall(r"^#define (\w+) (const .*)$", text, re.MULTILINE))
    types = C_TYPES | {"STORED": C_TYPES[variant.value], "T": C_TYPES[variant.number]}
    found = {}
    for threads, name, declared in re.findall(r"^KERNEL\((\d+), \w+\) (\w+)\((.*?)\)", text, re.MULTILINE | re.DOTALL):
        expanded = ",".join(groups.get(part.strip(), part) for part in declared.split(","))
        parts = (part.split()[-2:] for part in expanded.split(","))
        parameters = (Parameter(label, np.dtype(types[kind.rstrip("*")]), kind.endswith("*")) for kind, label in parts)
        found[name] = Signature(int(threads), tuple(parameters))
    return found


class Kernels:
    """Launches one variant's kernels. CuPy passes arguments unchecked and ignores strides, so they are checked here.

    `function(variant, name)` returns something to call as a `cupy.RawKernel` is, with arrays of `array_type`.
    """

    def __init__(self, variant: Variant, function: Callable[[Variant, str], Any], array_type: Any):
        self.variant = variant
        self.function = function
        self.array_type = array_type
        self.signatures = signatures(variant)

    def blocks(self, name: str, count: int, *arguments: Any) -> None:
        """Launch exactly this many blocks. None stands for a null pointer."""
        signature = self.signatures[name]
        passed = []
        for parameter, argument in zip(signature.parameters, arguments, strict=True):
            if not parameter.pointer:
                argument = parameter.dtype.type(argument)
            elif argument is None:
                argument = NULL
            elif not self._fits(argument, parameter.dtype):
                raise TypeError(f"{name}: {parameter.name} must be a C-ordered {parameter.dtype} array on the device")
            passed.append(argument)
        if count:
            self.function(self.variant, name)((count,), (signature.threads,), tuple(passed))

    def _fits(self, array: Any, dtype: np.dtype) -> bool:
        return isinstance(array, self.array_type) and array.dtype == dtype and array.flags.c_contiguous

    def threads(self, name: str, count: int, *arguments: Any) -> None:
        """Launch a kernel that loops over work for `count` threads."""
        self.blocks(name, min(-(-count // self.signatures[name].threads), MOST_BLOCKS), *arguments)

    def tasks(self, name: str, rows: int, runs: int, *arguments: Any, chunk: int = CHUNK) -> None:
        """Launch a kernel whose blocks loop over each run's chunks of rows."""
        self.blocks(name, min(-(-rows // chunk) * runs, MOST_BLOCKS), *arguments)
