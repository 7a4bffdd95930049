"""Chosen segments to addresses, and from there to the plan."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

from microdeploy.memory.choices import Choice, Offers
from microdeploy.memory.costs import CALL_BYTES, ENTRY_BYTES, kernel_flash
from microdeploy.memory.packing import Block, Packing, pack
from microdeploy.memory.plan import Action, Chain, Move, Placement, Rows, scratch_name
from microdeploy.memory.pools import share_out
from microdeploy.memory.segments import Segment, Segments
from microdeploy.memory.streaming import is_receiver
from microdeploy.options import Pool
from microdeploy.program import Buffer, Call, Control, Operand, Step


@dataclass(frozen=True)
class Arrangement:
    source: Segments
    segments: list[Segment]
    # Empty until it is in pools.
    packings: dict[str, Packing] = field(default_factory=dict)

    @property
    def bytes(self) -> int:
        return sum(packing.bytes for packing in self.packings.values())

    @property
    def cycles(self) -> int:
        moves = sum(packing.cycles for packing in self.packings.values())
        return moves + sum(segment.cycles for segment in self.segments)

    @property
    def peak(self) -> int:
        return max((segment.peak for segment in self.segments), default=0)

    @property
    def peak_call(self) -> str:
        # In a chain, a layer of the model says more than the one that takes its input.
        peaks = {call.name: item.peak - is_receiver(call) for item, call in self._calls()}
        return max(peaks, key=peaks.__getitem__, default="")

    @property
    def whole_frame_bytes(self) -> int:
        """Those of a streamed input, unless a chain's window holds only some of them."""
        frame = self.source.frame
        size = self.source.exact_sizes.get(frame, 0)
        windows = (item.members[frame][1] for item in self.segments if frame in item.members)
        return size if next(windows, size) == size else 0

    @cached_property
    def flash_but_kernels(self) -> int:
        program = self.source.program
        data = [*program.constants, *program.initial_values]
        moves = sum(len(packing.moves) for packing in self.packings.values())
        code = ENTRY_BYTES + CALL_BYTES * (len(program.steps) + moves)
        code += sum(segment.flash for segment in self.segments)
        return code + sum(constant.data.nbytes for constant in data)

    @property
    def flash(self) -> int:
        kernels = [(s.batch and call.kernel.streamed) or call.kernel for s, call in self._calls()]
        return self.flash_but_kernels + kernel_flash(kernels)

    def in_pools(self, pools: Sequence[Pool], allowance: float) -> "Arrangement | None":
        """Moves that take more than is left of `allowance` cycles are made only to fit."""
        shares = share_out(_blocks(self.source, self.segments), self._traffic(), pools)
        if shares is None:
            return None
        allowance -= sum(segment.cycles for segment in self.segments)
        packings = {}
        for pool, blocks, floor in shares:
            if not (packing := pack(blocks, floor, pool.size, allowance, self.source.alignment)):
                return None
            packings[pool.name] = packing
            allowance -= packing.cycles
        return replace(self, packings=packings)

    def with_kernels(self, choice: Choice) -> "Arrangement":
        source = self.source.with_kernels(choice)
        return Arrangement(source, list(map(source.again, self.segments)))

    def alternatives(self, offers: Offers, peak: int) -> Offers:
        """The kernels that can take each call's place, with the cycles that they cost there."""
        source, found = self.source, {}
        for segment, call in self._calls():
            own, cycles = call.kernel, offers[call.name]
            found[call.name] = dict(cycles) if len(cycles) == 1 else {}
            # Each is tried beside the hungriest of the calls before it, so that any mix fits.
            for kernel in sorted(cycles, key=lambda k: k.scratch_bytes) if len(cycles) > 1 else ():
                streams_alike = bool(kernel.streamed) == bool(own.streamed)
                if segment.batch and not (streams_alike and kernel.windows == own.windows):
                    continue
                trial = source.with_kernels({call.name: kernel})
                if (result := trial.again(segment)).peak <= peak or kernel is own:
                    source, found[call.name][kernel] = trial, cycles[kernel] + result.cycles
        return found

    def _traffic(self) -> dict[str, int]:
        """A kernel reads its inputs and scratch for as long as it runs, and writes outputs once."""
        traffic: Counter[str] = Counter()
        for segment, call in self._calls():
            traffic[_workspace(segment)] += call.kernel.cycles
            for operand in call.inputs:
                traffic[operand.storage] += max(call.kernel.cycles, operand.bytes)
            for operand in call.outputs:
                traffic[operand.storage] += operand.bytes
        return traffic

    def _calls(self) -> Iterator[tuple[Segment, Call]]:
        for segment in self.segments:
            steps = self.source.program.steps[segment.first : segment.last + 1]
            yield from ((segment, step) for step in steps if isinstance(step, Call))


