"""Proves a plan by running it on labels in place of numbers.

The program as it was before planning runs first, with every buffer apart, and gives each byte a
label: which call wrote it, and where in that call's output. Then the plan runs at its real
addresses, and every read must find the labels that it found the first time. This shares no code
with the planner, and trusts only what the kernels state about themselves.
"""

import sys
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, combinations
from typing import Any, NamedTuple

import numpy as np

from microdeploy.errors import MicrodeployError
from microdeploy.memory.plan import PORTS, STATE, Chain, Move, Pause, Plan, Rows, scratch_name
from microdeploy.memory.streaming import is_receiver
from microdeploy.program import COPY, Call, Control, Operand, Program

# Paths through control flow differ in the choices made at this many levels of nesting.
_DEEPEST_CHOICE = 3
# A value, and which of its bytes. A list of labels lies end to end. None is no value at all.
_Label = tuple[Any, range]


class PlanError(MicrodeployError):
    def __init__(self, problem: str) -> None:
        hint = "This is a fault in microdeploy, not in the model. No code was written."
        super().__init__(f"The memory plan is unsound: {problem}.", hint)


def verify(program: Program, plan: Plan, *, keeps_inputs: bool = False) -> None:
    deepest = max(accumulate((step.nesting for step in program.steps), initial=0))
    for choices in range(2 ** min(deepest, _DEEPEST_CHOICE)):
        reference, replay = _Reference(program), _Replay(plan)
        # The second run shows that state carries over, and that nothing else needs to.
        for run in range(2 if any(buffer.initial for buffer in program.buffers) else 1):
            replay.run(reference.run(run, choices), choices, keeps_inputs)


class _Memory:
    def __init__(self, labels: Sequence[_Label] = ()) -> None:
        self.starts, self.labels = [0], _fresh(None, sys.maxsize)
        self.write(0, labels)

    def read(self, address: int, size: int) -> list[_Label]:
        """With neighbours joined."""
        joined: list[_Label] = []
        for value, span in self.labels[self._cut(address) : self._cut(address + size)]:
            if joined and joined[-1][0] == value and joined[-1][1].stop == span.start:
                span = range(joined.pop()[1].start, span.stop)
            joined.append((value, span))
        return joined

    def write(self, address: int, labels: Sequence[_Label]) -> None:
        *starts, end = accumulate((len(span) for _, span in labels), initial=address)
        old = slice(self._cut(address), self._cut(end))
        self.starts[old], self.labels[old] = starts, labels

    def _cut(self, address: int) -> int:
        """Makes a label start at `address`, and returns its index."""
        at = bisect_right(self.starts, address) - 1
        if before := address - self.starts[at]:
            value, span = self.labels[at]
            self.labels[at : at + 1] = (value, span[:before]), (value, span[before:])
            self.starts.insert(at + 1, address)
        return at + bool(before)


def _fresh(value: Any, size: int) -> list[_Label]:
    return [(value, range(size))] if size else []


def _path(steps: Sequence[Any], choices: int) -> Iterator[Any]:
    """The steps that run. Bit n of `choices` decides the conditions nested n deep: a branch starts
    with that side and then alternates, and a loop makes two turns or none."""
    targets: dict[int, int] = {}
    levels: dict[int, int] = {}
    brackets: list[list[int]] = []
    for at, step in enumerate(steps):
        kind = step.kind if isinstance(step, Control) else None
        if kind in ("loop", "if"):
            brackets.append([at])
        elif kind == "else":
            targets[brackets[-1].pop()] = at + 1
            brackets[-1].append(at)
        elif kind == "exit_unless":
            next(b for b in reversed(brackets) if steps[b[0]].kind == "loop").append(at)
        elif kind == "end":
            members = brackets.pop()
            if steps[members[0]].kind == "loop":
                targets[at] = members.pop(0)
            targets |= dict.fromkeys(members, at + 1)
        levels[at] = (len(brackets) - 1) % _DEEPEST_CHOICE
    visits: Counter[int] = Counter()
    at = 0
    while at < len(steps):
        step = steps[at]
        yield step
        jumps = isinstance(step, Control) and at in targets
        if jumps and step.condition:
            choice, visits[at] = bool(choices >> levels[at] & 1), visits[at] + 1
            jumps = visits[at] % 2 == choice if step.kind == "if" else choice or not visits[at] % 3
        at = targets[at] if jumps else at + 1


