"""The steps between which each working buffer holds something that will be read."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from microdeploy.program import Control, Operand, Program

Span = tuple[int, int]


def lifetimes(program: Program) -> dict[str, Span]:
    """Inputs are written at step -1, and outputs are read after the last step."""
    working = {buffer.name for buffer in program.buffers if buffer.initial is None}
    uses = [(operand, -1) for _, operand in program.inputs]
    uses += [(operand, at) for at, step in enumerate(program.steps) for operand in step.operands]
    uses += [(operand, len(program.steps)) for _, operand in program.outputs]
    spans: dict[str, Span] = {}
    for operand, at in uses:
        if operand.storage in working:
            spans[operand.storage] = (spans.get(operand.storage, (at, at))[0], at)
    brackets: list[tuple[int, str]] = []
    for end, step in enumerate(program.steps):
        if isinstance(step, Control) and step.nesting > 0:
            brackets.append((end, step.kind))
        elif step.nesting and (opening := brackets.pop())[1] == "loop":
            for name, (first, last) in spans.items():
                # What a loop takes from outside, its next turn needs again.
                if first < opening[0] < last < end:
                    spans[name] = (first, end)
    return spans


def loads(blocks: Iterable[tuple[int, Span]], step_count: int) -> np.ndarray:
    """The bytes alive at each step. Step -1 is at index 0, and the end comes last."""
    changes = np.zeros(step_count + 3, np.int64)
    for size, (first, last) in blocks:
        changes[first + 1] += size
        changes[last + 2] -= size
    return np.cumsum(changes)[:-1]


def whole_tensor_loads(program: Program) -> np.ndarray:
    sizes = {buffer.name: buffer.bytes for buffer in program.buffers}
    spans = lifetimes(program)
    return loads(((sizes[name], span) for name, span in spans.items()), len(program.steps))


@dataclass(frozen=True)
class Uses:
    """For each storage, the steps that write it and those that read it, with their operands."""

    writes: dict[str, list[tuple[int, Operand]]]
    reads: dict[str, list[tuple[int, Operand]]]


def uses_of(program: Program) -> Uses:
    names = [buffer.name for buffer in program.buffers] + [c.name for c in program.constants]
    uses = Uses({name: [] for name in names}, {name: [] for name in names})
    for at, step in enumerate(program.steps):
        for operand in step.inputs:
            uses.reads[operand.storage].append((at, operand))
        for operand in step.outputs:
            uses.writes[operand.storage].append((at, operand))
    return uses