def _workspace(segment: Segment) -> str:
    return f"workspace.{segment.first}"


def _blocks(source: Segments, segments: list[Segment]) -> list[Block]:
    # Of each step, from the writing of the inputs at -1 to the reading of the outputs.
    moments = [0]
    for moment, segment in enumerate(segments, 1):
        moments += [moment] * (segment.last - segment.first + 1)
    moments.append(len(segments) + 1)
    brackets = [0, 0, *accumulate(isinstance(step, Control) for step in source.program.steps)]
    brackets.append(brackets[-1])
    windows = {name for segment in segments for name in segment.members}
    leads: dict[str, dict[str, int]] = {}
    for segment in segments:
        for (overlapped, written), lead in segment.leads.items():
            if source.sizes[overlapped]:
                leads.setdefault(written, {})[overlapped] = lead
    blocks = [
        # A move inside a branch or a loop would leave the other paths with the old address.
        Block(name, size, moments[first + 1], moments[last + 1], movable, leads.get(name, {}))
        for name, (first, last) in source.spans.items()
        if name not in windows and (size := source.sizes[name])
        for movable in [brackets[first + 1] == brackets[last + 2]]
    ]
    return blocks + [
        Block(_workspace(segment), segment.workspace, moment, moment)
        for moment, segment in enumerate(segments, 1)
        if segment.workspace
    ]


class Transcript:
    """The arrangement written out: its schedule, its placements, and the program to match."""

    def __init__(self, arrangement: Arrangement) -> None:
        self._source = source = arrangement.source
        self._packings = arrangement.packings
        self._names: dict[str, str] = {}
        self._buffers = list(source.program.buffers)
        self._steps: list[Step] = []
        self.schedule: list[Action] = []
        self.placements = {
            name: self._place(name, 0, source.exact_sizes[name], *span)
            for name, span in source.spans.items()
        }
        moves = [move for packing in self._packings.values() for move in packing.moves]
        for moment, segment in enumerate(arrangement.segments, 1):
            for name, offset in (move[1:] for move in moves if move[0] == moment):
                self._move(name, offset, segment.first)
            self._add_chain(segment) if segment.batch else self._add_step(segment)
        outputs = tuple((port, self._renamed(item)) for port, item in source.program.outputs)
        buffers, steps = tuple(self._buffers), tuple(self._steps)
        self.program = replace(source.program, outputs=outputs, buffers=buffers, steps=steps)

    def _place(self, block: str, offset: int, size: int, first: int, last: int) -> Placement:
        for pool, packing in self._packings.items():
            if block in packing.offsets:
                return Placement(pool, packing.offsets[block] + offset, size, first, last)
        return Placement(next(iter(self._packings)), 0, size, first, last)

    def _move(self, name: str, offset: int, at: int) -> None:
        old_name, new_name = self._names.get(name, name), f"{name}.moved{len(self._buffers)}"
        old = self.placements[old_name]
        self.placements[old_name] = replace(old, last=at - 1)
        self.placements[new_name] = replace(old, offset=offset, first=at)
        self._names[name] = new_name
        self._buffers.append(Buffer(new_name, old.bytes))
        reason = "No gap is large enough for what the next layer writes, so make one."
        self.schedule.append(Move(old_name, 0, new_name, self._source.sizes[name], reason))

    def _renamed(self, operand: Operand) -> Operand:
        return replace(operand, storage=self._names.get(operand.storage, operand.storage))

    def _add_step(self, segment: Segment) -> None:
        at = segment.first
        step = self._source.program.steps[at].with_operands(self._renamed)
        if isinstance(step, Call) and (size := step.kernel.scratch_bytes):
            self.placements[scratch_name(step)] = self._place(_workspace(segment), 0, size, at, at)
        self._steps.append(step)
        self.schedule.append(step)

    def _add_chain(self, segment: Segment) -> None:
        first, last = segment.first, segment.last
        for name, member in segment.members.items():
            self.placements[name] = self._place(_workspace(segment), *member, first, last)
        schedule = self._source.schedule(first, last, segment.batch)
        calls = {call.name: call.with_operands(self._renamed) for call in schedule.calls}
        actions = [
            replace(action, call=calls[action.call.name]) if isinstance(action, Rows) else action
            for action in schedule.actions()
        ]
        # Reports and hooks number the layers in order of first call.
        calls = {item.call.name: item.call for item in actions if isinstance(item, Rows)}
        # All of a chain's buffers are in use for as long as it runs.
        for name in {operand.storage for call in calls.values() for operand in call.operands}:
            if old := self.placements.get(name):
                wider = replace(old, first=min(old.first, first), last=max(old.last, last))
                self.placements[name] = wider
        self._steps += calls.values()
        self.schedule.append(Chain(tuple(calls.values()), tuple(actions)))
