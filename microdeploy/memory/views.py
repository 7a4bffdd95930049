"""Drops the copies of slices and concatenations, by letting tensors lie inside one another."""

from collections import Counter
from dataclasses import replace
from itertools import accumulate

from microdeploy.memory.lifetimes import lifetimes, uses_of, whole_tensor_loads
from microdeploy.program import COPY, Call, Operand, Program

VIEW_REASON = "a view of the same bytes"


def with_views(program: Program, apart: frozenset[str]) -> Program | None:
    """None if every copy stays. The buffers named in `apart` keep their own bytes."""
    views = _Views(program, apart)
    for at, step in enumerate(program.steps):
        # The executor's own copies, which have no source, are there to keep values apart.
        if isinstance(step, Call) and step.kernel.name == COPY and step.source_ops:
            views.consider(at, step)
    return views.result() if views.hosts else None


class _Views:
    def __init__(self, program: Program, apart: frozenset[str]) -> None:
        self.program, self.apart = program, apart
        self.sizes, self.spans, self.writes = program.sizes, lifetimes(program), uses_of(program)[1]
        self.loads = whole_tensor_loads(program)
        self.peak = self.loads.max()
        self.inputs = {operand.storage for _, operand in program.inputs}
        self.outputs = {operand.storage for _, operand in program.outputs}
        # For each buffer that lies inside another: that one, and the offset.
        self.hosts: dict[str, tuple[str, int]] = {}
        self.dropped: set[int] = set()

    def consider(self, at: int, copy: Call) -> None:
        """A lone part's copy may lie in the part. Otherwise each part may lie in the whole."""
        whole, parts = copy.outputs[0], [self.resolved(part) for part in copy.inputs]
        if not parts or not self._is_value(whole):
            return
        if len(parts) == 1:
            host, guests = parts[0].storage, {whole.storage: parts[0].offset}
            if self._holds_still(parts[0], at, whole.storage) and self._merge(host, guests):
                self.dropped.add(at)
            return
        counts = Counter(part.storage for part in parts)
        starts = accumulate((part.bytes for part in parts), initial=0)
        guests = {
            part.storage: start
            for part, start in zip(parts, starts, strict=False)
            if self._is_value(part) and counts[part.storage] == 1
        }
        if self._merge(whole.storage, guests) and len(guests) == len(parts):
            self.dropped.add(at)

    def resolved(self, operand: Operand) -> Operand:
        while operand.storage in self.hosts:
            host, offset = self.hosts[operand.storage]
            operand = replace(operand, storage=host, offset=operand.offset + offset)
        return operand

    def _is_value(self, operand: Operand) -> bool:
        """Whether it is all of a working buffer that is written once, by a call or by the user."""
        name = operand.storage
        if name not in self.spans or name in self.apart or operand.bytes != self.sizes[name]:
            return False
        return len(self.writes[name]) <= 1 - (name in self.inputs)

    def _holds_still(self, source: Operand, at: int, view: str) -> bool:
        # An output is the user's to overwrite, which a state or a constant is not.
        is_working = source.storage in self.spans and source.storage not in self.apart
        if view in self.outputs and not is_working:
            return False
        last = self.spans[view][1]
        return not any(at < step <= last for step in self.writes[source.storage])

    def _merge(self, host: str, guests: dict[str, int]) -> bool:
        """The host then lives as long as any of them, which must not raise the peak."""
        loads = self.loads.copy()
        members = [name for name in (host, *guests) if name in self.spans]
        for name in members:
            loads[self.spans[name][0] + 1 : self.spans[name][1] + 2] -= self.sizes[name]
        if host in self.spans:
            first = min(self.spans[name][0] for name in members)
            last = max(self.spans[name][1] for name in members)
            loads[first + 1 : last + 2] += self.sizes[host]
            if loads.max() > self.peak:
                return False
            self.spans[host] = (first, last)
        self.loads = loads
        self.hosts |= {guest: (host, offset) for guest, offset in guests.items()}
        return True

    def result(self) -> Program:
        program = self.program
        kept = (step for at, step in enumerate(program.steps) if at not in self.dropped)
        steps = [step.with_operands(self.resolved) for step in kept]
        traced = {op for step in steps if isinstance(step, Call) for op in step.source_ops}
        gone = dict.fromkeys(op for call in program.calls for op in call.source_ops)
        eliminated = [(op, VIEW_REASON) for op in gone if op not in traced]
        eliminated += program.eliminated_ops
        return replace(
            program,
            inputs=tuple((port, self.resolved(operand)) for port, operand in program.inputs),
            outputs=tuple((port, self.resolved(operand)) for port, operand in program.outputs),
            buffers=tuple(buffer for buffer in program.buffers if buffer.name not in self.hosts),
            steps=tuple(steps),
            eliminated_ops=tuple(sorted(eliminated, key=lambda x: (x[0].subgraph, x[0].index))),
        )
