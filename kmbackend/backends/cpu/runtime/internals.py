"""What the kernels assume about Numba, NumPy and Python that those do not promise. It is checked at import."""

import ctypes
import pkgutil
import platform
from collections.abc import Iterator

import numba
import numpy as np

from kmbackend.errors import DeviceError

ARRAY_DATA = object.__basicsize__  # where an array keeps the pointer to its data
BYTES_DATA = bytes.__basicsize__ - 1  # where the contents of a bytes object start
NAMES = (
    "llvmlite.binding.ffi:lib._lock._lock",
    "numba.core.caching:CompileResultCacheImpl.check_cachable",
    "numba.core.caching:CompileResultCacheImpl.locator",
    "numba.core.caching:CompileResultCacheImpl.rebuild",
    "numba.core.caching:CompileResultCacheImpl.reduce",
    "numba.core.caching:NullCache.load_overload",
    "numba.core.caching:NullCache.save_overload",
    "numba.core.callconv:CPUCallConv.return_user_exc",
    "numba.core.codegen:JITCPUCodegen.magic_tuple",
    "numba.core.codegen:JITCPUCodegen.set_env",
    "numba.core.codegen:JITCodeLibrary._ensure_finalized",
    "numba.core.codegen:JITCodeLibrary._finalize_final_module",
    "numba.core.codegen:JITCodeLibrary._optimize_final_module",
    "numba.core.codegen:JITCodeLibrary.enable_object_caching",
    "numba.core.codegen:JITCodeLibrary.get_pointer_to_function",
    "numba.core.compiler:Compiler.define_pipelines",
    "numba.core.compiler_machinery:CompilerPass.name",
    "numba.core.cpu:CPUTargetOptions._nrt",
    "numba.core.cpu:CPUTargetOptions.no_cfunc_wrapper",
    "numba.core.cpu:CPUTargetOptions.no_cpython_wrapper",
    "numba.core.imputils:iternext_impl",
    "numba.core.registry:CPUDispatcher.compile",
    "numba.core.serialize:dumps",
    "numba.core.typing.templates:AttributeTemplate",
)


def check() -> None:
    broken = next(_broken_assumptions(), None)
    if broken:
        raise DeviceError(
            f"the CPU kernels cannot run on Python {platform.python_version()} with Numba {numba.__version__} and "
            f"NumPy {np.__version__}: {broken}. Install the versions that kmbackend requires, or set "
            "NUMBA_DISABLE_JIT=1 to do without the kernels"
        )


def _broken_assumptions() -> Iterator[str]:
    for name in NAMES:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            yield f"{name} is missing"
    array = np.zeros(3)[1:]
    text = b"kmbackend"
    if ctypes.c_void_p.from_address(id(array) + ARRAY_DATA).value != array.ctypes.data:
        yield "arrays are laid out differently"
    if ctypes.string_at(id(text) + BYTES_DATA, len(text)) != text:
        yield "bytes are laid out differently"
    if ctypes.sizeof(ctypes.c_void_p) != 8:
        yield "addresses do not have 64 bits"
    if not _calls_are_as_expected():
        yield "compiled functions are called differently"
    if not _libraries_are_as_expected():
        yield "a code library is marked as finished differently"


def _calls_are_as_expected() -> bool:
    """Whether a function returns a status, and takes places for its result and its error before its arguments."""
    from numba.core import callconv
    from numba.core.registry import cpu_target

    kind = cpu_target.target_context.call_conv.get_function_type(numba.none, (numba.int64,))
    arguments = ["pointer" if argument.is_pointer else str(argument) for argument in kind.args]
    statuses = [code.constant for code in (callconv.RETCODE_OK, callconv.RETCODE_NONE, callconv.RETCODE_USEREXC)]
    return str(kind.return_type) == "i32" and arguments == ["pointer", "pointer", "i64"] and statuses == [0, -2, 1]


def _libraries_are_as_expected() -> bool:
    from numba.core.registry import cpu_target

    return hasattr(cpu_target.target_context.codegen().create_library("check"), "_finalized")
