"""The items of a kernel call, which its threads claim one at a time, and other atomic operations."""

from typing import Any

from numba import types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from kmbackend.backends.cpu.runtime.jit import intrinsic
from kmbackend.backends.cpu.runtime.llvm import I64
from kmbackend.backends.cpu.runtime.structs import Longs, Struct


class Queue(Struct):
    span: Longs  # the next item, and one past the last


class _Claims(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Claims", types.int64)


@register_model(_Claims)
class _ClaimsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Claims):
        super().__init__(manager, kind, I64.as_pointer())


@intrinsic
def claimed(_: Any, span: Any) -> Any:
    """`for item in claimed(queue.span)` gives each item to one thread."""
    return _Claims()(span), lambda context, builder, signature, args: args[0]


@lower_builtin("iternext", _Claims)
@iternext_impl(RefType.UNTRACKED)
def _claim(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    item = builder.atomic_rmw("add", args[0], I64(1), "monotonic")
    stop = builder.load_atomic(builder.gep(args[0], [I64(1)]), "monotonic", 8)
    result.set_valid(builder.icmp_signed("<", item, stop))
    result.yield_(item)


def _atomic(operation: str) -> Any:
    @intrinsic
    def change(_: Any, pointer: Any, index: Any, value: Any) -> Any:
        """Change `pointer[index]` as one step that all threads see in the same order, and return what it was."""

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.atomic_rmw(operation, builder.gep(args[0], [args[1]]), args[2], "seq_cst")

        return types.int64(pointer, types.int64, types.int64), build

    return change


fetch_add = _atomic("add")
exchange = _atomic("xchg")


@intrinsic
def atomic_load(_: Any, pointer: Any, index: Any) -> Any:
    """`pointer[index]`, which another thread may change."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.gep(args[0], [args[1]]), "seq_cst", 8)

    return types.int64(pointer, types.int64), build
