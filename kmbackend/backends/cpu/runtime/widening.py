"""Reading values of any dtype as float64."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from kmbackend.backends.cpu.runtime.jit import inner, intrinsic
from kmbackend.backends.cpu.runtime.llvm import F32, F64, I32, I64, broadcast, hint, plain_loop, read, switch_on, write
from kmbackend.backends.cpu.runtime.structs import Bytes, Doubles

DTYPES = [np.dtype(code) for code in ("f4", "f8", "f2", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8")]


def _doubles(builder: Any, pointer: Any, index: Any, dtype: np.dtype, lanes: int) -> Any:
    element = {"f4": F32, "f8": F64}.get(dtype.str[1:], ir.IntType(8 * dtype.itemsize))
    values = read(builder, builder.bitcast(pointer, element.as_pointer()), index, ir.VectorType(element, lanes))
    doubles = ir.VectorType(F64, lanes)
    if dtype == np.float16:
        # By shifting bits, since a CPU without half-precision instructions would need a library call.
        ints = ir.VectorType(I32, lanes)
        word = builder.and_(builder.shl(builder.sext(values, ints), ints([13] * lanes)), ints([0x8FFFE000] * lanes))
        special = builder.icmp_unsigned("==", builder.and_(word, ints([0xF800000] * lanes)), ints([0xF800000] * lanes))
        word = builder.select(special, builder.or_(word, ints([0x7F800000] * lanes)), word)
        single = builder.bitcast(word, ir.VectorType(F32, lanes))
        return builder.fmul(builder.fpext(single, doubles), doubles([2.0**112] * lanes))
    if dtype.kind == "f":
        return builder.fpext(values, doubles)
    return (builder.sitofp if dtype.kind == "i" else builder.uitofp)(values, doubles)


@intrinsic
def widen(_: Any, data: Any, dtype: Any, first: Any, count: Any, scale: Any, out: Any, ahead: Any) -> Any:
    """`out[:count] = data.view(DTYPES[dtype])[first:first + count] * scale`: the only code that knows the dtype.

    As it goes, it prefetches what lies `ahead` bytes on.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, code, first, count, scale, out, ahead = args
        whole = builder.and_(count, I64(-8))
        coming = builder.gep(data, [ahead])

        def convert(dtype: np.dtype) -> None:
            for start, stop, lanes in ((I64(0), whole, 8), (whole, count, 1)):

                def body(i: Any, _: Any, lanes: int = lanes) -> None:
                    place = builder.add(first, i)
                    hint(builder, coming, builder.mul(place, I64(dtype.itemsize)))
                    values = _doubles(builder, data, place, dtype, lanes)
                    write(builder, out, i, builder.fmul(values, broadcast(builder, scale, lanes)))

                plain_loop(builder, start, stop, lanes, [], body)

        switch_on(builder, code, dict(enumerate(DTYPES)), convert)

    return types.void(data, types.int64, types.int64, types.int64, types.float64, out, types.int64), build


@inner
def read_values(data: Bytes, dtype: int, first: int, count: int, scale: float, out: Doubles, ahead: int) -> None:
    """`widen`, compiled once."""
    widen(data, dtype, first, count, scale, out, ahead)
