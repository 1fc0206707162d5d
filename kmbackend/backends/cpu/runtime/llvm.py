"""Short forms for the LLVM code that intrinsics write: vectors, calls, branches and loops."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
F32 = ir.FloatType()
F64 = ir.DoubleType()


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
    return shuffle(builder, one, one, [0] * lanes)


def read(builder: Any, pointer: Any, index: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer()), align=1)


def write(builder: Any, pointer: Any, index: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(builder.gep(pointer, [index]), value.type.as_pointer()), align=1)


def call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def maths(builder: Any, name: str, *args: Any) -> Any:
    """One of LLVM's floating-point functions."""
    kind = args[0].type
    return call(builder, f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *args)


def hint(builder: Any, pointer: Any, index: Any) -> None:
    """Prefetch `pointer[index]`."""
    address = builder.bitcast(builder.gep(pointer, [index]), cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))


def element(builder: Any, pointer: Any, index: Any) -> Any:
    """`pointer[index]`."""
    return builder.load(builder.gep(pointer, [index]))


def switch_on(builder: Any, value: Any, cases: dict[int, Any], build: Callable[[Any], None]) -> None:
    done = builder.append_basic_block()
    switch = builder.switch(value, done)
    for number, case in cases.items():
        block = builder.append_basic_block()
        switch.add_case(value.type(number), block)
        builder.position_at_end(block)
        build(case)
        builder.branch(done)
    builder.position_at_end(done)


def plain_loop(builder: Any, first: Any, stop: Any, step: int, state: list[Any], body: Callable[..., Any]) -> list[Any]:
    """`for i in range(first, stop, step): state = body(i, state)`, which LLVM is told to leave as it is."""
    before = builder.block
    head = builder.append_basic_block()
    inside = builder.append_basic_block()
    after = builder.append_basic_block()
    builder.branch(head)
    builder.position_at_end(head)
    phis = [builder.phi(value.type) for value in (first, *state)]
    builder.cbranch(builder.icmp_signed("<", phis[0], stop), inside, after)
    builder.position_at_end(inside)
    following = body(phis[0], phis[1:]) or []
    for phi, old, new in zip(phis, (first, *state), (builder.add(phis[0], I64(step)), *following), strict=True):
        phi.add_incoming(old, before)
        phi.add_incoming(new, builder.block)
    module = builder.module
    hints = [module.add_metadata(["llvm.loop.unroll.disable"]), module.add_metadata(["llvm.loop.isvectorized", I32(1)])]
    name = module.add_metadata([f"loop {len(module.metadata)}"])
    name.operands = (name, *hints)  # a loop's identity is a node that refers to itself
    builder.branch(head).set_metadata("llvm.loop", name)
    builder.position_at_end(after)
    return phis[1:]
