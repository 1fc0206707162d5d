"""How kernels are compiled: lazily, without the GIL or reference counts, cached on disk, and announced once."""

import gc
import hashlib
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba import extending, types
from numba.core import cgutils, config, event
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


class _LinkedOnly(JITCodeLibrary):
    """Code that runs only inside the kernels it is linked into. Finishing it only there saves seconds."""

    def _optimize_final_module(self) -> None:
        """Left to the kernels."""

    def _finalize_final_module(self) -> None:
        """Make no machine code, which kernels would then call in place of their own optimised copy."""
        whole, self._final_module = self._final_module, self._final_module.clone()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()
        self._final_module = whole


class _InnerCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any):
        super().__init__(typing, target, _LinkedOnly(target.codegen(), "inner"), *rest)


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
    """Says once why there is a wait, and shortens it. Numba compiles one function at a time, so no other is affected.

    The kernels are vectorised by hand, and run no faster for LLVM's higher levels.
    """

    def __init__(self) -> None:
        self._announced, self._depth, self._undo = False, 0, ExitStack()

    def on_start(self, started: Any) -> None:
        if not self._depth and started.data["dispatcher"].py_func.__module__.startswith(__package__):
            if not self._announced:
                print("kmbackend: compiling kernels for this CPU; this takes a few seconds, once.", file=sys.stderr)
            level = vars(config)["OPT"]
            self._announced, vars(config)["OPT"] = True, type(level)(1)
            self._undo.callback(setattr, config, "OPT", level)
            if gc.isenabled():
                gc.disable()
                self._undo.callback(gc.enable)
        self._depth += 1

    def on_end(self, ended: Any) -> None:
        self._depth = max(self._depth - 1, 0)
        if not self._depth:
            self._undo.close()


event.register("numba:compile", _Compiling())
