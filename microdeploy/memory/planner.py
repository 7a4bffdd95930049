"""Packs buffers and scratch into one arena, reusing the bytes of whatever is dead."""

from dataclasses import dataclass, field

import numpy as np

from microdeploy.memory.lifetimes import lifetimes
from microdeploy.memory.plan import ARENA, STATE, Placement, Plan, align_up, scratch_name
from microdeploy.options import CompileOptions
from microdeploy.program import Call, Program


@dataclass
class _Block:
    """Buffers that follow one another at the same address."""

    bytes: int
    first: int
    last: int
    members: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    offset: int = 0

    def meets(self, other: "_Block") -> bool:
        return self.first <= other.last and other.first <= self.last


def plan_memory(program: Program, options: CompileOptions) -> Plan:
    types = [operand.dtype for step in program.steps for operand in step.operands]
    types += [port.dtype for port, _ in (*program.inputs, *program.outputs)]
    alignment = max([4, *(np.dtype(dtype).itemsize for dtype in types)])
    sizes = {buffer.name: buffer.bytes for buffer in program.buffers}
    spans = natural_spans = lifetimes(program)
    if options.separate_io:
        ports = (operand.storage for _, operand in (*program.inputs, *program.outputs))
        spans = spans | dict.fromkeys(ports, (-1, len(program.steps)))
    blocks = _blocks(program, sizes, spans)
    arena_bytes = _pack(blocks, alignment)
    placements = {
        name: Placement(ARENA, block.offset, *member)
        for block in blocks
        for name, member in block.members.items()
    }
    pools = {ARENA: max(arena_bytes, alignment)}
    for buffer in program.buffers:
        if buffer.initial is not None:
            offset = pools.get(STATE, 0)
            placements[buffer.name] = Placement(STATE, offset, buffer.bytes, -1, len(program.steps))
            pools[STATE] = offset + align_up(buffer.bytes, alignment)
    calls = {at: step for at, step in enumerate(program.steps) if isinstance(step, Call)}
    in_use = {
        call.name: sum(block.bytes for block in blocks if block.first <= at <= block.last)
        for at, call in calls.items()
    }
    floor = max(
        sum(sizes[name] for name, (first, last) in natural_spans.items() if first <= at <= last)
        for at in range(-1, len(program.steps) + 1)
    )
    peak_call = max(in_use, key=in_use.__getitem__, default="")
    return Plan(program, placements, pools, alignment, peak_call, floor)


def _blocks(
    program: Program, sizes: dict[str, int], spans: dict[str, tuple[int, int]]
) -> list[_Block]:
    blocks = {
        name: _Block(sizes[name], *span, {name: (sizes[name], *span)})
        for name, span in spans.items()
    }
    for at, step in enumerate(program.steps):
        if not isinstance(step, Call):
            continue
        if size := step.kernel.scratch_bytes:
            blocks[scratch_name(step)] = _Block(size, at, at, {scratch_name(step): (size, at, at)})
        if source := _overwritable_input(step, at, spans):
            block, taken = blocks[source], blocks[step.outputs[0].storage]
            block.bytes, block.last = max(block.bytes, taken.bytes), taken.last
            block.members |= taken.members
            blocks[step.outputs[0].storage] = block
    return list({id(block): block for block in blocks.values()}.values())


def _overwritable_input(call: Call, at: int, spans: dict[str, tuple[int, int]]) -> str | None:
    if len(call.outputs) != 1 or spans.get(call.outputs[0].storage, (-1,))[0] != at:
        return None
    for candidate in call.inputs:
        dies_here = candidate.storage in spans and spans[candidate.storage][1] == at
        if dies_here and all(
            call.kernel.lead(index) == 0 and operand.offset == call.outputs[0].offset
            for index, operand in enumerate(call.inputs)
            if operand.storage == candidate.storage
        ):
            return candidate.storage
    return None


def _pack(blocks: list[_Block], alignment: int) -> int:
    """Give each block the lowest offset that is free, in whichever order ends smallest."""
    orders = [
        sorted(blocks, key=lambda block: -block.bytes),
        sorted(blocks, key=lambda block: (block.first, -block.bytes)),
        sorted(blocks, key=lambda block: -block.bytes * (block.last - block.first + 1)),
    ]
    return _first_fit(min(orders, key=lambda order: _first_fit(order, alignment)), alignment)


def _first_fit(blocks: list[_Block], alignment: int) -> int:
    for index, block in enumerate(blocks):
        block.offset = 0
        for other in sorted(filter(block.meets, blocks[:index]), key=lambda b: b.offset):
            if block.offset + block.bytes <= other.offset:
                break
            block.offset = max(block.offset, align_up(other.offset + other.bytes, alignment))
    return align_up(max((block.offset + block.bytes for block in blocks), default=0), alignment)