def _whole_rows(chain: Chain) -> Iterator[Rows | Move]:
    """The parts of a row count as one turn, so they must come in order and with nothing between."""
    begun: Rows | None = None
    column = 0
    for turn in chain.actions:
        if isinstance(turn, Pause):
            continue
        if isinstance(turn, Rows) and turn.columns:
            row, (first, count) = replace(turn, columns=()), turn.columns
            if first != column or first % turn.call.kernel.column_step or row != (begun or row):
                break
            begun, column = row, first + count
            if column == turn.call.kernel.columns and turn.row_count == 1:
                begun, column = None, 0
                yield row
        elif begun:
            break
        else:
            yield turn
    else:
        if not begun:
            return
    raise PlanError("the parts of a row are out of order")


class _Effect(NamedTuple):
    call: Call
    reads: list[list[_Label]]
    writes: list[list[_Label]]


class _Trace(NamedTuple):
    inputs: list[list[_Label]]
    # Each time that a call ran, by its name.
    effects: dict[str, deque[_Effect]]
    conditions: deque[list[_Label]]
    outputs: list[list[_Label]]


class _Reference:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.memories: dict[str, _Memory] = defaultdict(_Memory)
        sizes = {b.name: b.bytes for b in program.buffers if b.initial is not None}
        sizes |= {constant.name: constant.data.nbytes for constant in program.constants}
        for name, size in sizes.items():
            self.memories[name].write(0, _fresh(name, size))
        self.lasting = set(sizes)

    def read(self, operand: Operand) -> list[_Label]:
        return self.memories[operand.storage].read(operand.offset, operand.bytes)

    def write(self, operand: Operand, labels: list[_Label]) -> list[_Label]:
        self.memories[operand.storage].write(operand.offset, labels)
        return labels

    def run(self, run: int, choices: int) -> _Trace:
        for name in self.memories.keys() - self.lasting:
            del self.memories[name]
        trace = _Trace([], defaultdict(deque), deque(), [])
        for index, (_, operand) in enumerate(self.program.inputs):
            trace.inputs.append(self.write(operand, _fresh((run, "input", index), operand.bytes)))
        for time, step in enumerate(_path(self.program.steps, choices)):
            if isinstance(step, Control):
                trace.conditions.extend(map(self.read, step.operands))
                continue
            reads = [self.read(operand) for operand in step.inputs]
            writes = [_fresh((run, time, n), out.bytes) for n, out in enumerate(step.outputs)]
            if step.kernel.name == COPY and reads:
                writes = [[label for part in reads for label in part]]
            writes = list(map(self.write, step.outputs, writes))
            trace.effects[step.name].append(_Effect(step, reads, writes))
        trace.outputs.extend(self.read(operand) for _, operand in self.program.outputs)
        return trace


class _Place(NamedTuple):
    pool: str
    start: int
    end: int

    def meets(self, other: "_Place") -> bool:
        return self.pool == other.pool and max(self.start, other.start) < min(self.end, other.end)


