"""The decorators of kernels, which compile lazily, without the GIL or reference counts, and are cached on disk."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite.binding import ffi
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import CPUDispatcher

from kmbackend.backends.cpu.runtime.cache import cache_for
from kmbackend.backends.cpu.runtime.compiler import InnerCompiler, KernelCompiler
from kmbackend.numerics.forking import LOADING

_OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Kernel(CPUDispatcher):
    def __init__(self, function: Callable[..., Any]):
        super().__init__(function, {}, _OPTIONS | {"nopython": True, "nogil": True}, KernelCompiler)
        self._cache = cache_for(function)

    def compile(self, signature: Any) -> Any:
        with LOADING:
            return super().compile(signature)


def _free_llvm_in_child() -> None:
    """No kernel is compiling at a fork, but any thread may be in LLVM, collecting the garbage that compiling left.

    The fork cannot wait for that thread, which may need this lock while it holds another that the fork waits for.
    """
    guard = ffi.lib._lock
    if guard._lock.acquire(blocking=False):
        guard._lock.release()
    else:
        guard._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_llvm_in_child)

_INNER: Any = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": InnerCompiler}


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls."""
    return _Kernel(function)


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
