"""Pointers and working memory, inside kernels."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmbackend.backends.cpu.runtime.internals import ARRAY_DATA
from kmbackend.backends.cpu.runtime.jit import intrinsic
from kmbackend.backends.cpu.runtime.llvm import I8, I64, call
from kmbackend.backends.cpu.runtime.structs import LINE

NO_MEMORY = "a kernel could not get its working memory"


@intrinsic
def given(_: Any, pointer: Any) -> Any:
    """Whether an array field was not None."""
    return types.boolean(pointer), lambda context, builder, signature, args: cgutils.is_not_null(builder, args[0])


@intrinsic
def data_of(_: Any, array: Any, dtype: Any) -> Any:
    """The data of the NumPy array with this `id`."""
    result = types.CPointer(dtype.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = builder.add(args[0], I64(ARRAY_DATA))
        return builder.load(builder.inttoptr(place, context.get_value_type(result).as_pointer()))

    return result(types.int64, dtype), build


@intrinsic
def nothing(_: Any, pointer: Any) -> Any:
    """A pointer of the same type that is not `given`."""
    return pointer(pointer), lambda context, builder, signature, args: args[0].type(None)


@intrinsic
def at(_: Any, pointer: Any, index: Any) -> Any:
    """A pointer to `pointer[index]`."""
    return pointer(pointer, types.int64), lambda context, builder, signature, args: builder.gep(args[0], args[1:])


@intrinsic
def distance(_: Any, base: Any, pointer: Any) -> Any:
    """The index that `at` needs to get from `base` to `pointer`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.ptrtoint(args[0], I64)
        second = builder.ptrtoint(args[1], I64)
        return builder.sdiv(builder.sub(second, first), I64(base.dtype.bitwidth // 8))

    return types.int64(base, pointer), build


@intrinsic
def view(_: Any, pointer: Any, dtype: Any) -> Any:
    """The same memory as another type."""
    result = types.CPointer(dtype.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(pointer, dtype), build


@intrinsic
def allocate(_: Any, count: Any, dtype: Any) -> Any:
    """Uninitialised working memory that starts on a cache line, with a spare line at its end. `release` frees it.

    If there is none, the kernel ends there with a MemoryError, and what it holds is not freed. So a
    kernel takes memory that grows with the rows in one piece.
    """
    result = types.CPointer(dtype.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = builder.add(builder.mul(args[0], I64(dtype.dtype.bitwidth // 8)), I64(2 * LINE))
        block = call(builder, "malloc", I8.as_pointer(), size)
        with builder.if_then(cgutils.is_null(builder, block), likely=False):
            context.call_conv.return_user_exc(builder, MemoryError, (NO_MEMORY,))
        skip = builder.sub(I64(LINE), builder.and_(builder.ptrtoint(block, I64), I64(LINE - 1)))
        first = builder.gep(block, [skip])
        builder.store(builder.trunc(skip, I8), builder.gep(first, [I64(-1)]))
        return builder.bitcast(first, context.get_value_type(result))

    return result(types.int64, dtype), build


@intrinsic
def release(_: Any, pointer: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = builder.bitcast(args[0], I8.as_pointer())
        skip = builder.zext(builder.load(builder.gep(first, [I64(-1)])), I64)
        call(builder, "free", ir.VoidType(), builder.gep(first, [builder.neg(skip)]))

    return types.void(pointer), build
