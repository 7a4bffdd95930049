"""A streamed input, as the planner sees it: a first layer that takes rows from the application."""

from dataclasses import replace

from microdeploy.camera import Camera, framing_of
from microdeploy.names import unique
from microdeploy.program import (
    Buffer,
    Call,
    Candidate,
    Operand,
    Program,
    RowWindow,
    Scope,
)

# The name of its kernel.
RECEIVE = "receive"
# To check a push's arguments, and find the place for its rows.
_PUSH_CYCLES = 80


def is_receiver(step: object) -> bool:
    return isinstance(step, Call) and step.kernel.name == RECEIVE and not step.source_ops


def with_receiver(program: Program, camera: Camera | None) -> Program:
    """The input's own buffer is left without bytes. The layer writes the frame, which like any
    other tensor need not exist whole."""
    (port, given), *others = program.inputs
    taken = {*program.sizes, *(call.name for call in program.calls)}
    frame = Operand(unique("frame", taken), (1, *port.row_shape), port.dtype)
    rows = Operand(given.storage, (1, port.row_shape[0], frame.row_bytes), "uint8")
    sums_bytes = framing_of(camera, port).sums_bytes if camera else 0
    receiver = Call(unique(RECEIVE, taken), (_kernel(frame, sums_bytes),), (rows,), (frame,), ())

    def redirected(operand: Operand) -> Operand:
        return (
            replace(operand, storage=frame.storage) if operand.storage == rows.storage else operand
        )

    steps = [step.with_operands(redirected) for step in program.steps]
    # As late as can be, which is next to its first reader, but outside any loop or branch.
    place = depth = 0
    for at, step in enumerate(steps):
        place = place if depth else at
        if any(operand.storage == frame.storage for operand in step.operands):
            break
        depth += step.nesting
    buffers = [replace(x, bytes=0) if x.name == rows.storage else x for x in program.buffers]
    return replace(
        program,
        inputs=((port, rows), *others),
        outputs=tuple((output, redirected(operand)) for output, operand in program.outputs),
        buffers=(*buffers, Buffer(frame.storage, frame.bytes)),
        steps=(*steps[:place], receiver, *steps[place:]),
    )


def _kernel(frame: Operand, sums_bytes: int) -> Candidate:
    def render(scope: Scope) -> str:
        lines = ["/* A camera's lines add up there. */\n(void)scratch;"] * bool(sums_bytes)
        size = "(size_t)row_count" + f" * {frame.row_bytes}" * (frame.row_bytes > 1)
        copy = f"{scope.helper('copy_down')}(output, input, {size});"
        return "\n".join([*lines, "(void)first_row;", copy])

    return Candidate(
        RECEIVE,
        render,
        cycles=frame.bytes + _PUSH_CYCLES * frame.shape[1],
        scratch_bytes=sums_bytes,
        code_bytes={None: 400},
        windows=(RowWindow(),),
    )
