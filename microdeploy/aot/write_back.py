"""Gets the next value of a state or loop variable into its place early, and if it can for free.

Copying them all at the end would keep two of each in RAM.
"""

from dataclasses import replace

from microdeploy.program import COPY, Call, Control, Operand, Step


def written_in_place(steps: list[Step], start: int, target: Operand, value: Operand) -> bool:
    """Try to make the steps from `start` on compute `value`, a whole buffer, in `target`."""
    touching = _touching(steps, value.storage)
    if not touching or touching[0] < start or value.offset or target.offset:
        return False
    first, last_read = touching[0], max(_touching(steps, target.storage), default=-1)
    writer = steps[first]
    if not isinstance(writer, Call) or _reads(writer, value):
        return False
    # The planner may run row kernels interleaved, which would overtake the last read.
    if any(kernel.windows for kernel in writer.candidates):
        return False
    overlaps = len(writer.outputs) == 1 and all(
        kernel.lead(index) == 0 and operand.offset == 0
        for kernel in writer.candidates
        for index, operand in enumerate(writer.inputs)
        if operand.storage == target.storage
    )
    if last_read > first or (last_read == first and not overlaps):
        return False
    for at in touching:
        steps[at] = _renamed(steps[at], value.storage, target.storage)
    if last_read == first and writer.kernel.name == COPY and len(writer.inputs) == 1:
        del steps[first]
    return True


def earliest_copy(steps: list[Step], start: int, target: Operand, value: Operand) -> int:
    """The first place from `start` on where `value` is final and `target` is no longer read."""
    writes = [
        at
        for at, step in enumerate(steps)
        if isinstance(step, Call) and any(out.storage == value.storage for out in step.outputs)
    ]
    after = max([start - 1, *writes, *_touching(steps, target.storage)])
    depth = 0
    for at, step in enumerate(steps[start:], start):
        if at > after and depth == 0:
            return at
        if isinstance(step, Control):
            depth += (step.kind in ("loop", "if")) - (step.kind == "end")
    return len(steps)


def _touching(steps: list[Step], storage: str) -> list[int]:
    return [at for at, s in enumerate(steps) if any(o.storage == storage for o in s.operands)]


def _reads(call: Call, value: Operand) -> bool:
    return any(operand.storage == value.storage for operand in call.inputs)


def _renamed(step: Step, old: str, new: str) -> Step:
    def moved(operand: Operand) -> Operand:
        return replace(operand, storage=new) if operand.storage == old else operand

    if isinstance(step, Control):
        return replace(step, condition=step.condition and moved(step.condition))
    return replace(
        step, inputs=tuple(map(moved, step.inputs)), outputs=tuple(map(moved, step.outputs))
    )
