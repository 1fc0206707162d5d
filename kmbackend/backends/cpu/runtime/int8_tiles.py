"""Generated loops for int8 products. They do nothing on a CPU without VNNI, where they are not called."""

from typing import Any

from llvmlite import ir
from numba import types

from kmbackend.backends.cpu.runtime.jit import intrinsic
from kmbackend.backends.cpu.runtime.llvm import (
    F32,
    I8,
    I16,
    I32,
    I64,
    broadcast,
    call,
    element,
    hint,
    plain_loop,
    read,
    write,
)
from kmbackend.backends.cpu.runtime.target import AVX512, HAS_VNNI, REGISTER
from kmbackend.backends.cpu.runtime.tiles import INT8_DOT, LANES, build_tile, chosen_rows, four_totals, int16_step


@intrinsic
def int8_tile(
    _: Any, panel: Any, words: Any, centers: Any, chosen: Any, size: Any, out: Any, base: Any, starts: Any
) -> Any:
    """`tile` for unsigned and signed bytes. As it goes, it prefetches the int16 rows at `starts[:4]`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        panel, words, centers, chosen, size, out, base, starts = args

        def fetch(word: Any) -> None:
            start = element(builder, starts, builder.and_(word, I64(3)))
            hint(builder, base, builder.add(start, builder.add(word, word)))

        build_tile(builder, [INT8_DOT], (I64(INT8_DOT), panel, words, centers, words, chosen, size, out), fetch)

    return types.void(panel, types.int64, centers, chosen, types.int64, out, base, starts), build


@intrinsic
def four_sums(_: Any, base: Any, starts: Any, centers: Any, chosen: Any, stride: Any, pairs: Any, out: Any) -> Any:
    """What `long_tile` would write at the four places `pairs`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        base, starts, centers, chosen, stride, pairs, out = args
        floats = ir.VectorType(F32, REGISTER)
        zero = ir.Constant(ir.VectorType(I32, REGISTER), None)
        places = [builder.zext(element(builder, pairs, I64(i)), I64) for i in range(4)]
        rows = [builder.gep(base, [element(builder, starts, builder.urem(p, I64(LANES)))]) for p in places]
        columns = [
            chosen_rows(builder, centers, stride, builder.gep(chosen, [builder.udiv(p, I64(LANES))]), 1)[0]
            for p in places
        ]

        def body(word: Any, sums: list[Any]) -> list[Any]:
            xs = [read(builder, row, word, floats) for row in rows]
            cs = [read(builder, column, word, floats) for column in columns]
            return [int16_step(builder, *operands) for operands in zip(sums, xs, cs, strict=True)]

        if HAS_VNNI:
            totals = four_totals(builder, plain_loop(builder, I64(0), stride, REGISTER, [zero] * 4, body))
            for i, place in enumerate(places):
                write(builder, out, place, builder.sitofp(builder.extract_element(totals, I32(i)), F32))

    return types.void(base, starts, centers, chosen, types.int64, pairs, out), build


@intrinsic
def to_int8(_: Any, words: Any, stride: Any, multiplier: Any, shift: Any, out: Any) -> Any:
    """Write `round(q * multiplier / 2**15) + shift` for each int16 q. Return the residues' squares, in 256ths."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words, stride, multiplier, shift, out = args
        count = 2 * REGISTER
        zero = ir.Constant(ir.VectorType(I32, REGISTER), None)
        shorts = ir.VectorType(I16, count)
        multiplier = broadcast(builder, builder.trunc(multiplier, I16), count)
        shift = broadcast(builder, builder.trunc(shift, I16), count)

        def body(word: Any, sums: list[Any]) -> list[Any]:
            q = read(builder, words, word, shorts)
            name = "llvm.x86.avx512.pmul.hr.sw.512" if AVX512 else "llvm.x86.avx2.pmul.hr.sw"
            whole = builder.add(call(builder, name, shorts, q, multiplier), shift)
            write(builder, out, builder.lshr(word, I64(1)), builder.trunc(whole, ir.VectorType(I8, count)))
            rest = builder.ashr(builder.mul(q, builder.add(multiplier, multiplier)), shorts([8] * count))
            return [int16_step(builder, sums[0], rest, rest)]

        if not HAS_VNNI:
            return I32(0)
        (sums,) = plain_loop(builder, I64(0), stride, REGISTER, [zero], body)
        return call(builder, f"llvm.vector.reduce.add.v{REGISTER}i32", I32, sums)

    return types.int32(words, types.int64, types.int64, types.int64, out), build
