"""The steps between which each working buffer holds something that will be read."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from microdeploy.program import Control, Program

Span = tuple[int, int]
# For each storage, the steps that use it.
Uses = dict[str, list[int]]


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
    sizes, spans = program.sizes, lifetimes(program)
    return loads(((sizes[name], span) for name, span in spans.items()), len(program.steps))


def uses_of(program: Program) -> tuple[Uses, Uses]:
    """The reads, and the writes."""
    reads: Uses = defaultdict(list)
    writes: Uses = defaultdict(list)
    for at, step in enumerate(program.steps):
        for uses, operands in ((reads, step.inputs), (writes, step.outputs)):
            for operand in operands:
                uses[operand.storage].append(at)
    return reads, writes
