"""A front end's programs, and what `NAME_push_audio` keeps between calls."""

from dataclasses import dataclass, replace

import numpy as np

from microdeploy.metadata import Frontend
from microdeploy.program import Buffer, Call, Constant, Operand, Port, Program

# The names of state buffers.
SAMPLES, HISTORY, PROGRESS = "audio_samples", "audio_history", "audio_progress"
FRAMES, OUTPUTS, SCORES = "audio_frames", "audio_outputs", "audio_scores"
# In the first word of `PROGRESS`, between calls. An instance without `init` lacks it.
READY = 0x41554449


@dataclass(frozen=True)
class FrontendPrograms:
    frontend: Frontend
    frame: Program
    history: Program | None
    context_samples: int

    def states(self, outputs: list[Port], has_separate_io: bool) -> list[Buffer]:
        """Those that are no program's own."""
        frontend, row = self.frontend, self.frame.outputs[0][0]
        progress = [READY, self.context_samples, 0, frontend.frames, -1, 0, 0]
        values: dict[str, np.ndarray] = {PROGRESS: np.array(progress, np.int32)}
        if self.history is None:
            values[HISTORY] = np.zeros(frontend.frames * row.bytes, np.uint8)
        if not has_separate_io and any(port.bytes for port in outputs):
            values[OUTPUTS] = np.concatenate([_zeros(port).view(np.uint8) for port in outputs])
        decision = frontend.decision
        if decision and decision.smoothing_inferences > 1:
            scores = _zeros(outputs[frontend.scores_output or 0])
            values[SCORES] = np.tile(scores, decision.smoothing_inferences)
        return [_state(name, value) for name, value in values.items()]


def prefixed(program: Program, prefix: str) -> Program:
    """With names that a model's cannot meet."""

    def operand(item: Operand) -> Operand:
        return replace(item, storage=prefix + item.storage)

    def constant(item: Constant) -> Constant:
        return replace(item, name=prefix + item.name)

    steps = [step.with_operands(operand) for step in program.steps]
    return Program(
        inputs=tuple((port, operand(item)) for port, item in program.inputs),
        outputs=tuple((port, operand(item)) for port, item in program.outputs),
        buffers=tuple(
            Buffer(prefix + item.name, item.bytes, item.initial and constant(item.initial))
            for item in program.buffers
        ),
        constants=tuple(map(constant, program.constants)),
        steps=tuple(
            replace(step, name=prefix + step.name, workload="") if isinstance(step, Call) else step
            for step in steps
        ),
        eliminated_ops=(),
    )


def in_state(program: Program, input_name: str, output_name: str | None = None) -> Program:
    """It reads its input from state of that name and, given one, writes its output likewise."""
    ports = {input_name: program.inputs[0]}
    ports |= {output_name: program.outputs[0]} if output_name else {}
    names = {item.storage: name for name, (_, item) in ports.items()}
    states = [_state(name, _zeros(port)) for name, (port, _) in ports.items()]

    def operand(item: Operand) -> Operand:
        return replace(item, storage=names.get(item.storage, item.storage))

    return replace(
        program,
        inputs=(),
        outputs=() if output_name else program.outputs,
        buffers=(*states, *(item for item in program.buffers if item.name not in names)),
        steps=tuple(step.with_operands(operand) for step in program.steps),
    )


def _zeros(port: Port) -> np.ndarray:
    return np.full(port.shape, port.zero_point or 0, port.dtype).ravel()


def _state(name: str, value: np.ndarray) -> Buffer:
    return Buffer(name, value.nbytes, Constant(f"{name}_initial", value))
