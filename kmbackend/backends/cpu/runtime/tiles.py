"""Small matrix products whose sums stay in registers, and the transposes that feed them.

They are generated for the CPU at hand. A panel is `LANES` rows, stored word by word so that a vector holds one word of
many rows.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from kmbackend.backends.cpu.runtime.jit import intrinsic
from kmbackend.backends.cpu.runtime.llvm import (
    F32,
    I32,
    I64,
    broadcast,
    call,
    element,
    hint,
    maths,
    plain_loop,
    read,
    shuffle,
    switch_on,
    write,
)
from kmbackend.backends.cpu.runtime.target import AVX512, HAS_INT16, HAS_VNNI, REGISTER

LANES = 2 * REGISTER  # rows in a panel
GROUP = 8 if AVX512 else 5  # centers scored together
LONG_GROUP = 6 if AVX512 else 3

# What the 32-bit words of a panel hold, and how they are combined with a center's.
INT16_DOT, FLOAT_DOT, FLOAT_L1, INT8_DOT = range(4)


# Three rounds of shuffles that transpose 8 x 8 words: which two vectors meet, and the lanes of the first result.
_ROUNDS = ((1, (0, 8, 1, 9, 4, 12, 5, 13), 2), (2, (0, 1, 8, 9, 4, 5, 12, 13), 2), (4, (0, 1, 2, 3, 8, 9, 10, 11), 4))
_COLUMN_OF = (0, 2, 1, 3, 4, 6, 5, 7)


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """Eight vectors transposed, each block of eight lanes by itself."""
    size = vectors[0].type.count
    for apart, low, shift in _ROUNDS:
        lanes = [block + lane % 8 + lane // 8 * size for block in range(0, size, 8) for lane in low]
        for i in (i for i in range(8) if not i & apart):
            a = vectors[i]
            b = vectors[i + apart]
            vectors[i] = shuffle(builder, a, b, lanes)
            vectors[i + apart] = shuffle(builder, a, b, (lane + shift for lane in lanes))
    return [vectors[i] for i in _COLUMN_OF]


@intrinsic
def transpose(_: Any, base: Any, starts: Any, words: Any, panel: Any) -> Any:
    """`panel[w * LANES + lane] = base[starts[lane] + w]`, for `words` rounded up to a multiple of eight."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        base, starts, words, panel = args
        eight = ir.VectorType(F32, 8)

        def half(first: Any, _: Any) -> None:
            lanes = (builder.add(first, I64(lane)) for lane in range(REGISTER))
            rows = [builder.gep(base, [element(builder, starts, lane)]) for lane in lanes]

            def body(word: Any, _: Any) -> None:
                parts = [read(builder, row, word, eight) for row in rows]
                if REGISTER == 16:
                    parts = [shuffle(builder, parts[i], parts[i + 8], range(16)) for i in range(8)]
                corner = builder.add(builder.mul(word, I64(LANES)), first)
                for i, column in enumerate(_transposed(builder, parts)):
                    write(builder, panel, builder.add(corner, I64(i * LANES)), column)

            plain_loop(builder, I64(0), words, 8, [], body)

        plain_loop(builder, I64(0), I64(LANES), REGISTER, [], half)

    return types.void(base, starts, types.int64, panel), build


@intrinsic
def transpose_eight(_: Any, square: Any, out: Any, stride: Any) -> Any:
    """`out[i * stride + j] = square[j * 8 + i]`, for i and j below eight."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        parts = [read(builder, args[0], I64(8 * j), ir.VectorType(F32, 8)) for j in range(8)]
        for i, column in enumerate(_transposed(builder, parts)):
            write(builder, args[1], builder.mul(args[2], I64(i)), column)

    return types.void(square, out, types.int64), build


@intrinsic
def list_bits(_: Any, mask: Any, first: Any, out: Any) -> Any:
    """Write `first + i` for each of the low 16 bits i that is set, and return how many. `out` has room for 16."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask, first, out = args
        if AVX512:
            ints = ir.VectorType(I32, 16)
            values = builder.add(broadcast(builder, builder.trunc(first, I32), 16), ints(list(range(16))))
            lanes = builder.bitcast(builder.trunc(mask, ir.IntType(16)), ir.VectorType(ir.IntType(1), 16))
            write(
                builder, out, I64(0), call(builder, "llvm.x86.avx512.mask.compress.v16i32", ints, values, values, lanes)
            )
            return builder.ctpop(mask)
        count = I64(0)
        for bit in map(I64, range(16)):
            write(builder, out, count, builder.trunc(builder.add(first, bit), I32))
            count = builder.add(count, builder.and_(builder.lshr(mask, bit), I64(1)))
        return count

    return types.int64(types.int64, types.int64, out), build


def int16_step(builder: Any, sums: Any, rows: Any, center: Any) -> Any:
    ints = ir.VectorType(I32, REGISTER)
    shorts = ir.VectorType(ir.IntType(16), 2 * REGISTER)
    if HAS_VNNI:
        operands = (builder.bitcast(value, ints) for value in (rows, center))
        return call(builder, f"llvm.x86.avx512.vpdpwssd.{32 * REGISTER}", ints, sums, *operands)
    name = "llvm.x86.avx512.pmaddw.d.512" if AVX512 else "llvm.x86.avx2.pmadd.wd"
    return builder.add(sums, call(builder, name, ints, builder.bitcast(rows, shorts), builder.bitcast(center, shorts)))


def _int8_step(builder: Any, sums: Any, rows: Any, center: Any) -> Any:
    operands = (builder.bitcast(value, sums.type) for value in (rows, center))
    return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * REGISTER}", sums.type, sums, *operands)


