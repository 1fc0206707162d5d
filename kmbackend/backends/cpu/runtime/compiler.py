"""Numba's compiler, cut down to what the kernels need, since users wait for the first compile.

Only our own functions go through these classes. Numba's settings, and other code that uses Numba, stay as they are.
"""

import copy
import sys
from functools import cache, partial
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# These serve what kernels do without: `with`, `raise`, closures, comprehensions, array expressions, `literally`,
# `literal_unroll`, `isinstance`, and Numba's own inlining. A pass that Numba renames simply runs again.
UNUSED_PASSES = frozenset(
    {
        "LiteralPropagation",
        "Rewrite dynamic raises",
        "dead_branch_prune",
        "find_literally",
        "inline_closure_likes",
        "inline_inlinables",
        "inline_overloads",
        "literal_unroll",
        "make_function_op_code_to_jit_function",
        "nopython_rewrites",
        "nopython_supported_feature_validation",
        "rewrite_semantic_constants",
        "with_lifting",
    }
)


class _LinkOnlyLibrary(JITCodeLibrary):
    """Code that runs only inside the kernels it is linked into, and is optimised and made machine code only there."""

    def _optimize_final_module(self) -> None:
        """Left to the kernels."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        """There is no machine code to point to."""
        self._ensure_finalized()
        return 0


def _at_level_one(codegen: Any) -> Any:
    """A copy of the code generator that optimises less. Kernels are vectorised by hand, and gain nothing from more."""
    copied = copy.copy(codegen)
    if hasattr(codegen, "_pass_builder"):  # older versions of Numba fix the level when they start
        copied._pass_builder = partial(codegen._pass_builder, opt=1)
    return copied


@cache
def _announce() -> None:
    print("kmbackend: compiling kernels for this CPU; this takes a few seconds, once.", file=sys.stderr)


class _ShortCompiler(Compiler):
    def define_pipelines(self) -> Any:
        pipelines = super().define_pipelines()
        for pipeline in pipelines:
            pipeline.passes[:] = [entry for entry in pipeline.passes if entry[0].name() not in UNUSED_PASSES]
        return pipelines


class InnerCompiler(_ShortCompiler):
    """For functions that only kernels call."""

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any):
        codegen = _at_level_one(target.codegen())
        codegen.set_env = lambda name, env: None  # it would write to the machine code's variables, and there are none
        library = _LinkOnlyLibrary(codegen, "inner")
        super().__init__(typing, target, library, *rest)


class KernelCompiler(_ShortCompiler):
    """For functions that Python calls."""

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any):
        _announce()
        library = JITCodeLibrary(_at_level_one(target.codegen()), "kernel")
        library.enable_object_caching()
        super().__init__(typing, target, library, *rest)
