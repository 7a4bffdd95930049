"""Reorders independent calls, so that fewer bytes are alive at the peak."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from microdeploy.memory.lifetimes import Span, lifetimes
from microdeploy.memory.segments import overlap_saving
from microdeploy.program import Call, Program, Step

# How many partial orders are carried forward, and how many next calls each of them tries.
_BEAM_WIDTH = 32
_BRANCHING = 8


def reordered(program: Program) -> Program | None:
    """None if no better order was found. No call crosses a bracket of control flow."""
    sizes, spans = program.sizes, lifetimes(program)
    steps: list[Step] = []
    for _, group in groupby(program.steps, key=lambda step: isinstance(step, Call)):
        run = list(group)
        calls = [step for step in run if isinstance(step, Call)]
        steps += _Orders(calls, len(steps), sizes, spans).best() if calls else run
    changed = any(new is not old for new, old in zip(steps, program.steps, strict=True))
    return replace(program, steps=tuple(steps)) if changed else None


class _Prefix(NamedTuple):
    """The start of an order. Bytes are counted from what was alive before its first call."""

    peak: int
    alive: int
    # A bit for each call.
    done: int
    ready: tuple[int, ...]
    # A linked list, latest first.
    history: Any


class _Orders:
    def __init__(
        self, calls: Sequence[Call], start: int, sizes: dict[str, int], spans: dict[str, Span]
    ) -> None:
        self.calls, self.sizes = calls, sizes
        self.users: dict[str, int] = {}
        # A call waits for the last write to what it uses, and for the reads of what it writes.
        self.waits_for = [0] * len(calls)
        self.followers: list[list[int]] = [[] for _ in calls]
        writers: dict[str, int] = {}
        readers: dict[str, list[int]] = {}
        for index, call in enumerate(calls):
            earlier = {writers[o.storage] for o in call.operands if o.storage in writers}
            for operand in call.outputs:
                earlier.update(readers.pop(operand.storage, ()))
                writers[operand.storage] = index
            for operand in call.inputs:
                readers.setdefault(operand.storage, []).append(index)
            for operand in call.operands:
                self.users[operand.storage] = self.users.get(operand.storage, 0) | 1 << index
            for other in sorted(earlier):
                self.waits_for[index] |= 1 << other
                self.followers[other].append(index)
        working = [name for name in self.users if name in spans]
        self.born_here = {name for name in working if spans[name][0] >= start}
        self.dying_here = {name for name in working if spans[name][1] < start + len(calls)}

    def best(self) -> list[Call]:
        count = len(self.calls)
        ready = tuple(index for index in range(count) if not self.waits_for[index])
        given = empty = _Prefix(0, 0, 0, ready, None)
        for index in range(count):
            given = self._extend(given, index)
        beam = [empty]
        for _ in range(count):
            longer = [self._extend(old, index) for old in beam for index in old.ready[:_BRANCHING]]
            distinct: dict[int, _Prefix] = {}
            for prefix in sorted(longer, key=lambda prefix: prefix.peak):
                if prefix.peak < given.peak:
                    distinct.setdefault(prefix.done, prefix)
            # A low peak so far may only have put off the hard part.
            beam = sorted(distinct.values(), key=lambda prefix: prefix.alive)[:_BEAM_WIDTH]
            if not beam:
                return list(self.calls)
        order, history = [], beam[0].history
        while history:
            index, history = history
            order.append(self.calls[index])
        return order[::-1]

    def _extend(self, prefix: _Prefix, index: int) -> _Prefix:
        call, done = self.calls[index], prefix.done | 1 << index
        names = {operand.storage for operand in call.operands}
        born = [name for name in names & self.born_here if not self.users[name] & prefix.done]
        dead = [name for name in names & self.dying_here if not self.users[name] & ~done]
        alive = prefix.alive + sum(self.sizes[name] for name in born)
        savings = [
            overlap_saving(operand.bytes, call.outputs[0].bytes, lead)
            for position, operand in enumerate(call.inputs)
            if born and operand.storage in dead and (lead := call.kernel.lead(position)) is not None
        ]
        peak = max(prefix.peak, alive + call.kernel.scratch_bytes - max(savings, default=0))
        freed = [other for other in self.followers[index] if not self.waits_for[other] & ~done]
        # What has just become ready comes first, so that a branch can be followed to its end.
        place = prefix.ready.index(index)
        ready = (*freed, *prefix.ready[:place], *prefix.ready[place + 1 :])
        alive -= sum(self.sizes[name] for name in dead)
        return _Prefix(peak, alive, done, ready, (index, prefix.history))