def _dot_step(builder: Any, sums: Any, rows: Any, center: Any) -> Any:
    return maths(builder, "fmuladd", rows, center, sums)


def _l1_step(builder: Any, sums: Any, rows: Any, center: Any) -> Any:
    return builder.fadd(sums, maths(builder, "fabs", builder.fsub(rows, center)))


_STEPS: dict[int, Callable[..., Any]] = {FLOAT_DOT: _dot_step, FLOAT_L1: _l1_step}
if HAS_INT16:
    _STEPS[INT16_DOT] = int16_step
if HAS_VNNI:
    _STEPS[INT8_DOT] = _int8_step


def chosen_rows(builder: Any, centers: Any, stride: Any, chosen: Any, count: int) -> list[Any]:
    indices = (builder.sext(element(builder, chosen, I64(j)), I64) for j in range(count))
    return [builder.gep(centers, [builder.mul(index, stride)]) for index in indices]


def build_tile(builder: Any, kinds: list[int], args: Any, each_word: Callable[[Any], None]) -> None:
    mode, panel, words, centers, stride, chosen, size, out = args
    floats = ir.VectorType(F32, REGISTER)

    def variant(case: tuple[int, int]) -> None:
        kind, count = case
        starts = chosen_rows(builder, centers, stride, chosen, count)
        whole = kind in (INT16_DOT, INT8_DOT)

        def body(word: Any, sums: list[Any]) -> list[Any]:
            each_word(word)
            first = builder.mul(word, I64(LANES))
            halves = [read(builder, panel, builder.add(first, I64(half)), floats) for half in (0, REGISTER)]
            following = []
            for j, start in enumerate(starts):
                center = broadcast(builder, element(builder, start, word), REGISTER)
                following += [_STEPS[kind](builder, sums[2 * j + h], halves[h], center) for h in (0, 1)]
            return following

        zero = ir.Constant(ir.VectorType(I32, REGISTER) if whole else floats, None)
        for i, sums in enumerate(plain_loop(builder, I64(0), words, 1, [zero] * (2 * count), body)):
            write(builder, out, I64(i * REGISTER), builder.sitofp(sums, floats) if whole else sums)

    cases = {kind * GROUP + count: (kind, count) for kind in kinds if kind in _STEPS for count in range(1, GROUP + 1)}
    switch_on(builder, builder.add(builder.mul(mode, I64(GROUP)), size), cases, variant)


@intrinsic
def tile(_: Any, mode: Any, panel: Any, words: Any, centers: Any, stride: Any, chosen: Any, size: Any, out: Any) -> Any:
    """`out[j * LANES + lane]` = a row of the panel combined with center `chosen[j]`, for `j < size <= GROUP`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        build_tile(builder, [INT16_DOT, FLOAT_DOT, FLOAT_L1], args, lambda word: None)

    return types.void(types.int64, panel, types.int64, centers, types.int64, chosen, types.int64, out), build


def four_totals(builder: Any, vectors: list[Any]) -> Any:
    """The totals of four integer vectors, as one vector."""
    for _, low, shift in _ROUNDS[:2]:
        lanes = [block + lane % 8 + lane // 8 * REGISTER for block in range(0, REGISTER, 8) for lane in low]
        vectors = [
            builder.add(shuffle(builder, a, b, lanes), shuffle(builder, a, b, (lane + shift for lane in lanes)))
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    (vector,) = vectors
    while vector.type.count > 4:
        half = vector.type.count // 2
        vector = builder.add(*(shuffle(builder, vector, vector, range(first, first + half)) for first in (0, half)))
    return vector


@intrinsic
def long_tile(_: Any, base: Any, starts: Any, centers: Any, stride: Any, chosen: Any, size: Any, out: Any) -> Any:
    """As `tile`, for `size <= LONG_GROUP` and long int16 rows, which it reads where they lie: at `starts[:LANES]`.

    Lanes run along a row, so nothing is transposed. As it goes, it prefetches the rows at `starts[LANES:]`.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        base, starts, centers, stride, chosen, size, out = args
        floats = ir.VectorType(F32, REGISTER)
        zero = ir.Constant(ir.VectorType(I32, REGISTER), None)

        def variant(count: int) -> None:
            columns = chosen_rows(builder, centers, stride, chosen, count)

            def four_rows(lane: Any, _: Any) -> None:
                places = (builder.add(lane, I64(first + i)) for first in (0, LANES) for i in range(4))
                rows = [builder.gep(base, [element(builder, starts, place)]) for place in places]

                def body(word: Any, sums: list[Any]) -> list[Any]:
                    for row in rows[4:]:
                        hint(builder, row, word)
                    xs = [read(builder, row, word, floats) for row in rows[:4]]
                    cs = [read(builder, column, word, floats) for column in columns]
                    return [int16_step(builder, sums[4 * j + i], xs[i], cs[j]) for j in range(count) for i in range(4)]

                sums = plain_loop(builder, I64(0), stride, REGISTER, [zero] * (4 * count), body)
                for j in range(count):
                    totals = builder.sitofp(four_totals(builder, sums[4 * j : 4 * j + 4]), ir.VectorType(F32, 4))
                    write(builder, out, builder.add(lane, I64(j * LANES)), totals)

            plain_loop(builder, I64(0), I64(LANES), 4, [], four_rows)

        switch_on(builder, size, {count: count for count in range(1, LONG_GROUP + 1) if HAS_INT16}, variant)

    return types.void(base, starts, centers, types.int64, chosen, types.int64, out), build
