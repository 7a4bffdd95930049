"""The steps between which each working buffer holds something that will be read."""

from microdeploy.program import Control, Program


def lifetimes(program: Program) -> dict[str, tuple[int, int]]:
    """Inputs are written at step -1, and outputs are read after the last step."""
    working = {buffer.name for buffer in program.buffers if buffer.initial is None}
    uses = [(operand, -1) for _, operand in program.inputs]
    uses += [(operand, at) for at, step in enumerate(program.steps) for operand in step.operands]
    uses += [(operand, len(program.steps)) for _, operand in program.outputs]
    spans: dict[str, tuple[int, int]] = {}
    for operand, at in uses:
        if operand.storage in working:
            spans[operand.storage] = (spans.get(operand.storage, (at, at))[0], at)
    for start, end in _loops(program):
        for name, (first, last) in spans.items():
            # What a loop takes from outside, its next turn needs again.
            if first < start < last < end:
                spans[name] = (first, end)
    return spans


def _loops(program: Program) -> list[tuple[int, int]]:
    loops, open_brackets = [], []
    for at, step in enumerate(program.steps):
        if isinstance(step, Control) and step.kind in ("loop", "if"):
            open_brackets.append((step.kind, at))
        elif isinstance(step, Control) and step.kind == "end":
            kind, start = open_brackets.pop()
            if kind == "loop":
                loops.append((start, at))
    return loops
