"""How kernels are compiled: lazily, without the GIL or reference counts, cached on disk, and announced once."""

import gc
import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba import extending, types
from numba.core import cgutils, event
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Numba's cache notices edits to a kernel's own file only, so each kernel's name carries a digest of all their
# sources, and of the reference's, whose constants they use.
_SOURCES = sorted([*Path(__file__).parent.glob("*.py"), *Path(__file__).parents[2].glob("reference/*.py")])
_DIGEST = hashlib.sha256(b"".join(source.read_bytes() for source in _SOURCES)).hexdigest()


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports everything that compiled code might need, which takes half a second.

        These kernels need none of it.
        """
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _Unpolished(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Each kernel that this code is linked into optimises it there."""


class _InnerCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any):
        super().__init__(typing, target, _Unpolished(target.codegen(), "inner"), *rest)


_INNER: Any = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _InnerCompiler}


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls."""
    function.__qualname__ += "_" + _DIGEST[:12]
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder for the cache is writable
        dispatcher._cache = _Cache(function)
    return dispatcher


@cache
def entry_point(kernel: Any, *layouts: Any) -> int:
    """The address of a kernel's machine code for these `Struct` classes."""
    signature = tuple(layout._numba_type_ for layout in layouts)
    kernel.compile(signature)
    compiled = kernel.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def inner(function: Callable[..., Any]) -> Any:
    """A function that kernels call."""
    return numba.njit(**_INNER)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A function that kernels call once for each row."""
    return numba.njit(forceinline=True, **_INNER)(function)


def intrinsic(function: Callable[..., Any], literal: bool = False) -> Any:
    """A function that builds its own LLVM code. It gets the typing context, then its arguments' types."""
    return extending.intrinsic(prefer_literal=literal)(function)


def literal_intrinsic(function: Callable[..., Any]) -> Any:
    """One that sees the values of constant arguments."""
    return intrinsic(function, literal=True)


def by_type(versions: dict[type, Any]) -> Any:
    """A function that stands for one of several, by the class of its first argument, a `Struct`."""

    @intrinsic
    def generic(typing: Any, *args: Any) -> Any:
        version = types.Dispatcher(versions[args[0].layout])
        signature = typing.resolve_function_type(version, args, {})

        def build(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            return context.get_function(version, signature)(builder, cgutils.unpack_tuple(builder, packed[0]))

        return signature.return_type(types.StarArgTuple.from_types(args)), build

    return generic


class _Compiling(event.Listener):
    """Says once why there is a wait, and shortens it by a tenth by holding off the garbage collector."""

    announced, depth, collecting = False, 0, True

    def on_start(self, started: Any) -> None:
        if not self.depth and not started.data["dispatcher"].py_func.__module__.startswith(__package__):
            return
        if not self.announced:
            self.announced = True
            print("kmbackend: compiling kernels for this CPU; this takes a few seconds, once.", file=sys.stderr)
        if not self.depth:
            self.collecting = gc.isenabled()
            gc.disable()
        self.depth += 1

    def on_end(self, ended: Any) -> None:
        if self.depth == 1 and self.collecting:
            gc.enable()
        self.depth = max(self.depth - 1, 0)


event.register("numba:compile", _Compiling())
