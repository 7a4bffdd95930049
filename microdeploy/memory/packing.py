"""Gives each block of one pool an offset.

An output may overlap an input only from below, so a run of overlapping layers drifts down the
pool. Where fixed offsets would waste bytes on that or on gaps, blocks are moved between layers.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from microdeploy.memory.costs import move_cycles
from microdeploy.program import align_up

# How many layouts the sweep carries forward, and how many capacities are tried.
_BEAM_WIDTH = 16
_PROBES = 6


@dataclass(frozen=True, eq=False)
class Block:
    """Bytes in use from the moment `first` to the moment `last`. A moment is a segment."""

    name: str
    bytes: int
    first: int
    last: int
    movable: bool = False
    # The blocks that it may overlap as it is written, and how far below them it must then start.
    leads: dict[str, int] = field(default_factory=dict)

    def clearance(self, other: "Block") -> int:
        """How far below `other` it must start, if not above all of it."""
        return self.leads.get(other.name, self.bytes)


@dataclass(frozen=True)
class Packing:
    bytes: int
    offsets: dict[str, int]
    # In order: just before this moment, this block moves to this offset.
    moves: tuple[tuple[int, str, int], ...] = ()
    cycles: int = 0


def pack(
    blocks: Sequence[Block], floor: int, limit: int | None, allowance: float, alignment: int
) -> Packing | None:
    """As near `floor` bytes as moves of `allowance` cycles get; within `limit` at any cost."""
    best = _fixed_offsets(blocks, floor)
    if limit is not None and best.bytes > limit:
        if not (fitting := _sweep(blocks, limit - limit % alignment, float("inf"))):
            return None
        best, allowance = fitting, max(allowance, fitting.cycles)
    low = capacity = floor
    for _ in range(_PROBES):
        if capacity >= best.bytes:
            break
        if found := _sweep(blocks, capacity, allowance):
            best = found
        else:
            low = capacity + alignment
        capacity = align_up((low + best.bytes) // 2, alignment)
    return best


def _free_ranges(forbidden: Iterable[tuple[int, int]], highest: float) -> Iterator[tuple[int, Any]]:
    """The closed ranges of offsets from 0 to `highest` that lie in none of the open ranges."""
    low = 0
    for start, end in sorted(forbidden):
        if low <= min(start, highest):
            yield low, min(start, highest)
        low = max(low, end)
    if low <= highest:
        yield low, highest


def _fixed_offsets(blocks: Sequence[Block], floor: int) -> Packing:
    """Each block takes the lowest offset that is free, in whichever order ends smallest."""
    neighbours: dict[Block, list[Block]] = {block: [] for block in blocks}
    alive: list[Block] = []
    for block in sorted(blocks, key=lambda block: block.first):
        alive = [other for other in alive if other.last >= block.first]
        for other in alive:
            neighbours[other].append(block)
        neighbours[block] += alive
        alive.append(block)
    packings = []
    for key in (
        lambda block: (-block.bytes, -block.first),
        lambda block: (-block.last, -block.bytes),
        lambda block: (block.first, -block.bytes),
        lambda block: -block.bytes * (block.last - block.first + 1),
    ):
        offsets: dict[str, int] = {}
        for block in sorted(blocks, key=key):
            forbidden = (
                (at - block.clearance(other), at + other.clearance(block))
                for other in neighbours[block]
                if (at := offsets.get(other.name)) is not None
            )
            offsets[block.name] = next(_free_ranges(forbidden, float("inf")))[0]
        size = max((offsets[block.name] + block.bytes for block in blocks), default=0)
        packings.append(Packing(size, offsets))
        if size <= floor:
            break
    return min(packings, key=lambda packing: packing.bytes)


class _Layout(NamedTuple):
    cycles: int
    # By ascending offset.
    alive: tuple[tuple[int, Block], ...]
    # A linked list, latest first, of (moment of a move or None, block, offset, rest).
    history: Any


def _sweep(blocks: Sequence[Block], capacity: int, allowance: float) -> Packing | None:
    """A beam search through time. New blocks go to either end of a gap, and when no layout has
    room for them, blocks move apart."""
    births: dict[int, list[Block]] = {}
    for block in sorted(blocks, key=lambda block: (not block.leads, -block.bytes)):
        births.setdefault(block.first, []).append(block)
    beam = [_Layout(0, (), None)]
    for moment, born in sorted(births.items()):
        beam = [
            layout._replace(alive=tuple(item for item in layout.alive if item[1].last >= moment))
            for layout in beam
        ]
        beam = _best(beam, capacity, moment)
        grown = _add_blocks(beam, born, capacity)
        if not grown:
            spread = [new for old in beam[:4] for new in _spread(old, born, capacity)]
            affordable = (layout for layout in spread if layout.cycles <= allowance)
            grown = [new for old in affordable for new in _add_blocks([old], born, capacity)]
        if not (beam := grown):
            return None
    return _replay(min(beam, key=lambda layout: layout.cycles))


def _add_blocks(beam: list[_Layout], born: list[Block], capacity: int) -> list[_Layout]:
    for block in born:
        grown = []
        for cycles, alive, history in _best(beam, capacity, block.first):
            forbidden = ((at - block.clearance(other), at + other.bytes) for at, other in alive)
            ranges = _free_ranges(forbidden, capacity - block.bytes)
            tightest = sorted(ranges, key=lambda ends: ends[1] - ends[0])[:3]
            for offset in dict.fromkeys(end for ends in tightest for end in ends[::-1]):
                joined = tuple(sorted((*alive, (offset, block)), key=lambda item: item[0]))
                grown.append(_Layout(cycles, joined, (None, block, offset, history)))
        beam = grown
    return beam


def _best(beam: list[_Layout], capacity: int, moment: int) -> list[_Layout]:
    """Cheap ones first, and then those that leave the largest gap. Crowded pools get fewer."""

    def rank(layout: _Layout) -> tuple[int, int]:
        low = widest = 0
        for offset, block in layout.alive:
            if block.last >= moment:
                widest, low = max(widest, offset - low), max(low, offset + block.bytes)
        return layout.cycles, -max(widest, capacity - low)

    if len(beam) < 2:
        return beam
    distinct: dict[Any, _Layout] = {}
    for layout in sorted(beam, key=rank):
        distinct.setdefault(layout.alive, layout)
    width = max(_BEAM_WIDTH // (1 + len(beam[0].alive) // 8), 1)
    return list(distinct.values())[:width]


def _spread(layout: _Layout, born: list[Block], capacity: int) -> Iterator[_Layout]:
    """Ways to gather free bytes: under an input that may be overlapped, or at the widest gap."""
    alive, moment = layout.alive, born[0].first
    ends = [0, *(offset + block.bytes for offset, block in alive)]
    starts = [*(offset for offset, _ in alive), capacity]
    splits = [max(range(len(ends)), key=lambda index: starts[index] - ends[index])]
    splits += [i for i, (_, old) in enumerate(alive) if any(old.name in b.leads for b in born)]
    for split in dict.fromkeys([*splits, 0, len(alive)]):
        near, far = [(split, split + 1), (split - 1, split)], [(split, len(alive)), (0, split)]
        for low, high in dict.fromkeys([*near, *far, (0, len(alive))]):
            cycles, places, history = layout.cycles, list(alive), layout.history
            downwards = range(max(low, 0), split)
            for index in (*downwards, *reversed(range(split, min(high, len(alive))))):
                offset, block = places[index]
                if index < split:
                    target = places[index - 1][0] + places[index - 1][1].bytes if index else 0
                else:
                    above = places[index + 1][0] if index + 1 < len(places) else capacity
                    target = above - block.bytes
                if block.movable and target != offset:
                    places[index] = (target, block)
                    cycles += move_cycles(block.bytes)
                    history = (moment, block, target, history)
            if history is not layout.history:
                yield _Layout(cycles, tuple(places), history)


def _replay(layout: _Layout) -> Packing:
    offsets, moves, size = {}, [], 0
    history = layout.history
    while history:
        moment, block, offset, history = history
        size = max(size, offset + block.bytes)
        if moment is None:
            offsets[block.name] = offset
        else:
            moves.append((moment, block.name, offset))
    return Packing(size, offsets, tuple(reversed(moves)), layout.cycles)