class _Replay:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.memories: dict[str, _Memory] = defaultdict(_Memory)
        # The labels of a streamed input, and how many of its bytes have come in this run.
        self.stream, self.arrived = _Memory(), 0
        self.constants = {item.name: item.data.nbytes for item in plan.program.constants}
        for name, size in self.constants.items():
            self.write(_Place(name, 0, size), _fresh(name, size))
        for name, size in ((b.name, b.bytes) for b in plan.program.buffers if b.initial):
            self.write(self.place(name, 0, size), _fresh(name, size))

    def place(self, storage: str, offset: int, size: int, alignment: int = 1) -> _Place:
        if storage in self.constants:
            return _Place(storage, offset, offset + size)
        placement = self.plan.placements[storage]
        start = placement.offset + offset
        if start < 0 or start + size > self.plan.pool_bytes[placement.pool]:
            raise PlanError(f"{storage} lies outside the pool {placement.pool}")
        if start % alignment or self.plan.alignment % alignment:
            raise PlanError(f"{storage} is not aligned to {alignment} bytes")
        return _Place(placement.pool, start, start + size)

    def tensor(self, operand: Operand, offset: int = 0, size: int | None = None) -> _Place:
        size = operand.bytes if size is None else size
        alignment = np.dtype(operand.dtype).itemsize
        return self.place(operand.storage, operand.offset + offset, size, alignment)

    def write(self, place: _Place, labels: Sequence[_Label]) -> None:
        self.memories[place.pool].write(place.start, labels)

    def expect(self, place: _Place, labels: Sequence[_Label], reader: str) -> None:
        """Where the reference had no label, any will do."""
        memory, at = self.memories[place.pool], place.start
        for value, span in labels:
            if value is not None and memory.read(at, len(span)) != [(value, span)]:
                raise PlanError(f"{reader} reads bytes that were overwritten or never written")
            at += len(span)

    def run(self, trace: _Trace, choices: int, keeps_inputs: bool) -> None:
        program = self.plan.program
        # Between runs, working memory may be another model's.
        for pool in self.plan.pool_bytes.keys() - {STATE, PORTS}:
            self.memories.pop(pool, None)
        # A streamed input has no place. Its labels are written as its rows arrive.
        streamed = sum(bool(port.row_shape) for port, _ in program.inputs[:1])
        given, self.arrived = trace.inputs[streamed:], 0
        self.stream = _Memory(trace.inputs[0] if streamed else ())
        inputs = [self.tensor(operand) for _, operand in program.inputs[streamed:]]
        if any(first.meets(second) for first, second in combinations(inputs, 2)):
            raise PlanError("two inputs share bytes")
        for place, labels in zip(inputs, given, strict=True):
            self.write(place, labels)
        for action in _path(self.plan.schedule, choices):
            if isinstance(action, Control):
                for operand in action.operands:
                    self.expect(self.tensor(operand), trace.conditions.popleft(), "a condition")
            elif isinstance(action, Move):
                self.move(action)
            elif isinstance(action, Chain):
                self.chain(action, trace)
            elif isinstance(action, Pause):
                continue
            elif is_receiver(action):
                self.receive(Rows(action, 0, action.row_total, (0, 0)))
            else:
                self.call(action, trace.effects[action.name].popleft())
        if streamed and self.arrived != program.inputs[0][0].bytes:
            raise PlanError("it does not take every row of the streamed input")
        for (port, operand), labels in zip(program.outputs, trace.outputs, strict=True):
            self.expect(self.tensor(operand), labels, f"the user of the output '{port.name}'")
        for place, labels in zip(inputs, given, strict=True) if keeps_inputs else ():
            self.expect(place, labels, "the user of a separate input")

    def chain(self, chain: Chain, trace: _Trace) -> None:
        layers = (call.name for call in chain.calls if not is_receiver(call))
        effects = {name: trace.effects[name].popleft() for name in layers}
        for turn in _whole_rows(chain):
            if isinstance(turn, Move):
                self.move(turn)
            elif is_receiver(turn.call):
                self.receive(turn)
            elif turn.call.kernel.windows:
                self.rows(turn, effects[turn.call.name], chain.is_split)
            else:
                self.call(turn.call, effects[turn.call.name])

    def receive(self, rows: Rows) -> None:
        frame = rows.call.outputs[0]
        if rows.first_row * frame.row_bytes != self.arrived:
            raise PlanError("it takes the rows of the streamed input out of order")
        size = rows.row_count * frame.row_bytes
        written = self.tensor(frame, rows.offsets[-1], size)
        self.write(self.scratch(rows.call, [written]), _fresh(None, rows.call.kernel.scratch_bytes))
        self.write(written, self.stream.read(self.arrived, size))
        self.arrived += size

    def move(self, move: Move) -> None:
        source = self.place(move.source, move.source_offset, move.bytes)
        labels = self.memories[source.pool].read(source.start, move.bytes)
        self.write(self.place(move.target, move.target_offset, move.bytes), labels)

    def call(self, call: Call, effect: _Effect) -> None:
        reads, writes = (list(map(self.tensor, side)) for side in (call.inputs, call.outputs))
        for place, labels in zip(reads, effect.reads, strict=True):
            self.expect(place, labels, call.name)
        for index, read in enumerate(reads):
            lead = call.kernel.lead(index) if len(writes) == 1 else None
            for written, output in zip(writes, effect.call.outputs, strict=True):
                updates = output.storage == effect.call.inputs[index].storage
                trails = lead is not None and written.start + lead <= read.start
                if written.meets(read) and not updates and not trails:
                    raise PlanError(f"{call.name} overwrites its input before it has read it")
        if any(first.meets(second) for first, second in combinations(writes, 2)):
            raise PlanError(f"two outputs of {call.name} share bytes")
        self.write(self.scratch(call, [*reads, *writes]), _fresh(None, call.kernel.scratch_bytes))
        for place, labels in zip(writes, effect.writes, strict=True):
            self.write(place, labels)

    def rows(self, rows: Rows, effect: _Effect, may_trail: bool) -> None:
        """With `may_trail`, the output may overlap an input as far as the kernel's lead allows."""
        call, first, count = rows.call, rows.first_row, rows.row_count
        output = call.outputs[0]
        # Each with where it would start if it were whole.
        reads, origins = [], []
        for index, (operand, labels) in enumerate(zip(call.inputs, effect.reads, strict=True)):
            start, size = 0, operand.bytes
            if window := call.kernel.windows[index]:
                wanted = window.input_rows(first, count, operand.shape[1])
                start, size = wanted.start * operand.row_bytes, len(wanted) * operand.row_bytes
            reads.append(self.tensor(operand, rows.offsets[index], size))
            origins.append(reads[-1].start - start)
            self.expect(reads[-1], _Memory(labels).read(start, size), call.name)
        if call.kernel.accumulates:
            start, end = 0, output.bytes if first + count == call.inputs[0].shape[1] else 0
        else:
            start, end = first * call.row_bytes, (first + count) * call.row_bytes
            end = min(end, output.bytes) if call.kernel.part_bytes else end
        written = self.tensor(output, rows.offsets[-1], end - start)
        for index, (read, origin) in enumerate(zip(reads, origins, strict=True)):
            lead = call.kernel.lead(index) if may_trail else None
            trails = lead is not None and written.start - start + lead <= origin
            if end > output.bytes or (written.meets(read) and not trails):
                raise PlanError(f"{call.name} overwrites its input before it has read it")
        scratch = self.scratch(call, [*reads, written])
        if call.kernel.accumulates and first:
            self.expect(scratch, _fresh((call.name, first), call.kernel.scratch_bytes), call.name)
        self.write(scratch, _fresh((call.name, first + count), call.kernel.scratch_bytes))
        self.write(written, _Memory(effect.writes[0]).read(start, end - start))

    def scratch(self, call: Call, tensors: list[_Place]) -> _Place:
        if not call.kernel.scratch_bytes:
            return _Place("", 0, 0)
        place = self.place(scratch_name(call), 0, call.kernel.scratch_bytes, 4)
        if any(map(place.meets, tensors)):
            raise PlanError(f"the scratch of {call.name} shares bytes with one of its tensors")
        return place
