"""Branches and loops for generated code."""

from collections.abc import Callable
from typing import Any

from kmbackend.backends.cpu.runtime.simd import I32, I64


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
    head, inside, after = (builder.append_basic_block() for _ in range(3))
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
