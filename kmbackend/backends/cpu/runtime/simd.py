"""A vector type for kernels, on LLVM's portable vectors, which it splits to fit whatever registers the CPU has.

Arithmetic and comparisons work lane by lane, a scalar stands for itself in every lane, and nothing is fused or
reordered unless asked for.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from kmbackend.backends.cpu.runtime.jit import intrinsic, literal_intrinsic
from kmbackend.backends.cpu.runtime.llvm import F32, I32, I64, broadcast, element, hint, maths, read, shuffle, write


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int):
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector):
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes))


def _vector_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _spread(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """The values as vectors of one type."""
    vector = _vector_among(*kinds)
    return [
        value if kind == vector else broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _binary(functions: list[Any], build: Callable[..., Any], compares: bool = False) -> None:
    def typing(_: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            vector = _vector_among(left, right)
            return Vector(types.boolean, vector.lanes) if vector and compares else vector

        return typer

    def lowering(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, *_spread(context, builder, signature.args, args))

    for function in functions:
        type_callable(function)(typing)
        for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(function, *kinds)(lowering)


def _compare(symbol: str) -> Callable[..., Any]:
    def build(builder: Any, a: Any, b: Any) -> Any:
        return (builder.icmp_signed if isinstance(a.type.element, ir.IntType) else builder.fcmp_ordered)(symbol, a, b)

    return build


def minimum(a: Any, b: Any) -> Any:
    """`a if a < b else b` in each lane."""


def maximum(a: Any, b: Any) -> Any:
    """`a if a > b else b` in each lane."""


_binary([operator.add, operator.iadd], ir.IRBuilder.fadd)
_binary([operator.sub, operator.isub], ir.IRBuilder.fsub)
_binary([operator.mul, operator.imul], ir.IRBuilder.fmul)
_binary([operator.truediv], ir.IRBuilder.fdiv)
_binary([operator.lt], _compare("<"), compares=True)
_binary([operator.le], _compare("<="), compares=True)
_binary([operator.eq], _compare("=="), compares=True)
_binary([minimum], lambda builder, a, b: builder.select(_compare("<")(builder, a, b), a, b))
_binary([maximum], lambda builder, a, b: builder.select(_compare(">")(builder, a, b), a, b))


@literal_intrinsic
def load(_: Any, pointer: Any, index: Any, lanes: Any) -> Any:
    """`pointer[index:index + lanes]`; `lanes` is a constant, or a vector that has that many."""
    result = Vector(pointer.dtype, lanes.lanes if isinstance(lanes, Vector) else lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return read(builder, args[0], args[1], context.get_value_type(result))

    return result(pointer, types.int64, lanes), build


@intrinsic
def store(_: Any, pointer: Any, index: Any, vector: Any) -> Any:
    return types.void(pointer, types.int64, vector), lambda context, builder, signature, args: write(builder, *args)


@literal_intrinsic
def full(_: Any, value: Any, dtype: Any, lanes: Any) -> Any:
    result = Vector(dtype.dtype, lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, args[0], result.lanes)

    return result(dtype.dtype, dtype, lanes), build


@intrinsic
def gather(_: Any, pointer: Any, indices: Any) -> Any:
    """`pointer[indices]`."""
    result = Vector(pointer.dtype, indices.lanes)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.Constant(context.get_value_type(result), None)
        for lane in map(I32, range(result.lanes)):
            index = builder.sext(builder.extract_element(args[1], lane), I64)
            vector = builder.insert_element(vector, element(builder, args[0], index), lane)
        return vector

    return result(pointer, indices), build


@literal_intrinsic
def fields(_: Any, pointer: Any, indices: Any, lanes: Any) -> Any:
    """Four vectors, from the records of four floats that `indices[:lanes]` name; with None, from the first ones."""
    count = lanes.literal_value
    result = types.UniTuple(Vector(pointer.dtype, count), 4)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def record(lane: int) -> Any:
            index = I32(lane) if indices == types.none else element(builder, args[1], I64(lane))
            return read(builder, args[0], builder.mul(builder.sext(index, I64), I64(4)), ir.VectorType(F32, 4))

        def mix(a: Any, b: Any, order: tuple[int, ...]) -> Any:
            return shuffle(
                builder, a, b, (block + i % 4 + i // 4 * count for block in range(0, count, 4) for i in order)
            )

        columns = []
        for first in range(4):
            parts = [record(lane) for lane in range(first, count, 4)]
            while len(parts) > 1:
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
            columns.append(parts[0])
        halves = [[mix(columns[i], columns[i + 1], order) for i in (0, 2)] for order in ((0, 4, 1, 5), (2, 6, 3, 7))]
        found = [mix(a, b, order) for a, b in halves for order in ((0, 1, 4, 5), (2, 3, 6, 7))]
        return context.make_tuple(builder, result, found)

    return result(pointer, indices, lanes), build


@intrinsic
def look_up(_: Any, table: Any, indices: Any, first: Any) -> Any:
    """`table[(indices - first) % lanes]`, for a table that is itself a vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        lanes = table.lanes
        places = builder.sub(args[1], broadcast(builder, args[2], lanes))
        places = builder.and_(places, broadcast(builder, I32(lanes - 1), lanes))
        for lane in map(I32, range(lanes)):
            value = builder.extract_element(args[0], builder.extract_element(places, lane))
            vector = builder.insert_element(vector, value, lane)
        return vector

    return table(table, indices, types.int32), build


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_spread(context, builder, signature.args[1:], args[1:]))

    return _vector_among(yes, no)(mask, yes, no), build


@intrinsic
def fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, with one rounding or two: for screens only."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return maths(builder, "fmuladd", *_spread(context, builder, signature.args, args))

    return _vector_among(a, b, c)(a, b, c), build


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, signature, args: maths(builder, "fabs", *args)


@intrinsic
def root(_: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, signature, args: maths(builder, "sqrt", *args)


@intrinsic
def narrow(_: Any, vector: Any, dtype: Any) -> Any:
    """Float64 lanes as float32, or whole numbers as integers."""
    result = Vector(dtype.dtype, vector.lanes)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(result)
        if dtype.dtype == types.float32:
            return builder.fptrunc(args[0], kind)
        return builder.trunc(builder.fptosi(args[0], ir.VectorType(I32, vector.lanes)), kind)

    return result(vector, dtype), build


def _across(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def across(_: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            step = 1
            while step < vector.lanes:
                value = combine(builder, value, shuffle(builder, value, value, (i ^ step for i in range(vector.lanes))))
                step *= 2
            return builder.extract_element(value, I32(0))

        return vector.dtype(vector), build

    return across


total = _across(ir.IRBuilder.fadd)  # neighbours first, as NumPy adds eight partial sums
largest = _across(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smallest = _across(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """An integer with bit i set where lane i is true."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), I64)

    return types.int64(mask), build


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def prefetch(_: Any, pointer: Any, index: Any) -> Any:
    return types.void(pointer, types.int64), lambda context, builder, signature, args: hint(builder, *args)
