"""Checks that the operators of a graph can run in some order, whatever the file format."""

from collections.abc import Hashable, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from microdeploy.errors import DamagedModelError


class Wiring(NamedTuple):
    """An operator as a message names it, and the tensors that it reads and writes."""

    label: str
    reads: Sequence[Hashable]
    writes: Sequence[Hashable]


def running_order(operators: Sequence[Wiring], given: Iterable[Hashable]) -> list[int]:
    """Their positions, in the file's order where that works. `given` are inputs and constants."""
    writers: dict[Hashable, int] = {}
    taken = set(given)
    for position, operator in enumerate(operators):
        for tensor in operator.writes:
            if tensor in writers:
                first = operators[writers[tensor]].label
                raise DamagedModelError(f"{first} and {operator.label} write the same tensor")
            if tensor in taken:
                raise DamagedModelError(f"{operator.label} writes to an input or a constant")
            writers[tensor] = position
    needs = {
        position: [writers[tensor] for tensor in operator.reads if tensor in writers]
        for position, operator in enumerate(operators)
    }
    if all(earlier < position for position, needed in needs.items() for earlier in needed):
        return list(needs)
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        labels = [operators[position].label for position in error.args[1]]
        path = " -> ".join(labels if len(labels) < 7 else [*labels[:4], "...", labels[-1]])
        raise DamagedModelError(f"its graph has a cycle: {path}") from error
